"""The simulator's shading as a sum of a few patterns in the image, which costs a millisecond for a slice."""

import functools
import json
from collections.abc import Iterable
from importlib import resources
from typing import Any

import numpy as np
from scipy import ndimage

from synthct.simulation.acquisition import HEAD_WIDTH_MM

RIM_MM, HAZE_MM, NARROW_MM = 12.0, 15.0, 280.0
RIDGE = 1e-4  # some patterns are nearly alike in a small body
FITTED = "imitation.json"  # written by benchmarks/fit_imitation.py


def patterns(density: np.ndarray, body: np.ndarray, spacing_mm: float) -> np.ndarray:
    """``(pixels of the body, 11)``: the CT, its loss of contrast, cupping, two slopes, and five waves along the rim."""
    depth = ndimage.distance_transform_edt(body, spacing_mm)[body]
    points = np.argwhere(body) * spacing_mm
    x, y = (points - points.mean(axis=0)).T / 100
    angle, rim = np.arctan2(y, x), np.exp(-depth / RIM_MM)
    haze = (ndimage.gaussian_filter(density, HAZE_MM / spacing_mm) - density)[body]
    waves = [rim * wave(turns * angle) for turns in (1, 2) for wave in (np.cos, np.sin)]
    return np.stack([density[body], haze, np.ones_like(x), depth / 100, x, y, rim, *waves], axis=1)


def fit(slices: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], spacing_mm: float) -> dict[str, Any]:
    """How the patterns' weights are spread over slices, each given as the CBCT's densities, the CT's, and the body."""
    weights, before, after = [], [], []
    for cbct, ct, body in slices:
        terms, error = patterns(ct, body, spacing_mm), (cbct - ct)[body]
        gram = terms.T @ terms / len(error) + RIDGE * np.eye(terms.shape[1])
        weights.append(np.linalg.solve(gram, terms.T @ error / len(error)))
        before.append(np.abs(error).mean())
        after.append(np.abs(error - terms @ weights[-1]).mean())
    spread = {"mean": np.mean(weights, axis=0), "factor": np.linalg.cholesky(np.cov(weights, rowvar=False))}
    errors = {"error_hu": round(1000 * float(np.mean(before))), "unexplained_hu": round(1000 * float(np.mean(after)))}
    return errors | {name: values.round(3).tolist() for name, values in spread.items()}


def imitate(density: np.ndarray, body: np.ndarray, spacing_mm: float, random: np.random.RandomState) -> np.ndarray:
    """A slice of a CT, with shading that is drawn as it was fitted, and with noise."""
    mean, factor = _fitted()
    result = np.zeros_like(density)
    shading = patterns(density, body, spacing_mm) @ (mean + factor @ random.normal(size=len(mean)).clip(-2, 2))
    noise = random.normal(0, random.uniform(0, 0.05) / spacing_mm, len(shading))
    result[body] = (density[body] + shading + noise).clip(0)
    return result


def narrow_view(
    density: np.ndarray, body: np.ndarray, spacing_mm: float, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """A trunk as a full fan cuts it, with a rim that is bright on one side and dark on another; and what is in view.

    A real scanner's rim can be harsher than the simulator's, so these ranges are not fitted to that.
    """
    low, high = (np.array([end(np.flatnonzero(body.any(axis))) for axis in (1, 0)]) * spacing_mm for end in (min, max))
    if (width := (high - low).max()) < HEAD_WIDTH_MM:
        return density, body
    # A view that is narrow already keeps its rim.
    radius, play = (width / 2 + spacing_mm, 0) if width < NARROW_MM else (random.uniform(120, 135), 25)
    centre = (low + high) / 2 + random.uniform(-play, play, 2)
    x, y = np.indices(body.shape, np.float32) * spacing_mm - centre[:, None, None].astype(np.float32)
    depth, angle = radius - np.hypot(x, y), np.arctan2(y, x)
    mean, once, twice = random.normal(0, (0.6, 1.5, 1))
    around = np.tanh(
        mean + once * np.cos(angle - random.uniform(0, 7)) + twice * np.cos(2 * angle - random.uniform(0, 7))
    )
    rim = sum(random.uniform(0, 0.8) * np.exp(-depth.clip(0) / random.uniform(*mm)) for mm in ((4, 15), (15, 60)))
    change, seen = around * rim, body & (depth > 0)
    shaded = density * np.exp(1.5 * change.clip(max=0)) + np.median(density[body]) * change.clip(0)
    return (shaded * seen).astype(np.float32), seen


@functools.cache
def _fitted() -> tuple[np.ndarray, np.ndarray]:
    fitted = json.loads(resources.files("synthct.simulation").joinpath(FITTED).read_bytes())
    return np.array(fitted["mean"]), np.array(fitted["factor"])
