"""Two doses on one grid, each in percent of what the true CT gives the target."""

from typing import Any

import numpy as np
from scipy import ndimage

CRITERIA = (3, 2, 1)  # percent, and as many millimetres
LOWEST_PERCENT, HIGH_PERCENT, DISTAL_SHARE = 10, 90, 0.8
POINTS = {"D98": 2, "D95": 5, "D50": 50, "D2": 98}  # each with its percentile
STEP_MM, MOST_RAYS = 0.25, 400


def gamma_map(
    reference: np.ndarray, dose: np.ndarray, spacing_mm: np.ndarray, criterion: int, exact: bool
) -> np.ndarray:
    """Global gamma up to 2, and NaN where the reference is low. Unless ``exact``, it only tells what passes."""
    import pymedphys

    axes = tuple(np.arange(n) * step for n, step in zip(dose.shape, spacing_mm, strict=True))
    counted = reference >= LOWEST_PERCENT
    # Most voxels pass where they are. Only the others need the search.
    gamma = np.where(counted, np.abs(dose - reference) / criterion, np.nan)
    if (searched := gamma > (0.5 if exact else 1)).any():
        gamma[searched] = pymedphys.gamma(
            *(axes, np.where(searched, reference, 0), axes, dose, criterion, criterion),
            lower_percent_dose_cutoff=LOWEST_PERCENT - 1e-3,
            global_normalisation=100,
            interp_fraction=5,
            max_gamma=2 if exact else 1.1,
            skip_once_passed=not exact,
            interp_algo="scipy",
        )[searched]
    return gamma


def compare_doses(
    reference: np.ndarray, dose: np.ndarray, target: np.ndarray, spacing_mm: np.ndarray, with_map: bool = False
) -> tuple[dict[str, float], np.ndarray]:
    """The figures, and the gamma at 2%/2 mm."""
    counted, high = reference >= LOWEST_PERCENT, (reference >= HIGH_PERCENT) | target
    maps = {n: gamma_map(reference, dose, spacing_mm, n, with_map and n == 2) for n in CRITERIA}
    figures = {f"gamma_{n}_percent": float(100 * (gamma[counted] <= 1).mean()) for n, gamma in maps.items()}
    figures["target_dose_percent"] = float((dose - reference)[target].mean())
    figures["high_dose_error_percent"] = float(np.abs(dose - reference)[high].mean())
    return figures, maps[2]


def dvh(dose: np.ndarray, structure: np.ndarray) -> dict[str, Any]:
    """Its points, and the volume that gets at least 0, 1, … 120%."""
    values = np.sort(dose[structure])
    volumes = 100 * (1 - np.searchsorted(values, np.arange(121)) / len(values))
    points = {name: float(np.percentile(values, percentile)) for name, percentile in POINTS.items()}
    return points | {"Dmean": float(values.mean()), "volumes_percent": volumes.round(2).tolist()}


def distal_depths_mm(dose: np.ndarray, target: np.ndarray, direction: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Where one field's dose last falls to 80% of its highest, along rays through the target's middle part.

    The depths count from the plane through the target's centre. NaN stands for a ray without dose.
    """
    points = np.argwhere(target) * spacing_mm
    centre = points.mean(axis=0)
    across = (points - centre) - np.outer((points - centre) @ direction, direction)
    radii = np.linalg.norm(across, axis=1)
    starts = np.unique((across[radii <= 0.7 * radii.max()] / spacing_mm.min()).round(), axis=0) * spacing_mm.min()
    depths = np.arange(-(reach := np.ptp(points @ direction) / 2 + 60), reach, STEP_MM)
    rays = centre + starts[:: 1 + len(starts) // MOST_RAYS, None] + depths[:, None] * direction
    along = ndimage.map_coordinates(dose, np.moveaxis(rays / spacing_mm, -1, 0), order=1)
    last = (along >= DISTAL_SHARE * along.max(axis=1, keepdims=True))[:, ::-1].argmax(axis=1)
    return np.where(along.max(axis=1) > 0, depths[::-1][last], np.nan)
