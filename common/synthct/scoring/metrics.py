"""Image metrics as the SynthRAD challenges compute them: per volume, in float64, inside a mask."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from synthct.errors import Refusal
from synthct.scoring.profiles import Profile

WINDOW = 7
LEVEL_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
SHORTEST_SIDE = 97  # still one window long at the last level


def score(sct: np.ndarray, ct: np.ndarray, mask: np.ndarray, profile: Profile) -> dict[str, float]:
    """All of a profile's metrics for two volumes in HU, where the mask is above 0."""
    mask = mask > 0
    if not mask.any():
        raise Refusal("The mask is empty. Give one that marks the body.")
    return {name: METRICS[name](sct, ct, mask, profile) for name in profile.metrics}


def mae(sct: np.ndarray, ct: np.ndarray, mask: np.ndarray, profile: Profile) -> float:
    """Mean absolute error in HU. It is not clipped, so it is the same in every profile."""
    return float(np.abs(ct[mask].astype(np.float64) - sct[mask]).mean())


def psnr(sct: np.ndarray, ct: np.ndarray, mask: np.ndarray, profile: Profile) -> float:
    """Peak signal-to-noise ratio in dB. Identical volumes give infinity."""
    first, second = (np.clip(volume[mask].astype(np.float64), *profile.window_hu) for volume in (ct, sct))
    mse = np.mean((first - second) ** 2)
    return math.inf if mse == 0 else float(10 * np.log10(profile.peak**2 / mse))


def ssim(sct: np.ndarray, ct: np.ndarray, mask: np.ndarray, profile: Profile) -> float:
    """Structural similarity in a 7³ window, or 7² in a slice. NaN if no voxel of the mask is 3 from every face."""
    sct, ct, mask = sct.squeeze(), ct.squeeze(), mask.squeeze()
    if not _inner(mask).any():
        return math.nan
    local = _Local.of(_prepared(ct, mask, profile), _prepared(sct, mask, profile), mask)
    c2 = (0.03 * profile.peak) ** 2
    return float(np.mean(local.luminance(profile) * (2 * local.covariance + c2) / (local.v1 + local.v2 + c2)))


def ms_ssim(sct: np.ndarray, ct: np.ndarray, mask: np.ndarray, profile: Profile) -> float:
    """SynthRAD2025's own multi-scale SSIM, which depends on the voxel order. NaN if a level loses the mask."""
    padding = [(missing // 2, missing - missing // 2) for missing in (max(0, SHORTEST_SIDE - n) for n in ct.shape)]
    first, second = (np.pad(_prepared(volume, mask, profile), padding, "edge") for volume in (ct, sct))
    mask = np.pad(mask, padding, "edge")
    c2, result = (0.03 * profile.peak) ** 2, 1.0
    for weight in LEVEL_WEIGHTS:
        if not _inner(mask).any():
            return math.nan
        local = _Local.of(first, second, mask)
        deviations = np.sqrt(local.v1.clip(0)) * np.sqrt(local.v2.clip(0))
        contrast = (2 * deviations + c2) / (local.v1 + local.v2 + c2)
        structure = (local.covariance + c2 / 2) / (deviations + c2 / 2)
        level = (local.luminance(profile).clip(0) * contrast.clip(0) * structure.clip(0)) ** weight
        result *= float(level.mean().clip(0, 1))
        first, second = (ndimage.uniform_filter(v, 2, mode="constant")[::2, ::2, ::2] for v in (first, second))
        mask = mask[::2, ::2, ::2]
    return result


METRICS = {"mae": mae, "psnr": psnr, "ssim": ssim, "ms_ssim": ms_ssim}


def _inner(values: np.ndarray) -> np.ndarray:
    """The voxels whose whole window lies in the volume."""
    return values[(slice(WINDOW // 2, -(WINDOW // 2)),) * values.ndim]


def _prepared(volume: np.ndarray, mask: np.ndarray, profile: Profile) -> np.ndarray:
    low, high = profile.window_hu
    return np.where(mask, np.clip(volume.astype(np.float64), low, high), low) - low


@dataclass(frozen=True)
class _Local:
    """Means, sample variances and covariance in the window around each inner voxel of a mask."""

    m1: np.ndarray
    m2: np.ndarray
    v1: np.ndarray
    v2: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> "_Local":
        def mean(values: np.ndarray) -> np.ndarray:
            return _inner(ndimage.uniform_filter(values, WINDOW))[_inner(mask)]

        m1, m2, sample = mean(first), mean(second), 1 / (1 - WINDOW**-mask.ndim)
        v1, v2 = sample * (mean(first * first) - m1 * m1), sample * (mean(second * second) - m2 * m2)
        return cls(m1, m2, v1, v2, sample * (mean(first * second) - m1 * m2))

    def luminance(self, profile: Profile) -> np.ndarray:
        c1 = (0.01 * profile.peak) ** 2
        return (2 * self.m1 * self.m2 + c1) / (self.m1**2 + self.m2**2 + c1)
