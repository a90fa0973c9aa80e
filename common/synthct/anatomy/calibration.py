"""Which grey scale a scan is stored in: HU, with air at −1000, the same with air at 0, or an MR's."""

import numpy as np
from scipy import ndimage

from synthct.errors import Refusal
from synthct.geometry import Scan

AIR_HU = -1000.0
OUTSIDE_HU = -1024.0  # what a synthetic CT has outside the body
SAMPLE_MM = 4.0
PADDING_BELOW = -1150.0  # scanners fill the corners with values such as −2000 and −3024
BULK_SAMPLES = 7  # 28 mm: bone and metal are thinner than this, the body's soft tissue is not


def to_hu(scan: Scan, air_value: float | None = None) -> Scan:
    """Shift an axially ordered CBCT so that air is at −1000, and turn any padding into air.

    Args:
        air_value: The value that air has in this scan. By default it is told from the scan.
    """
    sample = _sample(scan)
    fill = _corner_fill(sample)
    if air_value is None:
        air_value = stored_air_value(sample)
    else:
        _check_air_value(sample, air_value)
    values = scan.values + np.float32(AIR_HU - air_value)
    # Resampling often pads with 0, which in HU is water.
    if fill is not None and fill > air_value + 300 and (sample < air_value + 300).any():
        labels, _ = ndimage.label(scan.values == fill)
        values[np.isin(labels, np.setdiff1d(labels[[0, 0, -1, -1], [0, -1, 0, -1]], 0))] = AIR_HU
    return Scan(values, scan.affine)


def require_hu(ct: Scan) -> None:
    """Refuse an axially ordered CT that is not in HU: a model trained on it would be wrong throughout."""
    if (air_value := stored_air_value(_sample(ct))) != AIR_HU:
        raise Refusal(f"The CT is not in HU: its air is at {air_value:g}. Export it with the rescale applied.")


def looks_like_ct(scan: Scan) -> bool:
    """Whether an axially ordered scan is a CT or a CBCT, in HU or with air at 0, and not an MR."""
    sample = np.nan_to_num(_sample(scan), nan=0, posinf=0, neginf=0)
    low, high = np.percentile(sample, (1, 99.9))
    if low < -700 or (low < -50 and low < -0.04 * high):  # air, or else fat: an MR has no negative signal
        return True
    if not (tissue := sample[sample > 250]).size:
        return False
    # Even soft tissue near 1000, and bone, which unlike an MR's bright fat does not lie at the skin.
    level, (middle, upper) = np.median(tissue), _unevenness(sample.clip(0))
    dense = sample > 1.5 * level
    inside = ndimage.minimum_filter(sample, (3, 3, 1)) > 0.5 * level
    return bool(750 < level < 1120 and middle < 0.05 and upper < 0.125 and dense.any() and inside[dense].mean() > 0.6)


def stored_air_value(sample: np.ndarray) -> float:
    """−1000, 0 or 24, from both the lowest values and the tissue level, since a small view may hold no air."""
    low, tissue = _levels(sample)
    if low < -20 and _tissue_fits_hu(low, tissue):
        return AIR_HU
    if low > -250 and _looks_like_mr(np.nan_to_num(sample, posinf=0).clip(0)):
        raise Refusal("The scan looks like an MR, not a CBCT: its soft tissue is far from uniform. Choose mr for it.")
    if low > -250 and max(350, 0.5 * low + 350) <= tissue < 1600:
        return 24.0 if 12 < low < 36 else 0.0  # 24 is HU + 1024
    raise Refusal(
        f"The scan's grey scale cannot be told: its lowest values are near {low:.4g} and its tissue near "
        f"{tissue:.4g}, which fits neither HU nor HU + 1000. If it is a CBCT with water about 1000 above air, "
        "give air's value with --air-value (air_value in a config)."
    )


def _check_air_value(sample: np.ndarray, air_value: float) -> None:
    in_hu = sample + (AIR_HU - air_value)
    if (in_hu > AIR_HU + 300).any() and _tissue_fits_hu(*_levels(in_hu)):
        return
    raise Refusal(
        f"Air cannot be at {air_value:g} in this scan: its tissue does not lie about 1000 above that. "
        "Leave out --air-value (air_value in a config), or correct it."
    )


def _tissue_fits_hu(low: float, tissue: float) -> bool:
    return -650 < tissue < (600 if low < -600 else 350)


def _levels(sample: np.ndarray) -> tuple[float, float]:
    """The lowest values that are not padding, and the level of bulky soft tissue."""
    known = sample[np.isfinite(sample) & (sample > PADDING_BELOW)]
    if known.size == 0 or known.min() == known.max():
        raise Refusal("The scan is blank: it holds one value throughout. Check that it is the right file.")
    low, floor = float(np.percentile(known, 0.1)), known.min()
    sample = np.where(np.isfinite(sample) & (sample > PADDING_BELOW), sample, floor)
    bulk = ndimage.grey_opening(ndimage.median_filter(sample, (3, 3, 1)), (BULK_SAMPLES, BULK_SAMPLES, 1))
    bright = bulk[bulk > low + 200]
    if bright.size < 0.002 * known.size:  # no air in view, or nothing bulky
        bright = known[known > low + 300] if low < -800 else known
    if bright.size == 0:
        raise Refusal("The scan is blank: it shows only air. Check that it is the right file.")
    tissue = float(np.percentile(bright, 75))
    if low < -600 and tissue > 350:  # air at 0 inside padding at −1000 has nothing between the two
        low = float(np.percentile(known[known > floor], 0.1))
    return low, tissue


def _sample(scan: Scan) -> np.ndarray:
    if scan.is_slice:  # whatever its plane, it goes last
        order = np.argsort(np.equal(scan.values.shape, 1), kind="stable")
        scan = Scan(scan.values.transpose(order), scan.affine[:, [*order, 3]])
    steps = np.maximum(np.rint(SAMPLE_MM / scan.spacing_mm), 1).astype(int)
    steps[2] = min(steps[2], max(1, scan.values.shape[2] // 8))
    rows, columns = (
        np.linspace(0, n - 1, max(2, n // step)).round().astype(int)
        for n, step in zip(scan.values.shape[:2], steps[:2], strict=True)
    )
    return scan.values[:, :, :: steps[2]][rows][:, columns]


def _corner_fill(sample: np.ndarray) -> float | None:
    """The value that at least three corners of every slice have, if there is one."""
    corners = sample[[0, 0, -1, -1], [0, -1, 0, -1]]
    value = float(np.median(corners))
    return value if (corners == value).sum(axis=0).min() >= 3 else None


def _looks_like_mr(sample: np.ndarray) -> bool:
    """X-ray attenuation varies by a few percent within soft tissue, and MR signal by tens of percent."""
    middle, upper = _unevenness(sample)
    return middle > 0.055 and upper > 0.15


def _unevenness(sample: np.ndarray) -> tuple[float, float]:
    """The median and upper quartile of how far tissue is from the tissue around it, relatively."""
    bright = sample[sample > sample.mean()]
    if bright.size == 0:
        return 0.0, 0.0
    top = np.percentile(bright, 75)
    around = ndimage.median_filter(sample, (9, 9, 1))
    inside = (ndimage.minimum_filter(sample, (3, 3, 1)) > 0.15 * top) & (around > 0.4 * top)
    if not inside.any():
        return 0.0, 0.0
    middle, upper = np.percentile(np.abs(sample[inside] / around[inside] - 1), (50, 75))
    return float(middle), float(upper)
