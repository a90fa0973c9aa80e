"""Edges are what scans of any contrast have in common."""

import itertools

import numpy as np
from scipy import ndimage

from synthct.registration.volumes import Volume

FINEST_SIGMA_MM = 2.0


def edge_tensors(volume: Volume, where: np.ndarray) -> np.ndarray:
    """``(6, I, J, K)``: each voxel's edge direction, without its sign, and 0 outside ``where``.

    Faint edges count for little, and strong ones alike. The product of two is 0 on average for chance directions.
    """
    sigma = max(FINEST_SIGMA_MM / volume.spacing_mm[0], 0.5)
    gradient = np.stack(np.gradient(ndimage.gaussian_filter(volume.values, sigma, mode="nearest")))
    squared = (gradient**2).sum(axis=0)
    gradient *= where / np.sqrt(squared + np.percentile(squared[where], 75) + np.float32(1e-12)) if where.any() else 0
    mixed = [np.float32(2**0.5) * first * second for first, second in itertools.combinations(gradient, 2)]
    return np.stack([*(gradient**2 - (gradient**2).mean(axis=0)), *mixed])
