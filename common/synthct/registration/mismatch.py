"""What is amiss with a training pair that is meant to be registered: a motion of the whole CT, and parts left off."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage, spatial

from synthct.anatomy.density import unknown_as_air
from synthct.anatomy.masks import fill_holes, widened
from synthct.anatomy.view import field_of_view
from synthct.geometry import Scan, resample
from synthct.registration.blocks import CELL_MM, FEWEST_ALIKE, OFF_MM, Blocks, Detail
from synthct.registration.motion import best_motion

GRID_MM = 3.0
RIM_MM = 15.0  # at the edge of a view that cuts the body, a CBCT has bands of its own
SKIN_MM = 3.0  # a CBCT's skin may fade or glow
ROUNDS = 3
MOST_LEFT_OFF = 0.4  # of the blocks that are found; with more, a motion does not explain the pair
LEAST_FOUND = 0.15  # of all blocks


@dataclass(frozen=True)
class Mismatch:
    """Millimetres run along the axes of the pair's grid, from its first voxel.

    Attributes:
        motion: From the CBCT's millimetres to the CT's, or None if the CT is to stay where it is.
        blocks: As they lie after that.
    """

    motion: np.ndarray | None
    blocks: Blocks

    @classmethod
    def of(cls, cbct: Scan, ct: Scan, mask: np.ndarray) -> Self:
        """From axially ordered scans in HU on one grid. Only the CBCT's anatomy inside the mask is sought."""
        coarse, ct = _coarse(cbct), _coarse(ct)
        inside = _coarse(Scan(mask, cbct.affine)).values > 0.5
        ours = Detail.of(coarse, "cbct", inside & ~widened(~fill_holes(inside), SKIN_MM, coarse.spacing_mm))
        theirs = Detail.of(ct, "ct", np.ones_like(ours.tissue))

        # A pair that is in place all over is spared the wide search.
        near = Blocks.matched(ours, theirs, ct.spacing_mm, GRID_MM)
        if (~near.is_in_place).sum() < FEWEST_ALIKE and np.linalg.norm(near.common_shift_mm) < OFF_MM:
            return cls(None, near)

        rim = widened(~field_of_view(cbct), RIM_MM, cbct.spacing_mm)
        ours = ours.within(_coarse(Scan(rim, cbct.affine)).values < 0.5)
        motion = np.eye(4)
        blocks = as_given = Blocks.matched(ours, theirs, ct.spacing_mm)
        for _ in range(ROUNDS):
            if (step := best_motion(blocks)) is None or _farthest_mm(motion @ step, blocks) < OFF_MM:
                break
            motion = motion @ step
            has_ct = moved(Scan(np.ones_like(theirs.tissue), ct.affine), motion).values
            blocks = Blocks.matched(ours, Detail.of(moved(ct, motion), "ct", has_ct), ct.spacing_mm)
        found = blocks.is_found
        if blocks is as_given or found.mean() < LEAST_FOUND or blocks.is_off[found].mean() > MOST_LEFT_OFF:
            return cls(None, as_given)
        # Breathing doubles edges, which can suggest a motion that mends nothing.
        if blocks.is_in_place.mean() < as_given.is_in_place.mean():
            return cls(None, as_given)
        return cls(motion, blocks)

    def parts_off(self, like: Scan) -> np.ndarray:
        """The voxels of the pair's grid that lie in a block that is off, or nearer to it than to any in place."""
        blocks = self.blocks
        steps = np.maximum(np.rint(GRID_MM / like.spacing_mm), 1).astype(int)
        points = np.moveaxis(np.mgrid[tuple(map(slice, (0, 0, 0), like.values.shape, steps))], 0, -1) * like.spacing_mm
        to_off, to_in_place = (
            spatial.KDTree(blocks.centres_mm[chosen]).query(points, distance_upper_bound=2 * CELL_MM)[0]
            for chosen in (blocks.is_off, blocks.is_in_place)
        )
        is_off = (to_off < CELL_MM) | (to_off < to_in_place)
        return np.asarray(is_off[np.ix_(*(np.arange(n) // s for n, s in zip(like.values.shape, steps, strict=True)))])


def moved(scan: Scan, motion: np.ndarray) -> Scan:
    """A scan after a motion, on its own grid. Where it then ends, an image repeats its edge and a mask is False."""
    scale = np.diag([*scan.spacing_mm, 1])
    matrix = np.linalg.inv(scale) @ motion @ scale
    if scan.values.dtype == bool:
        return Scan(ndimage.affine_transform(scan.values, matrix, order=0, mode="grid-constant"), scan.affine)
    return Scan(ndimage.affine_transform(scan.values, matrix, output=np.float32, order=1, mode="nearest"), scan.affine)


def _farthest_mm(motion: np.ndarray, blocks: Blocks) -> float:
    return float(np.linalg.norm(apply_affine(motion, blocks.centres_mm) - blocks.centres_mm, axis=1).max())


def _coarse(scan: Scan) -> Scan:
    """With the same first voxel, so that millimetres from there mean the same."""
    steps = np.maximum(GRID_MM / scan.spacing_mm, 1).round(3)
    shape = (np.array(scan.values.shape) - 1) // steps + 1
    return resample(
        Scan(unknown_as_air(scan.values), scan.affine), scan.affine * (*steps, 1), shape.astype(int).tolist()
    )
