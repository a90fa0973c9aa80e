"""Volumes, packed for the page's viewer."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synthct.geometry import bounding_box

MOST_VOXELS = 700_000  # of each layer
_HU = 100 * np.sinh(np.linspace(np.arcsinh(-10.24), np.arcsinh(30.71), 256))  # in steps of 3 HU near water
LEVELS = {  # a voxel takes one byte, which the page can read at once, and so before it is printed
    "hu": _HU,
    "difference": 100 * np.sinh(np.arange(-127, 129) / 32),
    "uncertainty": np.linspace(0, 510, 256),
    "mr": np.linspace(0, 1.275, 256),
    "dose": np.linspace(0, 255, 256),
    "gamma": np.linspace(0, 2.55, 256),
}


@dataclass(frozen=True)
class Layer:
    """An axially ordered volume. Its ``kind`` is one of ``LEVELS``, and chooses the colours."""

    title: str
    values: np.ndarray
    kind: str = "hu"


def viewer(
    layers: Sequence[Layer], body: np.ndarray, spacing_mm: np.ndarray, focus: np.ndarray | None = None
) -> dict[str, Any]:
    """It shows the body's surroundings, and opens at the middle of ``focus``, or else of the body."""
    box = bounding_box(body, np.array([30, 30, 6]) / spacing_mm)
    sizes, steps = np.array([part.stop - part.start for part in box]), np.ones(3, int)
    while math.prod(sizes / steps) > MOST_VOXELS:
        steps[[0, 1] if (sizes / steps)[2] < 60 else [2]] += 1
    part = tuple(slice(one.start, one.stop, step) for one, step in zip(box, steps, strict=True))
    marked = np.argwhere((body if focus is None else focus)[part])

    def packed(layer: Layer) -> str:
        nearest = np.rint(np.interp(np.nan_to_num(layer.values[part]), LEVELS[layer.kind], np.arange(256)))
        return base64.b64encode(nearest.astype(np.uint8).tobytes()).decode()

    return {
        "shape": body[part].shape,
        "spacing": (spacing_mm * steps).tolist(),
        "start": np.median(marked, axis=0).astype(int).tolist() if len(marked) else [0, 0, 0],
        "levels": {one.kind: LEVELS[one.kind].round(3).tolist() for one in layers},
        "layers": [{"title": one.title, "kind": one.kind, "data": packed(one)} for one in layers],
    }
