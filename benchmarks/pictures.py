"""Volumes side by side, to be looked at."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

WINDOWS_HU = {"soft-tissue": (-200, 250), "bone": (-500, 1300)}


def draw_planes(volumes: Mapping[str, np.ndarray], spacing_mm: np.ndarray, folder: Path) -> None:
    """A picture for each window, with a column for each axially ordered volume and a row for each plane."""
    folder.mkdir(parents=True, exist_ok=True)
    for window, (low, high) in WINDOWS_HU.items():
        figure = Figure((4.5 * len(volumes), 10), layout="constrained")
        panels = figure.subplots(3, len(volumes), squeeze=False, height_ratios=(1.8, 1, 1))
        for column, (name, values) in zip(panels.T, volumes.items(), strict=True):
            i, j, k = (np.array(values.shape) * (0.5, 0.68, 0.5)).astype(int)
            planes = (values[..., k].T, values[:, j, ::-1].T, values[i, :, ::-1].T)
            aspects = (spacing_mm[1] / spacing_mm[0], *(spacing_mm[2] / spacing_mm[:2]))
            for panel, plane, aspect in zip(column, planes, aspects, strict=True):
                panel.imshow(plane, "gray", vmin=low, vmax=high, aspect=aspect)
                panel.set_axis_off()
            column[0].set_title(name)
        figure.savefig(folder / f"{window}.png")
