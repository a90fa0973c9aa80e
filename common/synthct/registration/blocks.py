"""How far apart a CBCT and a CT on one grid are, region by region: each block of the one is sought in the other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage
from scipy.spatial import distance

from synthct.geometry import Scan
from synthct.registration.volumes import GAS_BRIGHTNESS, brightness

SHADING_MM = 9.0  # what varies more slowly is no detail
NOISE_MM = 1.5
FAINTEST = 0.02  # of the brightness, or about 13 HU; fainter detail counts for less
CELL_MM = 24.0  # a block is two cells long each way, so neighbours overlap by half
REACH_MM = 24.0
LEAST_TISSUE = 0.15  # of a block
LEAST_OVERLAP = 0.5  # of a block's tissue; with less of it on the CT's, a shift's score fades
LEAST_POWER = 0.02  # of the detail, for each voxel; a featureless block scores 0
LEAST_MATCH = 0.45  # an abdomen's blocks reach about 0.2 by chance, and 0.6 in their place
LEAST_GAIN = 0.15
COST_PER_MM = 0.004  # of a shift, so that a block that fits equally well all along a line stays where it is
COMMON_COST_PER_MM = 0.0005  # the same for all blocks together, whose mean score is steadier
OFF_MM = 2.5
ALIKE_MM = 4.0  # between the shifts of neighbouring blocks
FEWEST_ALIKE = 4
CELLS_AT_ONCE = 32


@dataclass(frozen=True)
class Detail:
    """A scan's fine structure, which is 0 outside ``tissue``."""

    values: np.ndarray
    tissue: np.ndarray

    @classmethod
    def of(cls, scan: Scan, modality: str, valid: np.ndarray) -> Self:
        """From an axially ordered CBCT or CT in HU, with voxels of some millimetres."""
        values = brightness(scan, modality).astype(np.float32)
        # Gas comes and goes, and the edge of a view is no anatomy. Their strong edges would outvote the rest.
        tissue = ndimage.binary_erosion(valid & (values > GAS_BRIGHTNESS * 1.5), border_value=1)

        def mean(array: np.ndarray, sigma_mm: float) -> np.ndarray:
            total, weight = (
                ndimage.gaussian_filter(one, sigma_mm / scan.spacing_mm, truncate=2.5)
                for one in (array * tissue, tissue.astype(np.float32))
            )
            return np.asarray(total / weight.clip(1e-6))

        detail = mean(values, NOISE_MM) - mean(values, SHADING_MM)
        # Contrast agent or a stent must not count for more than what lies around it.
        return cls(tissue * detail / np.sqrt(mean(detail**2, SHADING_MM) + FAINTEST**2), tissue)

    def within(self, mask: np.ndarray) -> Self:
        return type(self)(self.values * mask, self.tissue & mask)


@dataclass(frozen=True)
class Blocks:
    """Millimetres run along the grid's axes, from its first voxel.

    Attributes:
        centres_mm: ``(N, 3)``, the middle of each block's tissue.
        scores: ``(N, I, J, K)``, its correlation with the CT at each shift by whole voxels. No shift is in the middle.
    """

    centres_mm: np.ndarray
    scores: np.ndarray
    spacing_mm: np.ndarray

    @classmethod
    def matched(cls, cbct: Detail, ct: Detail, spacing_mm: np.ndarray, reach_mm: float = REACH_MM) -> Self:
        shape = np.array(cbct.values.shape)
        cell = np.rint(CELL_MM / spacing_mm).astype(int).clip(1, shape)
        reach = np.minimum(np.rint(reach_mm / spacing_mm).astype(int).clip(1), shape // 2)

        def summed(values: np.ndarray) -> np.ndarray:
            return _in_blocks(_cells(values, cell).sum(axis=(3, 4, 5)))

        count = summed(cbct.tissue)
        kept = count >= LEAST_TISSUE * np.minimum(2 * cell, shape).prod()
        # Where the CT has ended, a block would fit better anywhere else.
        kept &= summed(cbct.tissue & ct.tissue) >= LEAST_OVERLAP * count
        centres = np.column_stack(
            [summed(cbct.tissue * at)[kept] / count[kept] for at in np.indices(cbct.values.shape)]
        )

        product, ours, theirs = (_in_blocks(sums)[kept] for sums in _correlations(cbct, ct, cell, reach))
        power, floor = (one[kept, None, None, None] for one in (summed(cbct.values**2), LEAST_POWER * count))
        scores = product / np.sqrt((np.maximum(ours, LEAST_OVERLAP * power) + floor) * (theirs + floor))
        return cls(centres * spacing_mm, scores, spacing_mm)

    @property
    def reach(self) -> np.ndarray:
        return np.array(self.scores.shape[1:]) // 2

    @property
    def unshifted(self) -> np.ndarray:
        return np.asarray(self.scores[:, *self.reach])

    @cached_property
    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """Each block's best shift in millimetres, and its score there."""
        return _best_shifts(self.scores, self.spacing_mm, COST_PER_MM)

    @property
    def common_shift_mm(self) -> np.ndarray:
        """The best for all blocks together. That shows a shift which each alone is too uniform to tell."""
        mean = self.scores.sum(axis=0, keepdims=True) / max(len(self.scores), 1)
        return np.asarray(_best_shifts(mean, self.spacing_mm, COMMON_COST_PER_MM)[0][0])

    @property
    def distances_mm(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.best[0], axis=1))

    @property
    def is_found(self) -> np.ndarray:
        """Whether the CT shows the block anywhere within reach."""
        return self.best[1] >= LEAST_MATCH

    @property
    def is_in_place(self) -> np.ndarray:
        return self.is_found & (self.distances_mm < OFF_MM)

    @cached_property
    def is_off(self) -> np.ndarray:
        """Whether the block fits clearly better elsewhere, and its neighbours say the same. One alone can by chance."""
        shifts, scores = self.best
        is_off = self.is_found & (self.distances_mm >= OFF_MM) & (scores - self.unshifted >= LEAST_GAIN)
        are_near, are_alike = (
            distance.cdist(one[is_off], one[is_off]) <= limit
            for one, limit in ((self.centres_mm, 2 * CELL_MM), (shifts, ALIKE_MM))
        )
        is_off[is_off] = (are_near & are_alike).sum(axis=1) >= FEWEST_ALIKE
        return np.asarray(is_off & (is_off.sum() >= FEWEST_ALIKE))


def _best_shifts(scores: np.ndarray, spacing_mm: np.ndarray, cost_per_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """``(N, 3)`` shifts in millimetres, finer than the voxels, and their scores less the cost of the shift."""
    size = np.array(scores.shape[1:])
    length = sum(np.ix_(*(np.abs(np.arange(n) - n // 2) * step for n, step in zip(size, spacing_mm, strict=True))))
    scores = scores - np.float32(cost_per_mm * length)
    rows = np.arange(len(scores))
    top = np.column_stack(np.unravel_index(scores.reshape(-1, size.prod()).argmax(axis=1), size))
    peak, best = top.astype(float), scores[rows, *top.T]
    for axis, step in enumerate(np.eye(3, dtype=int)):  # the top of a parabola through the neighbours
        before, after = (scores[rows, *(top + n * step).clip(0, size - 1).T] for n in (-1, 1))
        is_within = (top[:, axis] > 0) & (top[:, axis] < size[axis] - 1)
        peak[:, axis] += is_within * (after - before) / (2 * (2 * best - before - after)).clip(1e-9)
    return (peak - size // 2) * spacing_mm, best


def _correlations(cbct: Detail, ct: Detail, cell: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """For each cell and shift: the sum of the two scans' product, and of each one's square, where both have tissue."""
    ours = [_cells(one, cell) for one in (cbct.values, cbct.values**2, cbct.tissue)]
    theirs = [_cells(one, cell, reach) for one in (ct.values, ct.tissue, ct.values**2)]
    size, shifts = [fft.next_fast_len(int(n), real=True) for n in cell + 2 * reach], 2 * reach + 1
    sums = np.zeros((3, *ours[0].shape[:3], *shifts), np.float32)
    used = np.argwhere(ours[2].any(axis=(3, 4, 5)))
    for start in range(0, len(used), CELLS_AT_ONCE):
        at = tuple(used[start : start + CELLS_AT_ONCE].T)
        for total, first, second in zip(sums, ours, theirs, strict=True):
            spectrum = fft.rfftn(first[at], size, (1, 2, 3)).conj() * fft.rfftn(second[at], size, (1, 2, 3))
            total[at] = fft.irfftn(spectrum, size, (1, 2, 3))[:, *map(slice, shifts)]
    return sums


def _cells(values: np.ndarray, cell: np.ndarray, margin: np.ndarray | int = 0) -> np.ndarray:
    """``(A, B, C, I, J, K)``: the voxels of each cell and of a margin around it, with 0 beyond the grid."""
    before = margin + -np.array(values.shape) % cell // 2
    after = 2 * margin + -np.array(values.shape) % cell - before
    padded = np.pad(values.astype(np.float32), np.column_stack([before, after]))
    return sliding_window_view(padded, tuple(cell + 2 * margin))[:: cell[0], :: cell[1], :: cell[2]]


def _in_blocks(sums: np.ndarray) -> np.ndarray:
    """Sums over cells to sums over blocks."""
    for axis in range(3):
        if sums.shape[axis] > 1:
            turned = sums.swapaxes(0, axis)
            sums = (turned[:-1] + turned[1:]).swapaxes(0, axis)
    return sums
