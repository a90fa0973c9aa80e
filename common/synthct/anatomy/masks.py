"""Growing, thinning and filling masks whose axial slices lie along the last axis."""

import numpy as np
from scipy import ndimage, optimize, spatial

SMALLEST_PART_SHARE = 0.02  # of the largest part's volume
TOUCHING = np.ones((3, 3, 3), bool)
IN_PLANE = ndimage.generate_binary_structure(2, 1)[..., None] & np.array([False, True, False])


def widened(mask: np.ndarray, margin_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """A mask grown by a margin within each slice."""
    rows, columns = np.rint(margin_mm / spacing_mm[:2]).astype(int)
    return stretched(stretched(mask, rows, 0), columns, 1)


def stretched(mask: np.ndarray, pixels: int, axis: int) -> np.ndarray:
    """A mask grown both ways along one axis. Shifted copies do that many times faster than a maximum filter."""
    result, done = mask.copy(order="K"), 0
    lines = np.moveaxis(result, axis, 0)
    while done < pixels:
        step = min(done + 1, pixels - done)
        before = lines.copy(order="K")
        np.maximum(lines[step:], before[:-step], out=lines[step:])
        np.maximum(lines[:-step], before[step:], out=lines[:-step])
        done += step
    return result


def opened(mask: np.ndarray, thickness_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """A mask without what is thinner than this within a slice."""
    return widened(~widened(~mask, thickness_mm / 2, spacing_mm), thickness_mm / 2, spacing_mm)


def with_neighbours(mask: np.ndarray) -> np.ndarray:
    """A mask with the pixels that share a side with it."""
    return stretched(mask, 1, 0) | stretched(mask, 1, 1)


def large_parts(mask: np.ndarray) -> np.ndarray:
    labels, count = ndimage.label(mask)
    if count == 1:
        return labels > 0
    volumes = np.zeros(count + 1, int)
    for plane in labels:  # counting makes a copy of twice the size
        volumes += np.bincount(plane.ravel(), minlength=count + 1)
    volumes[0] = 0
    return (volumes > SMALLEST_PART_SHARE * volumes.max())[labels]


def parts_with(mask: np.ndarray, marks: np.ndarray, structure: np.ndarray | None = TOUCHING) -> np.ndarray:
    """The connected parts of a mask that hold a mark."""
    labels, count = ndimage.label(mask, structure)
    is_marked = np.zeros(count + 1, bool)
    is_marked[labels[mask & marks]] = True
    return is_marked[labels]


def fill_holes(mask: np.ndarray, axis: int = 2) -> np.ndarray:
    """A mask with whatever it encloses within each slice across ``axis``."""
    # Labelling is three times as fast where each slice is in one piece in memory.
    slices = np.ascontiguousarray(np.moveaxis(mask, axis, 0))
    labels, count = ndimage.label(~slices, np.moveaxis(IN_PLANE, 2, 0))
    enclosed = np.ones(count + 1, dtype=bool)
    enclosed[labels[:, [0, -1]]] = enclosed[labels[..., [0, -1]]] = False
    return mask | np.moveaxis(enclosed[labels], 0, axis)


def enclosing_disc(marked: np.ndarray, spacing_mm: np.ndarray, less_mm: float = 0.0) -> np.ndarray:
    """The smallest disc around the marked pixels of a slice, with its radius cut by ``less_mm``."""
    points = np.argwhere(marked & ~ndimage.binary_erosion(marked))
    if len(points) < 4:
        return np.ones_like(marked)
    centre, radius = enclosing_circle(points * spacing_mm)
    pixels = np.moveaxis(np.indices(marked.shape), 0, -1) * spacing_mm
    return np.linalg.norm(pixels - centre, axis=-1) <= radius - less_mm + 1e-5


def enclosing_circle(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and radius of the smallest circle around four or more points."""
    corner = points.min(axis=0)  # measured from here, the fit does not depend on how the grid is padded
    points = (points - corner).round(6)
    points = points[spatial.ConvexHull(points, qhull_options="QJ").vertices]
    fit = optimize.minimize(
        lambda centre: np.linalg.norm(points - centre, axis=1).max(), points.max(axis=0) / 2, method="Nelder-Mead"
    )
    return fit.x + corner, float(fit.fun)
