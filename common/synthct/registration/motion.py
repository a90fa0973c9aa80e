"""The one shift or rigid motion that brings most of a pair's blocks into place."""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

from synthct.registration.blocks import COMMON_COST_PER_MM, Blocks

LEAST_GAIN = 0.004  # of the mean score
FEWEST_BLOCKS = 4
ARM_MM = 100.0  # turns are fitted as the way that they move a point so far from the centre


def best_motion(blocks: Blocks) -> np.ndarray | None:
    """The matrix from the CBCT's millimetres to the CT's, or None if no motion is clearly better than none.

    It turns the CT only if that is clearly better than a shift alone.
    """
    if len(blocks.scores) < FEWEST_BLOCKS:
        return None
    centres, rows = blocks.centres_mm, np.arange(len(blocks.scores))
    splines, middle = ndimage.spline_filter(blocks.scores, 2, np.float32), centres.mean(axis=0)

    def matrix_of(motion: np.ndarray) -> np.ndarray:
        turn = Rotation.from_rotvec(motion[3:] / ARM_MM).as_matrix()
        return np.asarray(from_matvec(turn, middle - turn @ middle + motion[:3]))

    def loss(motion: np.ndarray) -> float:
        shifts = apply_affine(matrix_of(motion), centres) - centres
        at = (shifts / blocks.spacing_mm + blocks.reach).clip(0, 2 * blocks.reach)
        scores = ndimage.map_coordinates(splines, [rows, *at.T], float, 2, "mirror", prefilter=False)
        return float(COMMON_COST_PER_MM * np.hypot(shifts, 0.5).sum(axis=1).mean() - scores.mean())

    still, shifted = np.zeros(6), np.append(blocks.common_shift_mm, np.zeros(3))
    turned = optimize.minimize(loss, shifted, method="BFGS", options={"gtol": 1e-4}).x
    best = turned if loss(turned) < loss(shifted) - LEAST_GAIN else shifted
    return matrix_of(best) if loss(best) < loss(still) - LEAST_GAIN else None
