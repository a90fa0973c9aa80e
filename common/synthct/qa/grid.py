"""The coarse grid on which a scan is checked. It bounds the time and memory that the checks take."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from synthct.geometry import Scan, bounding_box, same_positions
from synthct.warp import warp

VOXEL_MM, MARGIN_MM, MOST_VOXELS = 2.0, 40.0, 3_000_000


@dataclass(frozen=True)
class Coarse:
    """Blocks of a scan's own voxels around its body, in axial order. ``own`` is any volume on the scan's grid."""

    own: Scan
    box: tuple[slice, ...]
    steps: np.ndarray

    @classmethod
    def around(cls, body: Scan) -> Self:
        body = body.oriented(contiguous=False)
        box = bounding_box(body.values, MARGIN_MM / body.spacing_mm)
        sizes = np.array([part.stop - part.start for part in box])
        steps = np.rint(VOXEL_MM / body.spacing_mm.round(3)).astype(int)
        steps = np.minimum(steps, [(part.stop - part.start) // 3 for part in bounding_box(body.values)]).clip(1)
        if (excess := np.prod(sizes / steps) / MOST_VOXELS) > 1:
            steps[:2] = np.ceil(steps[:2] * math.sqrt(excess))
        return cls(body, box, steps)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int((part.stop - part.start) // step) for part, step in zip(self.box, self.steps, strict=True))

    @property
    def affine(self) -> np.ndarray:
        to_own = np.diag([*self.steps, 1.0])
        to_own[:3, 3] = [part.start for part in self.box] + (self.steps - 1) / 2
        return self.own.affine @ to_own

    def means(self, scan: Scan, outside: float = 0.0) -> np.ndarray:
        """Each block's mean of a scan on any grid. What is beyond that, or not finite, counts as ``outside``."""
        scan, own = scan.oriented(contiguous=False), self.own
        if scan.values.shape != own.values.shape or not same_positions(scan.affine, own.affine, own.values.shape):
            scan = warp(scan, own.affine, own.values.shape, outside)
        total, values = np.zeros(self.shape, np.float32), scan.values[self.box]
        for offsets in itertools.product(*map(range, self.steps)):
            part = values[tuple(slice(o, n * s, s) for o, n, s in zip(offsets, self.shape, self.steps, strict=True))]
            total += np.nan_to_num(part, nan=outside, posinf=outside, neginf=outside)
        return total / np.float32(self.steps.prod())
