"""Bringing two sets of scans to comparable extents, so that the same share of each shows the same anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TOP_MM = 6.0
ROUNDED_TOP = 0.4  # the cross-section that far below the top, as a share of the largest, where the body ends there

Extent = list[list[int]]  # the first index and the one past the last, along each LPS axis


def cross_sections(body: np.ndarray) -> np.ndarray:
    """The body's area at each height. In a sagittal or coronal slice, it is taken to be as deep as it is wide."""
    return np.asarray(body.sum(axis=(0, 1)) ** (2 if 1 in body.shape[:2] else 1))


@dataclass(frozen=True)
class Coverage:
    """What both sets show.

    Attributes:
        length: In slices, from foot to head: the shorter set's median.
        from_top: The scans are of heads, whose top is anatomy where the other end is the scan's edge. Anything
            else is taken around its middle.
    """

    length: int
    from_top: bool

    @classmethod
    def of(cls, sets: Sequence[Sequence[np.ndarray]], spacing_mm: float) -> "Coverage":
        """From each scan's ``cross_sections``. A single axial slice tells nothing of a length."""
        trimmed = [long for scans in sets if (long := [np.trim_zeros(areas) for areas in scans if len(areas) > 1])]
        if not trimmed:
            return cls(1, True)
        depth = max(2, round(TOP_MM / spacing_mm))
        rounded = [[areas[-depth:][0] < ROUNDED_TOP * areas.max() for areas in scans] for scans in trimmed]
        length = min(int(np.median([len(areas) for areas in scans])) for scans in trimmed)
        return cls(length, all(np.mean(tops) > 0.5 for tops in rounded))

    def extent(self, body: np.ndarray) -> Extent:
        """That part of one outline."""
        bottom, top = np.flatnonzero(body.any(axis=(0, 1)))[[0, -1]]
        end = top + 1 if self.from_top else (bottom + top + 1 + self.length) // 2
        start, end = max(end - self.length, bottom), min(end, top + 1)
        shadow, extent = body[..., start:end].sum(axis=2), []
        for profile in (shadow.sum(axis=1), shadow.sum(axis=0)):
            first, last = np.flatnonzero(profile >= 0.05 * profile.max())[[0, -1]]  # without the ears and the nose
            extent.append([int(first), int(last) + 1])
        return [*extent, [int(start), int(end)]]
