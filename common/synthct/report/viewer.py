"""Volumes, packed for the page's viewer."""

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synthct.geometry import bounding_box

MOST_VOXELS = 1_000_000  # of each layer
STEPS = {"hu": 4, "difference": 4, "uncertainty": 2, "mr": 0.005, "dose": 0.5, "gamma": 0.02}  # to which it is rounded


@dataclass(frozen=True)
class Layer:
    """An axially ordered volume. Its ``kind`` is one of ``STEPS``, and chooses the colours."""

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
        steps[[0, 1] if (sizes / steps)[2] < 100 else [2]] += 1
    part = tuple(slice(one.start, one.stop, step) for one, step in zip(box, steps, strict=True))
    marked = np.argwhere((body if focus is None else focus)[part])

    def packed(layer: Layer) -> str:
        levels = np.rint(np.nan_to_num(layer.values[part]) / STEPS[layer.kind]).clip(-32768, 32767).astype("<i2")
        return base64.b64encode(zlib.compress(levels.tobytes(), 3)).decode()

    return {
        "shape": body[part].shape,
        "spacing": (spacing_mm * steps).tolist(),
        "start": np.median(marked, axis=0).astype(int).tolist() if len(marked) else [0, 0, 0],
        "layers": [
            {"title": one.title, "kind": one.kind, "step": STEPS[one.kind], "data": packed(one)} for one in layers
        ],
    }
