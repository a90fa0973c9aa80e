"""The inserts of a Catphan's sensitometry module, in a CBCT and in its synthetic CT."""

import numpy as np
from scipy import ndimage

from synthct.geometry import Scan

RING_MM, INSERT_MM = 58.5, 6.1  # radii
INSERTS = ("air", "PMP", "LDPE", "polystyrene", "acrylic", "Delrin", "Teflon")
AROUND = np.linspace(0, 2 * np.pi, 72, endpoint=False)


def centre_of(values: np.ndarray) -> np.ndarray:
    """The phantom's middle in a slice, in pixels."""
    labels, _ = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(values > -400), iterations=8))
    return np.argwhere(labels == 1 + np.bincount(labels.ravel())[1:].argmax()).mean(axis=0)


def circle(values: np.ndarray, centre: np.ndarray, radius: float, angles: np.ndarray = AROUND) -> np.ndarray:
    return ndimage.map_coordinates(
        values, centre[:, None] + radius * np.array([np.cos(angles), np.sin(angles)]), order=1
    )


def find_inserts(cbct: Scan) -> tuple[int, dict[str, np.ndarray]]:
    """The module's middle slice, and each insert's pixel. They lie at multiples of 30° on a ring."""
    pixel, values = cbct.spacing_mm[0], cbct.values
    centre, angles = centre_of(values[..., values.shape[2] // 2]), np.radians(np.arange(0, 360, 30))
    rings = np.array([circle(plane, centre, RING_MM / pixel, angles) for plane in np.moveaxis(values, 2, 0)])
    index = int(np.median(np.flatnonzero((rings.min(axis=1) < -900) & (rings.max(axis=1) > 800))))
    places = centre + RING_MM / pixel * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    found = np.array([mean_near(values[..., index], place, pixel) for place in places])
    # Four of the twelve places hold no insert, and air comes twice.
    inserts = np.argsort(np.abs(found - np.median(found[(found > 40) & (found < 200)])))[4:]
    return index, dict(zip(INSERTS, places[inserts[np.argsort(found[inserts])][1:]], strict=True))


def mean_near(values: np.ndarray, place: np.ndarray, pixel_mm: float) -> float:
    distance = np.linalg.norm(np.moveaxis(np.indices(values.shape), 0, -1) - place, axis=-1)
    return float(values[distance * pixel_mm <= 3].mean())


def edge(values: np.ndarray, place: np.ndarray, pixel_mm: float) -> tuple[float, float]:
    """An insert's radius at half of its contrast, and the distance from a fifth to four fifths, in millimetres."""
    radii = np.arange(2, 2 * INSERT_MM, 0.1)
    profile = np.array([circle(values, place, radius / pixel_mm).mean() for radius in radii])
    fallen = np.maximum.accumulate((profile - profile[0]) / (profile[-1] - profile[0]))
    first, half, last = np.interp((0.2, 0.5, 0.8), fallen, radii)
    return float(half), float(last - first)


def measure(cbct: Scan, values: np.ndarray) -> dict[str, tuple[float, ...]]:
    """Each insert's HU, radius and width of edge, in ``values`` on the grid of the axially ordered ``cbct``."""
    index, places = find_inserts(cbct)
    plane, pixel = values[..., index], cbct.spacing_mm[0]
    return {name: (mean_near(plane, place, pixel), *edge(plane, place, pixel)) for name, place in places.items()}
