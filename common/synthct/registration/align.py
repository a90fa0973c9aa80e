"""Registering a CT to a CBCT or an MR: from which starts, and which result is kept."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from synthct.errors import FailedCheck
from synthct.geometry import LPS_TO_RAS
from synthct.registration import elastix
from synthct.registration.quality import Quality, measure
from synthct.registration.search import best_matches
from synthct.registration.volumes import GAS_BRIGHTNESS, Volume
from synthct.warp import Mapping, warp

SPACING_MM = 2.07  # unlike any scan's: mutual information has false peaks where two grids line up
MARGIN_MM = 10.0  # of air around the body, for its outline to count
RIM_MM = 4.0  # of the field of view, which does not
REACH_MM = 30.0  # how far beyond the fixed scan the CT is kept
DENOISING_MM = 1.5  # beside an MR's clean tissues, the result would hang on how interpolation smooths the CT's noise
SEARCHED_STARTS = 3
CLEARLY_BETTER = 0.05  # of the score; for less, the more trusted start's result stays
MIRROR_BETTER = 1.2
MIRROR_COARSENESS = 1.5  # of its search, for speed
SETTLED_MM = 0.3
THIN_MM = 50.0
LEAST_JACOBIAN = 0.2


@dataclass(frozen=True)
class Alignment:
    """A result, with the name of the start that it came from. ``centre`` is the fixed body's, in RAS."""

    mapping: Mapping
    quality: Quality
    start: str
    centre: np.ndarray

    def report(self) -> dict[str, Any]:
        """Shift and rotation are those that the CT underwent, at the body's centre and along the LPS axes."""
        matrix = LPS_TO_RAS @ np.linalg.inv(self.mapping.matrix) @ LPS_TO_RAS
        shift = LPS_TO_RAS @ (self.centre - self.mapping.matrix @ self.centre)
        return {
            "start": self.start,
            "shift_mm": (shift[:3].round(2) + 0).tolist(),
            "rotation_deg": (Rotation.from_matrix(matrix[:3, :3]).as_rotvec(degrees=True).round(2) + 0).tolist(),
            "ct_to_scan_lps": (matrix.round(6) + 0).tolist(),
            "deformed": self.mapping.deformation is not None,
            "quality": vars(self.quality),
        }

    def __str__(self) -> str:
        report = self.report()
        shift, turn = (np.linalg.norm(report[name]) for name in ("shift_mm", "rotation_deg"))
        return f"CT moved by {shift:.1f} mm and {turn:.1f}°{' and deformed' * report['deformed']}; {self.quality}"


class Aligner:
    """Brings ``moving``, a CT, onto ``fixed``."""

    def __init__(self, fixed: Volume, moving: Volume, is_mr: bool) -> None:
        self.is_mr = is_mr
        self.whole = fixed.on_cubes(SPACING_MM), moving.thinned(SPACING_MM)
        # From day to day, gas, lung and skin move against the skeleton, and their strong edges would outvote it.
        self.fixed, self.moving = (one if is_mr else one.without_air() for one in self.whole)
        self.mask = _grown(self.fixed.body, MARGIN_MM) & ~_grown(~self.fixed.seen, RIM_MM)
        self.points = self.fixed.points()

    def rigid(self, starts: Sequence[tuple[str, np.ndarray]] = ()) -> Alignment:
        """Register from each start, and from the best matches of a search, and polish the best result.

        Args:
            starts: Named matrices from fixed to moving RAS points, the most trusted first.
        """
        searched = [("search", matrix) for matrix in best_matches(self.fixed, self.moving, SEARCHED_STARTS)]
        name, matrix = self._best([(name, self._refined(self.moving, start)) for name, start in (*starts, *searched)])
        for _ in range(3):
            before, matrix = matrix, self._refined(self.moving, matrix, polish=True)
            if np.linalg.norm((matrix - before) @ self.points, axis=0).mean() < SETTLED_MM:
                break
        # Little holds the tilt of a thin slab, and there refining can spoil a start that was right.
        # Elsewhere a searched start is no rival: it is coarse, and was chosen by the very score that judges it.
        is_thin = np.ptp(self.points[2]) < THIN_MM
        name, matrix = self._best([(name, matrix), *starts, *searched * bool(is_thin)])
        return self._judged(self.moving, Mapping(matrix), name)

    def fits_better_mirrored(self, rigid: Alignment) -> bool:
        """A body is nearly symmetric, so a scan with left and right swapped registers fairly well as it is."""
        near = self.moving.around(self.fixed, rigid.mapping.matrix, REACH_MM).on_cubes(SPACING_MM)
        mirrored = replace(near, values=near.values[::-1], body=near.body[::-1], seen=near.seen[::-1])
        (start,) = best_matches(self.fixed, mirrored, 1, MIRROR_COARSENESS)
        quality = self._judged(mirrored, Mapping(self._refined(mirrored, start)), "search").quality
        return quality.score > rigid.quality.score and quality.detail > MIRROR_BETTER * rigid.quality.detail

    def deformed(self, rigid: Alignment) -> Alignment:
        """A rigid result refined, unless that squeezes tissue beyond belief or does no good."""
        (fixed, moving), mask = self.whole, self.mask
        if not self.is_mr:  # gas that came or went must not drag the tissue around it along
            moved = moving.onto(fixed, rigid.mapping)
            differs = ((fixed.values < GAS_BRIGHTNESS) != (moved.values < GAS_BRIGHTNESS)) & fixed.body & moved.body
            mask = mask & ~_grown(ndimage.binary_opening(differs), SPACING_MM)
        field = elastix.deformable(fixed, *self._elastix_inputs(mask, moving, rigid.mapping.matrix))
        result = self._judged(self.moving, Mapping(rigid.mapping.matrix, field), rigid.start)

        steps = np.vstack([np.zeros(3), np.eye(3)])
        ends = np.array([[field.TransformPoint(point + step) for step in steps] for point in self.points[:3].T])
        is_sound = np.linalg.det(ends[:, 1:] - ends[:, :1]).min() > LEAST_JACOBIAN
        return result if is_sound and result.quality.edges > rigid.quality.edges else rigid

    def _best(self, results: Sequence[tuple[str, np.ndarray]]) -> tuple[str, np.ndarray]:
        """The first that no other clearly beats."""
        scores = [measure(self.fixed, self.moving.onto(self.fixed, Mapping(one)), False).score for _, one in results]
        return results[int(np.argmax(scores >= max(scores) - CLEARLY_BETTER * np.abs(max(scores))))]

    def _refined(self, moving: Volume, start: np.ndarray, polish: bool = False) -> np.ndarray:
        with suppress(FailedCheck):  # the start is then judged as it is
            return start @ elastix.rigid(self.fixed, *self._elastix_inputs(self.mask, moving, start), polish)
        return start

    def _judged(self, moving: Volume, mapping: Mapping, start: str) -> Alignment:
        quality = measure(self.fixed, moving.onto(self.fixed, mapping))
        return Alignment(mapping, quality, start, self.points.mean(axis=1))

    def _elastix_inputs(self, mask: np.ndarray, moving: Volume, matrix: np.ndarray) -> tuple[np.ndarray, Volume]:
        """The part of a mask that the moving volume covers well, and that volume in its place."""
        near = moving.around(self.fixed, matrix, REACH_MM)
        if self.is_mr:
            near = replace(near, values=ndimage.gaussian_filter(near.values, DENOISING_MM / near.spacing_mm))
        return mask & warp(near.well_seen(RIM_MM), self.fixed.affine, mask.shape, 0).values, near


def _grown(mask: np.ndarray, margin_mm: float) -> np.ndarray:
    return ndimage.binary_dilation(mask, iterations=round(margin_mm / SPACING_MM))
