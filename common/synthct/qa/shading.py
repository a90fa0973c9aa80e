"""A CBCT without its shading, so that it can be compared with its synthetic CT voxel by voxel.

The shading is what varies smoothly in their ratio, in soft tissue. A local median finds most of it, and ignores a
fault that fills less than half of its window. From there it is followed up steep slopes, but not over a step. So the
synthetic CT lends the scan its level, and none of its structure.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from synthct.anatomy.density import relative_density
from synthct.anatomy.masks import widened
from synthct.geometry import Scan
from synthct.qa.images import Images

SOFT_HU = 200
GAS_SHARE = 0.6  # of the tissue's level nearby
SAMPLE_MM, WINDOW_MM = 4.0, np.array([56.0, 56.0, 40.0])
FOLLOWING_MM, FOLLOWED_HU, ROUNDS = np.array([6.0, 6.0, 4.0]), 30.0, 5


def without_shading(images: Images) -> np.ndarray:
    """The source, in HU."""
    soft = ~widened(~images.body, 4, images.spacing_mm) & (np.abs(images.sct) < SOFT_HU)
    if images.ml(soft) < 1:
        return images.source
    source = _with_even_slices(images, soft)
    soft &= relative_density(Scan(source, images.affine)) > GAS_SHARE

    steps = np.rint(SAMPLE_MM / images.spacing_mm).astype(int).clip(1, soft.shape)
    sample_mm, middles = steps * images.spacing_mm, tuple(slice(step // 2, None, step) for step in steps)
    weights, heights = soft.astype(np.float32), source + 1000
    ratios = 1000 * np.log((images.sct + 1000).clip(100) / heights.clip(100))  # near water, these are HU
    sums, shares = (ndimage.uniform_filter(one, steps)[middles] for one in (ratios * weights, weights))
    if not (known := shares > 0.4).any():
        return source
    samples = np.where(known, sums / shares.clip(0.4), np.float32(np.nan))
    field = _followed(samples, _local_median(samples, sample_mm), sample_mm)
    return np.asarray(heights * np.exp(_enlarged(field, steps, (steps - 1) / 2, source.shape) / 1000) - 1000)


def _with_even_slices(images: Images, soft: np.ndarray) -> np.ndarray:
    """Whole slices can be darker, as at the ends of the cone."""
    filled = np.flatnonzero(soft.any(axis=(0, 1)))
    levels = np.array(
        [[np.percentile(hu[..., k][soft[..., k]], 70) + 1000 for k in filled] for hu in (images.sct, images.source)]
    )
    gains = np.interp(np.arange(soft.shape[2]), filled, levels[0] / levels[1].clip(300)).astype(np.float32)
    return np.asarray((images.source + 1000) * gains - 1000)


def _local_median(samples: np.ndarray, sample_mm: np.ndarray) -> np.ndarray:
    """Of what is not NaN. It is taken from every other sample, at every third."""
    halves = np.rint(WINDOW_MM / 2 / sample_mm).astype(int)
    padded = np.pad(samples, np.column_stack([halves, halves + 2]), constant_values=np.nan)
    windows = sliding_window_view(padded, 2 * halves + 1)[::3, ::3, ::3, ::2, ::2, :]
    ordered = np.sort(windows.reshape(*windows.shape[:3], -1))  # NaN comes last
    counts = np.isfinite(ordered).sum(axis=-1)
    medians = np.nan_to_num(np.take_along_axis(ordered, counts[..., None] // 2, axis=-1)[..., 0])
    nearest = ndimage.distance_transform_edt(counts == 0, return_distances=False, return_indices=True)
    return _enlarged(medians[tuple(nearest)], np.full(3, 3), np.zeros(3), samples.shape)


def _followed(samples: np.ndarray, field: np.ndarray, sample_mm: np.ndarray) -> np.ndarray:
    for _ in range(ROUNDS):
        rest = samples - field
        near = np.abs(rest) < FOLLOWED_HU
        sums, shares = (
            ndimage.gaussian_filter(one, FOLLOWING_MM / sample_mm, truncate=3)
            for one in (np.where(near, rest, 0), near.astype(np.float32))
        )
        field = field + sums / (shares + 0.02)
    return field


def _enlarged(values: np.ndarray, factors: np.ndarray, first: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Linearly, one axis at a time. ``first`` is where the first value lies on the new grid."""
    for axis, size in enumerate(shape):
        places = ((np.arange(size) - first[axis]) / factors[axis]).clip(0, values.shape[axis] - 1)
        below, above = (values.take(index.astype(int), axis) for index in (np.floor(places), np.ceil(places)))
        values = below + (above - below) * np.expand_dims(places % 1, tuple({0, 1, 2} - {axis})).astype(np.float32)
    return values
