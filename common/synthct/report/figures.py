"""Pictures of results."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from synthct.files import written_whole
from synthct.geometry import Scan

WINDOW_HU = (-600, 600)
BONE_WINDOW_HU = (-1000, 1200)
OVERLAY_HU = (-450, 550)  # about the body's median, wherever shading has put that
COLOURS = {"CBCT": "tab:orange", "Synthetic CT": "tab:blue", "CT": "black"}


def draw_comparison(path: Path, cbct: Scan, sct: Scan, ct: Scan, title: str) -> None:
    """The middle axial slice of three scans with the same voxels, and their HU along a line from front to back."""
    scans = dict(zip(COLOURS, (scan.oriented() for scan in (cbct, sct, ct)), strict=True))
    body, spacing_mm = scans["Synthetic CT"].values > -500, scans["CT"].spacing_mm
    k = int(np.median(np.flatnonzero(body.any(axis=(0, 1)))))
    i = int(np.quantile(np.nonzero(body[..., k] if body[..., k].any() else body)[0], 0.72))  # beside the spine

    figure = Figure(figsize=(13, 8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplot_mosaic([list(scans), ["line"] * 3], height_ratios=(3, 2))
    for name, scan in scans.items():
        picture = axes[name].imshow(scan.values[..., k].T, "gray", aspect=spacing_mm[1] / spacing_mm[0], clim=WINDOW_HU)
        axes[name].axvline(i, color="gold", linewidth=0.8, linestyle="--")
        axes[name].set(title=name, xticks=[], yticks=[])
        _mark_sides(axes[name], 2)
        line = scan.values[i, :, k]
        axes["line"].plot(np.arange(len(line)) * spacing_mm[1], line, color=COLOURS[name], label=name, linewidth=1.2)
    figure.colorbar(picture, ax=[axes[name] for name in scans], label="HU", shrink=0.8)
    axes["line"].set(xlabel="Distance along the dashed line, from front to back (mm)", ylabel="HU")
    axes["line"].legend()
    axes["line"].grid(alpha=0.3)
    _save(figure, path)


def draw_planes(path: Path, mr: Scan, sct: Scan, ct: Scan | None, title: str) -> None:
    """Scans with the same voxels, side by side in the sagittal, coronal and axial plane."""
    scans = {name: scan.oriented() for name, scan in {"MR": mr, "Synthetic CT": sct, "CT": ct}.items() if scan}
    inside, spacing_mm = np.nonzero(scans["Synthetic CT"].values > -1024), scans["MR"].spacing_mm
    # In a head, these places cut the sinuses and the ventricles.
    places = [int(np.quantile(indices, share)) for indices, share in zip(inside, (0.5, 0.11, 0.65), strict=True)]

    figure = Figure(figsize=(1 + 3.6 * len(scans), 11), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axis, row in enumerate(figure.subplots(3, len(scans))):
        across, up = np.delete(spacing_mm, axis)
        for axes, (name, scan) in zip(row, scans.items(), strict=True):
            window = (0, np.percentile(scan.values[inside], 99.5)) if name == "MR" else BONE_WINDOW_HU
            plane = scan.values.take(places[axis], axis).T
            picture = axes.imshow(plane if axis == 2 else plane[::-1], "gray", aspect=up / across, clim=window)
            axes.set(title=name, xticks=[], yticks=[])
            _mark_sides(axes, axis)
    figure.colorbar(picture, ax=figure.axes, label="HU", shrink=0.5)
    _save(figure, path)


def draw_overlay(path: Path, scan: Scan, ct: Scan, mask: Scan, modality: str, title: str, profile: bool = True) -> None:
    """A pair and its mask: each scan, and both in opposite colours, so that what agrees is grey.

    Args:
        profile: Show the sagittal plane too.
    """
    scan, ct, inside = scan.oriented(), ct.oriented(), mask.oriented().values
    where = np.nonzero(inside if inside.any() else ~inside)
    greys = {}
    for name, values in {modality.upper(): np.nan_to_num(scan.values), "CT": ct.values}.items():
        low, high = (
            (0, np.percentile(values[where], 99)) if name == "MR" else np.add(np.median(values[where]), OVERLAY_HU)
        )
        greys[name] = (values - low) / max(high - low, 1e-6)

    planes = (2, 1, 0) if profile else (2, 1)
    figure = Figure(figsize=(12, 3.8 * len(planes)), layout="constrained")
    figure.suptitle(title, parse_math=False, wrap=True)
    for axis, row in zip(planes, figure.subplots(len(planes), 3), strict=True):
        across, up = np.delete(scan.spacing_mm, axis)
        first, second, outline = (
            values.take(int(np.median(where[axis])), axis).T[:: 1 if axis == 2 else -1].clip(0, 1)
            for values in (*greys.values(), inside)
        )
        names = (*greys, f"{modality.upper()} magenta, CT green, mask yellow")
        for axes, name, channels in zip(row, names, ([first] * 3, [second] * 3, [first, second, first]), strict=True):
            axes.imshow(np.dstack(channels), aspect=up / across)
            axes.set(title=name, xticks=[], yticks=[])
            _mark_sides(axes, axis)
        if 0 < outline.mean() < 1 and min(outline.shape) > 1:
            row[2].contour(outline, [0.5], colors="gold", linewidths=0.8)
    _save(figure, path)


def _mark_sides(axes: Axes, axis: int) -> None:
    for side, place in zip("RL" if axis else "AP", (0.02, 0.95), strict=True):
        axes.text(place, 0.94, side, color="white", transform=axes.transAxes)


def _save(figure: Figure, path: Path) -> None:
    with written_whole(path, "partial.png") as staged:
        figure.savefig(staged, dpi=110)
