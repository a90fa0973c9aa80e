"""Scans as registration sees them: without couch or shading, on cubes along the patient's axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from synthct.body import relative_density, widened
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, cropped
from synthct.mr import top_signal
from synthct.warp import Mapping, warp

SKIN_MM = 4.0  # kept around the body, so that its outline does not become an edge of its own
AIR_MM = 20.0  # kept of the air around it
DENSITIES, BRIGHTNESS = (0, 0.8, 1.2, 2), (0, 0.25, 0.85, 1)  # a window that tells fat from muscle
GAS_BRIGHTNESS, FAT_BRIGHTNESS = 0.15, 0.4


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
            density = relative_density(scan) if modality == "cbct" else np.nan_to_num(scan.values / 1000 + 1)
            values = np.interp(density, DENSITIES, BRIGHTNESS)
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
        corners = np.stack(np.meshgrid(*((0, n - 1) for n in self.values.shape), [1])).reshape(4, -1)
        lps = (LPS_TO_RAS @ self.affine @ corners)[:3]
        affine = np.diag([spacing_mm] * 3 + [1.0])
        affine[:3, 3] = lps.min(axis=1)
        sigma = np.sqrt(((spacing_mm / self.spacing_mm) ** 2 - 1).clip(0) / 12)
        smooth = replace(self, values=ndimage.gaussian_filter(self.values, sigma))
        return smooth.moved(LPS_TO_RAS @ affine, np.rint(np.ptp(lps, axis=1) / spacing_mm).astype(int) + 1)

    def moved(self, affine: np.ndarray, shape: Sequence[int] | np.ndarray, mapping: Mapping | None = None) -> Self:
        values, body, seen = (
            warp(Scan(array, self.affine), affine, shape, 0, mapping).values
            for array in (self.values, self.body, self.seen)
        )
        return type(self)(values, body, seen, affine)

    def onto(self, fixed: "Volume", mapping: Mapping) -> Self:
        return self.moved(fixed.affine, fixed.values.shape, mapping)
