"""Volumes, packed for the page's viewer."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, cropped
from synthct.qa import Place
from synthct.slabs import by_slabs

MOST_VOXELS = 16_000_000  # of a layer: the body in some 170 slices of 512², or 21 MB of the page
MARGINS_MM = np.array([30, 30, 6])
_HU = 100 * np.sinh(np.linspace(np.arcsinh(-10.24), np.arcsinh(30.71), 256))  # in steps of 3 HU near water
LEVELS = {  # a voxel takes one byte, which the page can read at once, and so before it is printed
    "hu": _HU,
    "difference": 100 * np.sinh(np.arange(-127, 129) / 32),
    "uncertainty": np.linspace(0, 510, 256),
    "mr": np.linspace(0, 1.275, 256),
    "dose": np.linspace(0, 255, 256),
    "gamma": np.linspace(0, 2.55, 256),
}


def as_levels(values: np.ndarray, kind: str) -> np.ndarray:
    """Each value's nearest of the ``LEVELS``, by a table, which is ten times as fast as searching."""
    levels, steps = LEVELS[kind], 8192
    table = np.rint(np.interp(np.linspace(levels[0], levels[-1], steps), levels, np.arange(256))).astype(np.uint8)
    low, scale = np.float32(levels[0]), np.float32((steps - 1) / np.ptp(levels))

    def looked_up(slab: np.ndarray) -> np.ndarray:
        return table[np.fmin(np.fmax((slab - low) * scale + 0.5, 0), steps - 1).astype(np.uint16)]

    return by_slabs(looked_up, values)


@dataclass(frozen=True)
class Layer:
    """An axially ordered volume of ``levels``. Its ``kind`` is one of ``LEVELS``, and chooses the colours."""

    title: str
    levels: Scan
    kind: str = "hu"

    @classmethod
    def of(cls, title: str, scan: Scan, kind: str = "hu") -> Self:
        return cls(title, Scan(as_levels(scan.values, kind), scan.affine), kind)


def viewer(
    layers: Sequence[Layer],
    shown: Scan,
    focus: np.ndarray,
    places: Sequence[Place] = (),
    most_voxels: int = MOST_VOXELS,
) -> dict[str, Any]:
    """It steps through the voxels of ``shown`` around that mask. The layers may have other grids with the same axes.

    Args:
        focus: The voxel of ``shown`` at which it opens, unless there are ``places``.
    """
    frame = cropped(shown, _thinned(bounding_box(shown.values, MARGINS_MM / shown.spacing_mm), most_voxels))
    to_frame, last = np.linalg.inv(frame.affine), np.array(frame.values.shape) - 1

    def packed(layer: Layer) -> dict[str, Any]:
        ends = (np.linalg.solve(layer.levels.affine, frame.affine) @ np.array([(0, 0, 0, 1), (*last, 1)]).T)[:3]
        ends = np.rint(ends).astype(int).clip(0, np.array(layer.levels.values.shape)[:, None] - 1)
        part = cropped(layer.levels, _thinned(tuple(slice(low, high + 1) for low, high in ends), most_voxels))
        from_frame = np.linalg.solve(part.affine, frame.affine)
        return {
            "title": layer.title,
            "kind": layer.kind,
            "shape": part.values.shape,
            "scale": from_frame.diagonal()[:3].tolist(),
            "offset": from_frame[:3, 3].tolist(),
            "data": base64.b64encode(part.values.tobytes()).decode(),
        }

    def voxel_at(ras: np.ndarray) -> list[int]:
        return list(np.rint((to_frame @ ras)[:3]).clip(0, last).astype(int).tolist())

    marks = [{"at": voxel_at(LPS_TO_RAS @ (*place.centre_mm, 1)), "radius": place.radius_mm} for place in places]
    return {
        "shape": frame.values.shape,
        "spacing": frame.spacing_mm.tolist(),
        "is_reduced": not np.allclose(frame.spacing_mm, shown.spacing_mm),
        "to_patient": (LPS_TO_RAS @ frame.affine)[:3].tolist(),
        "start": marks[0]["at"] if marks else voxel_at(shown.affine @ (*focus, 1)),
        "marks": marks,
        "levels": {one.kind: LEVELS[one.kind].round(3).tolist() for one in layers},
        "layers": [packed(one) for one in layers],
    }


def _thinned(box: tuple[slice, ...], most_voxels: int) -> tuple[slice, ...]:
    sizes, steps = np.array([part.stop - part.start for part in box]), np.ones(3, int)
    while math.prod(sizes / steps) > most_voxels:
        steps[[0, 1] if (sizes / steps)[2] < 60 else [2]] += 1
    return tuple(slice(part.start, part.stop, step) for part, step in zip(box, steps, strict=True))
