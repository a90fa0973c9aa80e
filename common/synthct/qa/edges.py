"""How well two images' edges agree, whatever their contrast: in place, shifted and mirrored."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from synthct.geometry import bounding_box

SMOOTHING_MM, LAYOUT_MM, REACH_MM = 2.0, 30.0, 20.0
LEAST_OVERLAP = 0.8
PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


@dataclass(frozen=True)
class Agreement:
    """Correlations of the edges' directions.

    Attributes:
        best: With the second image moved back by ``shift_mm``.
        mirrored: The best with it mirrored along each axis.
    """

    in_place: float
    best: float
    shift_mm: np.ndarray
    mirrored: list[float]


def edge_agreement(first: np.ndarray, second: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> Agreement:
    """Both images should span about 1 from air to tissue. Only edges in the mask count."""
    box, reach = bounding_box(mask, 3), np.ceil(REACH_MM / spacing_mm).astype(int)
    ours, theirs = (_directions(image[box], mask[box], spacing_mm) for image in (first, second))
    size = [fft.next_fast_len(int(n), True) for n in np.add(ours.shape[1:], 2 * reach + 1)]

    def spectrum(directions: np.ndarray) -> np.ndarray:
        return np.asarray(fft.rfftn(directions, size, (1, 2, 3)))

    def correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray(fft.irfftn((one.conj() * other).sum(axis=0), size))

    fixed, moving = spectrum(ours), spectrum(theirs)
    scale = np.sqrt(np.square(ours).sum() * np.square(theirs).sum()) + 1e-3
    shifts, both = np.ix_(*(np.arange(-n, n + 1) for n in reach)), spectrum(mask[box][None].astype(np.float32))
    overlap = correlations(both, both)[shifts] / mask.sum()  # less of it must not count as less agreement
    near = correlations(fixed, moving)[shifts] / scale / np.sqrt(overlap.clip(LEAST_OVERLAP))
    mirrored = []
    for axis in range(3):
        signs = np.array([-1 if pair.count(axis) == 1 else 1 for pair in PAIRS], np.float32)[:, None, None, None]
        mirrored.append(float(correlations(fixed, spectrum(np.flip(theirs, 1 + axis) * signs)).max() / scale))
    return Agreement(float(near[tuple(reach)]), float(near.max()), (_peak(near) - reach) * spacing_mm, mirrored)


def _directions(image: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """The products of the unit gradient's parts, which are the same for a rising and a falling edge."""
    smooth = ndimage.gaussian_filter(image, SMOOTHING_MM / spacing_mm, mode="nearest")
    slopes = [ndimage.correlate1d(smooth, [-0.5 / s, 0, 0.5 / s], a, mode="nearest") for a, s in enumerate(spacing_mm)]
    power = np.square(slopes).sum(axis=0)
    weight = mask / (power + np.float32(max(4 * np.median(power[mask]), 1e-6)))
    products = np.stack(
        [slopes[a] * slopes[b] * weight * (1 if a == b else 2**0.5) for a, b in PAIRS], dtype=np.float32
    )
    # Any two bodies have edges that run around them. That is taken out.
    window = 2 * np.rint(LAYOUT_MM / 2 / spacing_mm).astype(int) + 1
    share = ndimage.uniform_filter(mask.astype(np.float32), window).clip(1e-3)
    return np.asarray(products - ndimage.uniform_filter(products, (1, *window)) * (mask / share))


def _peak(values: np.ndarray) -> np.ndarray:
    """The highest point's index, refined by a parabola along each axis."""
    top = np.array(np.unravel_index(values.argmax(), values.shape))
    peak = top.astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        if 0 < top[axis] < values.shape[axis] - 1:
            before, at, after = (values[tuple(top + n * step)] for n in (-1, 0, 1))
            peak[axis] += (after - before) / max(2 * (2 * at - before - after), 1e-9)
    return peak
