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
  const { shape, spacing, start: at, levels, layers } = JSON.parse(root.querySelector("script").textContent);
  const sliders = [...root.querySelectorAll("input")];
  const preset = root.querySelector("select");
  const valueAt = (layer, [i, j, k]) => levels[layer.kind][layer.bytes.charCodeAt((i * shape[1] + j) * shape[2] + k)];
  const rangeOf = (layer) => SCALES[layer.kind].range ?? preset.value.split(",").map(Number);
  const rowOf = (plane, index) => (plane.down === 2 ? shape[2] - 1 - index : index); // the head is up

  function frameOf({ across, down }) {
    const [width, height] = [across, down].map((axis) => shape[axis] * spacing[axis]);
    const zoom = Math.min(WIDTH / width, HEIGHT / height);
    return [(WIDTH - zoom * width) / 2, (HEIGHT - zoom * height) / 2, zoom * width, zoom * height];
  }

  function drawPlane(layer, plane, canvas) {
    const [columns, rows] = [shape[plane.across], shape[plane.down]];
    const [low, high] = rangeOf(layer);
    const pixels = new ImageData(columns, rows);
    const place = [...at];
    for (let y = 0; y < rows; y++) {
      for (let x = 0; x < columns; x++) {
        [place[plane.across], place[plane.down]] = [x, rowOf(plane, y)];
        pixels.data.set([...colourAt(SCALES[layer.kind], (valueAt(layer, place) - low) / (high - low)), 255], 4 * (y * columns + x));
      }
    }
    const picture = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
    picture.getContext("2d").putImageData(pixels, 0, 0);
    const pen = canvas.getContext("2d");
    const [left, top, width, height] = frameOf(plane);
    pen.fillStyle = "#222";
    pen.fillRect(0, 0, WIDTH, HEIGHT);
    pen.drawImage(picture, left, top, width, height);
    pen.fillStyle = "#e6b40080";
    pen.fillRect(left + ((at[plane.across] + 0.5) * width) / columns, top, 1, height);
    pen.fillRect(left, top + ((rowOf(plane, at[plane.down]) + 0.5) * height) / rows, width, 1);
    Object.assign(pen, { fillStyle: "#e6a000", font: "bold 18px sans-serif", textAlign: "center" });
    const corners = [[12, HEIGHT / 2], [WIDTH - 12, HEIGHT / 2], [WIDTH / 2, 18], [WIDTH / 2, HEIGHT - 6]];
    corners.forEach((corner, n) => pen.fillText(plane.sides[n], ...corner));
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
    root.querySelectorAll(".profiles canvas").forEach(drawProfile);
  }

  function moveCross(plane, { offsetX, offsetY, target }) {
    const [left, top, width, height] = frameOf(plane);
    const zoom = WIDTH / target.clientWidth;
    const index = (share, axis) => Math.min(Math.max(Math.floor(share * shape[axis]), 0), shape[axis] - 1);
    at[plane.across] = index((offsetX * zoom - left) / width, plane.across);
    at[plane.down] = rowOf(plane, index((offsetY * zoom - top) / height, plane.down));
    draw();
  }

  for (const layer of layers) {
    layer.bytes = atob(layer.data);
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
  preset.onchange = draw;
  draw();
}

document.querySelectorAll(".viewer").forEach(show);
