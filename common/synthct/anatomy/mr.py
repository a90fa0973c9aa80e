"""Where the patient is in an MR, and how bright. An MR has no absolute scale, so nothing here depends on one."""

import numpy as np
from scipy import ndimage

from synthct.anatomy.calibration import looks_like_ct
from synthct.anatomy.masks import fill_holes, large_parts
from synthct.errors import Refusal
from synthct.geometry import Scan

SKIN_SHARE = 0.17  # of the tissue's level
NOISE_MARGIN = 2.2  # times the mean of the background, whose noise is not centred on zero
SMOOTHING_MM = 1.0
THINNEST_PART_MM = 5.0  # ghosts and markers are thinner
WIDEST_GAP_MM = 10.0  # nostrils, ear canals, and bone that the field of view cuts open
WIDEST_GAP_IN_SLICE_MM = 30.0
LARGEST_VIEW_WITHOUT_AIR_MM = 150.0
TOP_PERCENTILE = 99.5
LEAST_CORRELATION = 0.2  # between neighbouring voxels


def tissue_level(values: np.ndarray) -> float:
    """The value below which half of all signal lies. Background counts for little, however much there is."""
    signal = np.sort(values[np.isfinite(values) & (values > 0)])
    if signal.size == 0 or signal[-1] == np.nanmin(values):
        raise Refusal("The scan is blank: it holds no signal. Check that it is the right file.")
    total = np.cumsum(np.minimum(signal, signal[int(0.999 * signal.size)]), dtype=np.float64)
    return float(signal[np.searchsorted(total, total[-1] / 2)])


def outline_mr(scan: Scan) -> np.ndarray:
    """The body with the bone and air inside it, as a boolean array. What is no MR is refused."""
    if looks_like_ct(scan):
        raise Refusal("The scan looks like a CT or a CBCT, not an MR. Give an MR, or choose cbct for a CBCT.")
    spacing = scan.spacing_mm
    signal = np.nan_to_num(scan.values / np.float32(tissue_level(scan.values)), nan=0, posinf=0, neginf=0)
    if (signal < -0.1).mean() > 0.02:
        raise Refusal("The scan has negative signal, as a phase image or a z-scored one has. Give the magnitude image.")
    if signal[signal > 0].min() == signal.max():
        raise Refusal("The scan holds two values, as a mask does. Give the MR itself.")
    signal = signal.clip(0, 2)
    if _neighbours_correlation(signal) < LEAST_CORRELATION:
        raise Refusal("The scan shows noise and no anatomy. Check that it is the right file.")
    signal = ndimage.gaussian_filter(signal, SMOOTHING_MM / spacing, mode="nearest")
    background = signal[signal < 2 * SKIN_SHARE]
    noise = float(np.median(background)) if background.size else 0.0
    body = body_around(signal > np.clip(NOISE_MARGIN * noise, SKIN_SHARE, 1.3 * SKIN_SHARE), spacing)
    if body.mean() > 0.95 and (spacing * body.shape).min() > LARGEST_VIEW_WITHOUT_AIR_MM:
        raise Refusal(
            "The MR shows no outline: its background is not dark, as after an offset or in a ratio image. "
            "Set the background to 0."
        )
    return body


def body_around(tissue: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The large parts of a mask of tissue, with all that they enclose."""
    solid = filled(_opened(filled(tissue), THINNEST_PART_MM, spacing))
    if not _opened(solid, 3 * THINNEST_PART_MM, spacing).any():
        raise Refusal("The scan shows no body: nothing in it is 15 mm thick. Check that it is the right file.")
    body = large_parts(solid)
    body |= tissue & _grown(body, THINNEST_PART_MM / 2, spacing)
    if 1 in body.shape:  # no other plane shows that the skull, an eye or a sinus is enclosed
        margins = np.ceil(WIDEST_GAP_IN_SLICE_MM / spacing).astype(int) * np.not_equal(body.shape, 1)
        closed = _closed(np.pad(body, margins[:, None]), WIDEST_GAP_IN_SLICE_MM, spacing)
        return filled(closed[tuple(map(slice, margins, margins + body.shape))])
    # Closing a gap must not add air to the skin's hollows, so only what lies behind the gaps is added.
    closed = _closed(body, WIDEST_GAP_MM, spacing)
    behind = filled(closed) & ~closed
    return filled(body | (_grown(behind, WIDEST_GAP_MM / 2, spacing) & filled(closed)))


def measured(values: np.ndarray, body: np.ndarray) -> np.ndarray:
    """An MR that was resampled or masked is 0 where it saw nothing."""
    return filled(np.nan_to_num(values) != 0) | body


def top_signal(values: np.ndarray, body: np.ndarray) -> float:
    """The signal that a network sees as white."""
    return float(np.percentile(values[body & np.isfinite(values)], TOP_PERCENTILE))


def filled(mask: np.ndarray) -> np.ndarray:
    """A mask with whatever it encloses within a slice, in any of the three planes."""
    return fill_holes(mask, 0) | fill_holes(mask, 1) | fill_holes(mask, 2)


def _neighbours_correlation(values: np.ndarray) -> float:
    centred = (values - values.mean()).squeeze()
    return float((centred[1:] * centred[:-1]).mean() / centred.var())


def _grown(mask: np.ndarray, margin_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * np.rint(margin_mm / spacing_mm.round(3)).astype(int) + 1, mode="nearest")


def _opened(mask: np.ndarray, thickness_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    return _grown(~_grown(~mask, thickness_mm / 2, spacing_mm), thickness_mm / 2, spacing_mm)


def _closed(mask: np.ndarray, gap_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    return ~_opened(~mask, gap_mm, spacing_mm)
