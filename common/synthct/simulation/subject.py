"""A CT as the subject of simulated scans."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from synthct.anatomy.body import refuse_gaps
from synthct.anatomy.ct import outline_ct
from synthct.anatomy.density import unknown_as_air
from synthct.anatomy.masks import widened
from synthct.errors import Refusal
from synthct.geometry import Scan, bounding_box, cropped, resample

SOFT_TISSUE_HU, LEAST_SOFT_SHARE = (-160, 110), 0.6


@dataclass(frozen=True)
class Subject:
    """The patient without the CT's couch, in axial order. ``density`` is 0 in air and 1 in water."""

    density: Scan
    body: np.ndarray

    @classmethod
    def of(cls, ct: Scan) -> Self:
        ct = ct.oriented()
        body = outline_ct(Scan(unknown_as_air(ct.values), ct.affine))
        refuse_gaps(int((body & ~np.isfinite(ct.values)).sum()))
        _require_true_hu(ct, body)
        density = (1 + unknown_as_air(ct.values).astype(np.float32) / 1000).clip(0)
        return cls(Scan(density * widened(body, 2.0, ct.spacing_mm), ct.affine), body)

    def filled_slices(self) -> np.ndarray:
        """Those that show more than the tip of the body."""
        areas = self.body.sum(axis=(0, 1))
        return np.flatnonzero(areas > 0.2 * areas.max())

    def extent_at(self, index: int) -> tuple[np.ndarray, float]:
        """The middle of the body in a slice, in voxels, and its greater side in millimetres."""
        box = bounding_box(self.body[..., index : index + 1])[:2]
        sides_mm = np.array([part.stop - part.start for part in box]) * self.density.spacing_mm[:2]
        return np.array([*((part.start + part.stop - 1) / 2 for part in box), index]), float(sides_mm.max())

    def sampled(self, axes: tuple[np.ndarray, ...], isocentre: np.ndarray, change: np.ndarray) -> Scan:
        """The densities on a grid in millimetres around a voxel. ``change`` takes those millimetres to the CT's."""
        to_voxels = np.eye(4)
        linear = change / self.density.spacing_mm[:, None]
        to_voxels[:3, :3] = linear * [axis[1] - axis[0] for axis in axes]
        to_voxels[:3, 3] = isocentre + linear @ [axis[0] for axis in axes]
        first, last = to_voxels[2, 3] + to_voxels[2, 2] * np.array([-2, len(axes[2]) + 1])
        needed = (*bounding_box(self.body, 4)[:2], slice(max(0, math.floor(first)), math.ceil(last) + 1))
        return resample(cropped(self.density, needed), self.density.affine @ to_voxels, [len(axis) for axis in axes])


def centred_axis(low_mm: float, high_mm: float, step_mm: float) -> np.ndarray:
    """The multiples of a step that lie in a range, and at least two."""
    first = math.ceil(low_mm / step_mm - 1e-6)
    return np.arange(first, max(first + 2, math.floor(high_mm / step_mm + 1e-6) + 1)) * step_mm


def _require_true_hu(ct: Scan, body: np.ndarray) -> None:
    """A CBCT that was taken for a CT would teach a network its shading."""
    every = slice(None, None, max(1, body.shape[2] // 20))
    values = ndimage.uniform_filter(unknown_as_air(ct.values[..., every]), (3, 3, 1))[body[..., every]]
    tissue = values[(values > -500) & (values < 300)]
    share = ((SOFT_TISSUE_HU[0] < tissue) & (tissue < SOFT_TISSUE_HU[1])).sum() / max(tissue.size, 1)
    if share < LEAST_SOFT_SHARE:
        raise Refusal(
            f"The scan looks like a CBCT, not a CT: only {share:.0%} of its soft tissue has the HU of fat or muscle. "
            "Give a planning CT."
        )
