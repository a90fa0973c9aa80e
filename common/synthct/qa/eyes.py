"""Finding the eyes in a head's MR, whatever its contrast."""

import numpy as np
from scipy import ndimage

from synthct.qa.vault import Vault

CORE_MM, AROUND_MM = 6.5, 15.5  # a globe's radius is 12 mm
BELOW_TOP_MM, FROM_MIDLINE_MM, LEAST_IN_FRONT_MM = (65, 160), (18, 48), 35
DEPTH_MM = (5, 24)  # of the centre. A maxillary sinus lies deeper.
APART_MM, LEAST_CONTRAST = (50, 78), 0.1


def find_eyes(vault: Vault, signal: np.ndarray) -> list[np.ndarray]:
    """The voxels at their centres, if both are found. ``signal`` is 1 in the brain.

    An eye is an even ball just behind the face that is darker or brighter than nearly all that surrounds it.
    """
    images, spacing = vault.images, vault.images.spacing_mm
    x, y, z = images.offsets_mm(np.array([*vault.middle[:2], vault.top]))
    zone = (y < -LEAST_IN_FRONT_MM) & (np.abs(x) > FROM_MIDLINE_MM[0]) & (np.abs(x) < FROM_MIDLINE_MM[1])
    zone = zone & (-z > BELOW_TOP_MM[0]) & (-z < BELOW_TOP_MM[1])
    face = np.where(images.outline.any(axis=1), images.outline.argmax(axis=1), signal.shape[1])
    face = ndimage.grey_opening(face, np.rint(26 / spacing[::2]).astype(int).clip(1))  # the outline may lack the eyes
    behind_mm = (np.arange(signal.shape[1])[:, None] - face[:, None, :]) * spacing[1]
    centres = np.argwhere(zone & (behind_mm > DEPTH_MM[0]) & (behind_mm < DEPTH_MM[1]))
    sides = [np.flatnonzero(sign * (centres[:, 0] - vault.middle[0]) > 0) for sign in (-1, 1)]
    if not all(map(len, sides)):
        return []

    ways = np.random.default_rng(0).normal(size=(60, 3))
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    smooth = images.smoothed(signal, 1.0)

    def sampled(offsets_mm: np.ndarray) -> np.ndarray:
        points = centres.T[..., None] + (offsets_mm / spacing).T[:, None]
        return np.asarray(ndimage.map_coordinates(smooth, points, order=1, mode="nearest"))

    core, around = sampled(CORE_MM * np.vstack([ways[:24], np.zeros(3)])), sampled(AROUND_MM * ways[ways[:, 1] > 0])
    low, high = np.percentile(around, (25, 75), axis=1)
    scores = np.maximum(low - core.mean(axis=1), core.mean(axis=1) - high) - 2 * core.std(axis=1)
    right, left = (side[scores[side].argmax()] for side in sides)
    across, back, up = np.abs(centres[left] - centres[right]) * spacing
    is_pair = APART_MM[0] < across < APART_MM[1] and max(back, up) < 18
    return [centres[right], centres[left]] if is_pair and min(scores[right], scores[left]) > LEAST_CONTRAST else []
