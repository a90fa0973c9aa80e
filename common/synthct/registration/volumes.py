"""Scans as registration sees them: without couch or shading, on cubes along the patient's axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from synthct.anatomy.density import relative_density
from synthct.anatomy.masks import widened
from synthct.anatomy.mr import top_signal
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, corner_indices, cropped
from synthct.warp import Mapping, warp

SKIN_MM = 4.0  # kept around the body, so that its outline does not become an edge of its own
AIR_MM = 20.0  # kept of the air around it
DENSITIES, BRIGHTNESS = (0, 0.8, 1.2, 2), (0, 0.25, 0.85, 1)  # a window that tells fat from muscle
GAS_BRIGHTNESS, FAT_BRIGHTNESS = 0.15, 0.4


def brightness(scan: Scan, modality: str) -> np.ndarray:
    """An axially ordered CBCT or CT in HU, without its shading, from 0 in air to 1 in bone."""
    density = relative_density(scan) if modality == "cbct" else np.nan_to_num(scan.values / 1000 + 1)
    return np.asarray(np.interp(density, DENSITIES, BRIGHTNESS))


@dataclass(frozen=True)
class Volume:
    """``values`` run from 0, in air, to 1. ``seen`` marks what was measured."""

    values: np.ndarray
    body: np.ndarray
    seen: np.ndarray
    affine: np.ndarray

    @classmethod
    def of(cls, scan: Scan, body: np.ndarray, seen: np.ndarray, modality: str) -> Self:
        """From an axially ordered CBCT or CT in HU, or MR."""
        box = bounding_box(body, AIR_MM / scan.spacing_mm)
        scan, body, seen = cropped(scan, box), body[box], seen[box]
        if modality == "mr":
            values = np.nan_to_num(scan.values / top_signal(scan.values, body)).clip(0, 1)
        else:
            values = brightness(scan, modality)
        return cls((values * widened(body, SKIN_MM, scan.spacing_mm)).astype(np.float32), body, seen, scan.affine)

    @property
    def spacing_mm(self) -> np.ndarray:
        return Scan(self.values, self.affine).spacing_mm

    def without_air(self) -> Self:
        """A CT or CBCT in which nothing is darker than fat."""
        return replace(self, values=self.values.clip(FAT_BRIGHTNESS))

    def points(self, count: int = 2000) -> np.ndarray:
        """``(4, N)``: places spread through the body, in RAS millimetres."""
        indices = np.argwhere(self.body)
        return self.affine @ np.column_stack([indices, np.ones(len(indices))])[:: max(1, len(indices) // count)].T

    def on_cubes(self, spacing_mm: float) -> Self:
        lps = (LPS_TO_RAS @ self.affine @ corner_indices(self.values.shape))[:3]
        affine = np.diag([spacing_mm] * 3 + [1.0])
        affine[:3, 3] = lps.min(axis=1)
        shape = np.rint(np.ptp(lps, axis=1) / spacing_mm).astype(int) + 1
        return self._smoothed(spacing_mm).moved(LPS_TO_RAS @ affine, shape)

    def thinned(self, spacing_mm: float) -> Self:
        """As coarse as cubes of that size, but on voxels of its own, so that its header's turn changes no value."""
        steps = np.maximum(spacing_mm // self.spacing_mm, 1).astype(int)
        return self._smoothed(spacing_mm)._part(tuple(slice(0, None, step) for step in steps))

    def around(self, fixed: "Volume", matrix: np.ndarray, reach_mm: float) -> Self:
        """The part near ``fixed``, brought there by its affine alone. ``matrix`` maps there to here."""
        placed = replace(self, affine=np.linalg.inv(matrix) @ self.affine)
        corners = fixed.affine @ corner_indices(fixed.values.shape)
        indices, reach = np.linalg.solve(placed.affine, corners)[:3], reach_mm / self.spacing_mm
        first = (indices.min(axis=1) - reach).clip(0, np.subtract(self.values.shape, 1))
        stop = np.maximum(indices.max(axis=1) + reach, first + 1)
        return placed._part(tuple(map(slice, first.astype(int), stop.astype(int))))

    def well_seen(self, rim_mm: float) -> Scan:
        """What was seen, less the rim where interpolation mixes in what was not."""
        size = 2 * np.ceil(rim_mm / self.spacing_mm).astype(int) + 1
        return Scan(ndimage.minimum_filter(self.seen, size, mode="constant"), self.affine)

    def moved(self, affine: np.ndarray, shape: Sequence[int] | np.ndarray, mapping: Mapping | None = None) -> Self:
        values, body, seen = (
            warp(Scan(array, self.affine), affine, shape, 0, mapping).values
            for array in (self.values, self.body, self.seen)
        )
        return type(self)(values, body, seen, affine)

    def onto(self, fixed: "Volume", mapping: Mapping) -> Self:
        return self.moved(fixed.affine, fixed.values.shape, mapping)

    def _smoothed(self, spacing_mm: float) -> Self:
        sigma = np.sqrt(((spacing_mm / self.spacing_mm) ** 2 - 1).clip(0) / 12)
        return replace(self, values=ndimage.gaussian_filter(self.values, sigma))

    def _part(self, box: tuple[slice, ...]) -> Self:
        part = cropped(Scan(self.values, self.affine), box)
        return type(self)(part.values, self.body[box], self.seen[box], part.affine)
