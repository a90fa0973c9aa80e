"use strict";
// Volumes are in LPS order, with the last index running fastest.
const [WIDTH, HEIGHT] = [480, 340];
const PLANES = [
  { across: 0, down: 1, through: 2, sides: "RLAP" },
  { across: 0, down: 2, through: 1, sides: "RLSI" },
  { across: 1, down: 2, through: 0, sides: "APSI" },
];
const GREY = [[0, 0, 0], [255, 255, 255]];
const HEAT = [[0, 0, 0], [90, 20, 120], [220, 70, 60], [255, 240, 130]];
const SCALES = {
  hu: { colours: GREY, unit: " HU" },
  mr: { colours: GREY, range: [0, 1], unit: "" },
  difference: { colours: [[20, 70, 170], [255, 255, 255], [180, 25, 30]], range: [-300, 300], unit: " HU" },
  uncertainty: { colours: HEAT, range: [0, 150], unit: " HU" },
  dose: { colours: HEAT, range: [0, 110], unit: "%" },
  gamma: { colours: [[255, 255, 255], [70, 140, 200], [255, 200, 60], [180, 25, 30]], range: [0, 2], unit: ", red over 1", parted: true },
};
const LINE_COLOURS = ["#d9730d", "#1f66b0", "#000000"];

function colourAt({ colours, parted }, share) {
  share = Math.min(Math.max(share, 0), 1);
  const place = parted ? 2 * share + (share > 0.5) : share * (colours.length - 1);
  const first = Math.min(Math.floor(place), colours.length - 2);
  return colours[first].map((value, n) => value + (colours[first + 1][n] - value) * (place - first));
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function show(root) {
  const { shape, spacing, to_patient: toPatient, start: at, marks, levels, layers } = JSON.parse(root.querySelector("script").textContent);
  const sliders = [...root.querySelectorAll("input[data-axis]")];
  const [preset, largePlane, blend, marking] = [".window", ".plane", ".blend", ".marks"].map((name) => root.querySelector(name));
  const large = [...root.querySelectorAll(".large canvas")];
  const rangeOf = (layer) => SCALES[layer.kind].range ?? preset.value.split(",").map(Number);
  const rowOf = (plane, index) => (plane.down === 2 ? shape[2] - 1 - index : index); // the head is up

  // Each layer has a grid of its own. These are its bytes' offsets for each index of ours, and NaN beyond it.
  function offsetsOf(layer, axis) {
    const stride = layer.shape.slice(axis + 1).reduce((product, size) => product * size, 1);
    return Array.from({ length: shape[axis] }, (_, index) => {
      const own = Math.round(index * layer.scale[axis] + layer.offset[axis]);
      return own >= 0 && own < layer.shape[axis] ? own * stride : NaN;
    });
  }
  const levelAt = (layer, offset) => (Number.isNaN(offset) ? layer.beyond : layer.bytes.charCodeAt(offset));
  const valueAt = (layer, voxel) => levels[layer.kind][levelAt(layer, voxel.reduce((sum, index, axis) => sum + layer.offsets[axis][index], 0))];

  function frameOf({ across, down }, canvas) {
    const [width, height] = [across, down].map((axis) => shape[axis] * spacing[axis]);
    const zoom = Math.min(canvas.width / width, canvas.height / height);
    return [(canvas.width - zoom * width) / 2, (canvas.height - zoom * height) / 2, zoom * width, zoom * height];
  }

  function pictureOf(layer, plane) {
    const [columns, rows] = [shape[plane.across], shape[plane.down]];
    const [low, high] = rangeOf(layer);
    const colours = levels[layer.kind].flatMap((value) => [...colourAt(SCALES[layer.kind], (value - low) / (high - low)), 255]);
    const palette = new Uint32Array(Uint8ClampedArray.from(colours).buffer);
    const pixels = new ImageData(columns, rows);
    const words = new Uint32Array(pixels.data.buffer);
    for (let y = 0; y < rows; y++) {
      const row = layer.offsets[plane.through][at[plane.through]] + layer.offsets[plane.down][rowOf(plane, y)];
      for (let x = 0; x < columns; x++) words[y * columns + x] = palette[levelAt(layer, row + layer.offsets[plane.across][x])];
    }
    const picture = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
    picture.getContext("2d").putImageData(pixels, 0, 0);
    return picture;
  }

  function drawPlane(layer, plane, canvas) {
    const pen = canvas.getContext("2d");
    const frame = frameOf(plane, canvas);
    const [left, top, width, height] = frame;
    const placeOf = (voxel) => [
      left + ((voxel[plane.across] + 0.5) * width) / shape[plane.across],
      top + ((rowOf(plane, voxel[plane.down]) + 0.5) * height) / shape[plane.down],
    ];
    pen.reset();
    pen.fillStyle = "#222";
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.drawImage(pictureOf(layer, plane), ...frame);
    if (layer === layers[1] && blend.value > 0) {
      pen.globalAlpha = blend.value / 100;
      pen.drawImage(pictureOf(layers[0], plane), ...frame);
      pen.globalAlpha = 1;
    }
    const [x, y] = placeOf(at);
    const gap = canvas.width / 16; // the cross must not hide what it points at
    pen.fillStyle = "#e6b40080";
    for (const part of [[x, 0, 1, y - gap], [x, y + gap, 1, canvas.height], [0, y, x - gap, 1], [x + gap, y, canvas.width, 1]]) pen.fillRect(...part);
    Object.assign(pen, { strokeStyle: "#ff5030", fillStyle: "#ff5030", lineWidth: 2, font: `bold ${12 + canvas.width / 80}px sans-serif`, textAlign: "center" });
    (marking?.checked ? marks : []).forEach((mark, n) => {
      const away = Math.abs(mark.at[plane.through] - at[plane.through]) * spacing[plane.through];
      if (away > mark.radius) return;
      const centre = placeOf(mark.at);
      const radius = (Math.sqrt((mark.radius + 5) ** 2 - away ** 2) * width) / shape[plane.across] / spacing[plane.across];
      pen.beginPath();
      pen.arc(...centre, radius, 0, 2 * Math.PI);
      pen.stroke();
      pen.fillText(n + 1, centre[0] + 0.7 * radius + 10, centre[1] - 0.7 * radius - 4);
    });
    pen.fillStyle = "#e6a000";
    const corners = [[14, canvas.height / 2], [canvas.width - 14, canvas.height / 2], [canvas.width / 2, 22], [canvas.width / 2, canvas.height - 6]];
    corners.forEach((corner, n) => pen.fillText(plane.sides[n], ...corner));
    pen.textAlign = "left";
    if (large.includes(canvas)) pen.fillText(layer === layers[1] && blend.value > 0 ? `${layer.title}, with ${blend.value}% ${layers[0].title}` : layer.title, 10, 28);
  }

  function drawProfile(canvas, axis) {
    const lines = layers.filter((layer) => layer.kind === "hu");
    const values = lines.map((layer) => Array.from({ length: shape[axis] }, (_, n) => valueAt(layer, at.with(axis, n))));
    const top = Math.max(500, Math.ceil(Math.max(...values.flat()) / 500) * 500);
    const [x, y] = [(n) => 80 + (800 * n) / Math.max(shape[axis] - 1, 1), (hu) => 380 - (330 * (Math.max(hu, -1050) + 1050)) / (top + 1050)];
    const pen = canvas.getContext("2d");
    pen.reset();
    Object.assign(pen, { font: "21px sans-serif", lineWidth: 2.5, textAlign: "right" });
    for (let hu = -1000; hu <= top; hu += top > 1500 ? 1000 : 500) {
      pen.fillText(hu, 70, y(hu) + 7);
      pen.fillRect(80, y(hu), 800, 0.3);
    }
    pen.textAlign = "center";
    for (let mm = 0; mm < (shape[axis] - 1) * spacing[axis]; mm += 50) pen.fillText(mm, x(mm / spacing[axis]), 405);
    pen.fillText(`HU along the cross, in mm from ${axis ? "front to back" : "right to left"}`, 480, 433);
    lines.forEach((layer, n) => {
      pen.strokeStyle = pen.fillStyle = LINE_COLOURS[layer.title === "Synthetic CT" ? 1 : layer.title === "CBCT" ? 0 : 2];
      pen.fillText(layer.title, 250 + 220 * n, 25);
      pen.beginPath();
      values[n].forEach((hu, index) => pen.lineTo(x(index), y(hu)));
      pen.stroke();
    });
  }

  function draw() {
    for (const slider of sliders) Object.assign(slider, { max: shape[slider.dataset.axis] - 1, value: at[slider.dataset.axis] });
    for (const layer of layers) {
      layer.legend.textContent = `About ${+valueAt(layer, at).toPrecision(2)} at the cross. Scale: ${rangeOf(layer).join(" to ")}${SCALES[layer.kind].unit}`;
      PLANES.forEach((plane, n) => drawPlane(layer, plane, layer.canvases[n]));
    }
    large.forEach((canvas, n) => drawPlane(layers[n], PLANES[largePlane.selectedIndex], canvas));
    root.querySelectorAll(".profiles canvas").forEach(drawProfile);
    const [x, y, z] = toPatient.map((row) => Math.round(at.reduce((sum, index, axis) => sum + index * row[axis], row[3])));
    root.querySelector(".position").textContent = `The cross is at x ${x}, y ${y}, z ${z} mm.`;
  }

  function moveCross(plane, { offsetX, offsetY, target }) {
    const [left, top, width, height] = frameOf(plane, target);
    const zoom = target.width / target.clientWidth;
    const index = (share, axis) => Math.min(Math.max(Math.floor(share * shape[axis]), 0), shape[axis] - 1);
    at[plane.across] = index((offsetX * zoom - left) / width, plane.across);
    at[plane.down] = rowOf(plane, index((offsetY * zoom - top) / height, plane.down));
    draw();
  }

  for (const layer of layers) {
    layer.bytes = atob(layer.data);
    layer.offsets = [0, 1, 2].map((axis) => offsetsOf(layer, axis));
    layer.beyond = layer.kind === "difference" ? levels.difference.indexOf(0) : 0;
    const row = add(root.querySelector(".layers"), "div", { className: "layer" });
    const heading = add(row, "h3", { textContent: layer.title });
    layer.legend = add(heading, "small");
    const bar = add(heading, "canvas", { width: 100, height: 1 }).getContext("2d");
    for (let n = 0; n < 100; n++) {
      bar.fillStyle = `rgb(${colourAt(SCALES[layer.kind], n / 99).map(Math.round)})`;
      bar.fillRect(n, 0, 1, 1);
    }
    const planes = add(row, "div", { className: "planes" });
    layer.canvases = PLANES.map((plane) => add(planes, "canvas", { width: WIDTH, height: HEIGHT, onclick: (event) => moveCross(plane, event) }));
  }
  for (const slider of sliders) {
    slider.oninput = () => {
      at[slider.dataset.axis] = Number(slider.value);
      draw();
    };
  }
  for (const canvas of large) {
    canvas.onclick = (event) => moveCross(PLANES[largePlane.selectedIndex], event);
    canvas.onwheel = (event) => {
      const axis = PLANES[largePlane.selectedIndex].through;
      event.preventDefault();
      at[axis] = Math.min(Math.max(at[axis] - Math.sign(event.deltaY), 0), shape[axis] - 1);
      draw();
    };
  }
  for (const button of marks.length ? document.querySelectorAll("button[data-mark]") : []) {
    button.onclick = () => {
      Object.assign(at, marks[button.dataset.mark].at);
      draw();
      root.scrollIntoView();
    };
  }
  for (const control of [preset, largePlane, blend, marking]) control?.addEventListener(control === blend ? "input" : "change", draw);
  draw();
}

document.querySelectorAll(".viewer").forEach(show);
