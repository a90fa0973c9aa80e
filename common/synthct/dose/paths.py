"""Water-equivalent path lengths."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

DIRECTIONS, MOST_SLICES, STEP_MM = 72, 24, 1.0


def path_lengths_mm(volumes: Sequence[np.ndarray], body: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """``(volumes, slices, directions)`` sums of stopping power, from the middle of the body's axial slices outwards.

    The first direction is along the first axis.
    """
    areas = body.sum(axis=(0, 1))
    slices = np.flatnonzero(areas >= 0.5 * areas.max())
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    radii = np.arange(STEP_MM / 2, np.hypot(*(spacing_mm[:2] * body.shape[:2])), STEP_MM)
    offsets = (np.array([np.cos(angles), np.sin(angles)]) / spacing_mm[:2, None])[..., None] * radii
    lengths = []
    for k in slices[:: -(-len(slices) // MOST_SLICES)]:
        points = np.array(ndimage.center_of_mass(body[..., k]))[:, None, None] + offsets
        along = (ndimage.map_coordinates(one[..., k], points, order=1, mode="grid-constant") for one in volumes)
        lengths.append([STEP_MM * values.sum(axis=1) for values in along])
    return np.moveaxis(np.array(lengths), 1, 0)
