"""Where, and how well, a CBCT and its CT show the same anatomy. Both are in HU, with axial slices last."""

import numpy as np
from scipy import ndimage

from synthct.anatomy.density import SKIN_SHARE, relative_density
from synthct.anatomy.masks import widened
from synthct.geometry import Scan, resize_slices, size_at_spacing

DARK_RIM_MM = 12.0
STRUCTURE_MM = 4.0
SHADING_SIGMA_MM = 16.0
LEAST_AGREEMENT = 0.1  # a real abdominal pair with much moved gas has 0.24; flipped or 2 cm apart, at most 0.06


def moved_gas(cbct: Scan, ct_hu: np.ndarray, body: np.ndarray, margin_mm: float = 2.0) -> np.ndarray:
    """Voxels where one scan of a pair shows gas or lung and the other shows tissue, widened by a margin."""
    density = relative_density(cbct)
    # Shading can darken the tissue under the skin faster than the level follows. That is to be learned, and is no gas.
    gas = density < np.where(widened(~body, DARK_RIM_MM, cbct.spacing_mm), SKIN_SHARE, 0.65)
    # Between the two thresholds of each scan lie partial volumes, on which the pair does not clearly disagree.
    differs = (gas & (ct_hu > -200)) | ((density > 0.75) & (ct_hu < -300))
    return widened(differs, margin_mm, cbct.spacing_mm)


def structure_agreement(cbct: Scan, ct_hu: np.ndarray, mask: np.ndarray) -> float:
    """The correlation of the two scans inside the mask, without shading or noise. NaN if either is featureless."""
    size = size_at_spacing(mask.shape, cbct.spacing_mm, STRUCTURE_MM)
    inside = ndimage.binary_erosion(resize_slices(mask, size) > 0.99, np.ones((3, 3, 1)))
    sigma = np.array([1, 1, 0]) * SHADING_SIGMA_MM / STRUCTURE_MM
    weight = ndimage.gaussian_filter(inside.astype(np.float32), sigma)[inside]
    first, second = (
        coarse[inside] - ndimage.gaussian_filter(coarse * inside, sigma)[inside] / weight
        for coarse in (resize_slices(np.nan_to_num(v).clip(-1000, 1000), size) for v in (cbct.values, ct_hu))
    )
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / scale) if scale else np.nan
