"""What a scanner saw, and where its field of view cuts the body. Axial slices lie along the last axis.

A CBCT is filled with one value beyond its field of view, but air within it is often clipped to that same value. So
the view is told from the shape of the data: a body merely touches a circle or a plane around it, whereas data that
was cut runs along one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize, spatial

from synthct.anatomy.density import unknown_as_air
from synthct.anatomy.masks import IN_PLANE, enclosing_circle
from synthct.geometry import Scan, bounding_box

NEAR_PIXELS, FAR_PIXELS = 1.2, 2.6
HUGGING = 0.8  # of the length within FAR_PIXELS of an edge lies within NEAR_PIXELS; for a mere touch, about 0.6
SHORTEST_EDGE_MM = 20.0
FLAT = 0.75  # the same for one and three voxels from a plane
MOST_FACES = 60
SHARP_HU = -600.0
WIDEST_RADIUS_MM = 300.0
RAMP_PIXELS = 2  # values fall off over so many at the edge
SMALLEST_CUT_MM2 = 400.0
ABRUPT_END = 0.25  # of the body's largest cross-section

Circle = tuple[np.ndarray, float]


def field_of_view(scan: Scan, flat_back: bool = False) -> np.ndarray:
    """The voxels that were measured, as a boolean array.

    Args:
        flat_back: Take a flat back for an edge too. It may be the couch's doing, and so is no sign of truncation.
    """
    values, spacing = unknown_as_air(scan.values), scan.spacing_mm
    is_blank = values.min(axis=(0, 1)) == values.max(axis=(0, 1))
    seen = np.broadcast_to(~is_blank, values.shape).copy(order="F")
    fill = min(float(np.median(values[[0, 0, -1, -1], [0, -1, 0, -1]])), -900)
    data = values > fill + 0.5
    data |= values < fill - 0.5
    data &= ~is_blank
    pixels = {int(k): _outline(data[..., k].copy()) for k in np.flatnonzero(~is_blank)}
    if not (outlines := {k: indices * spacing[:2] for k, indices in pixels.items() if len(indices) > 8}):
        return seen

    # Skin fades into air, and a cut does not.
    sharp = np.concatenate([points[values[(*pixels[k].T, k)] > SHARP_HU] for k, points in outlines.items()])
    pixel = float(spacing[:2].max())
    centres = [(np.array(values.shape[:2]) - 1) * spacing[:2] / 2, *_centre_of_arc(sharp, pixel)]
    x, y, z = np.ix_(*(np.arange(n) * step for n, step in zip(values.shape, spacing, strict=True)))
    for k, (centre, radius) in _circles(outlines, centres, pixel).items():
        seen[..., k] &= (x[..., 0] - centre[0]) ** 2 + (y[..., 0] - centre[1]) ** 2 <= (radius + 0.01) ** 2
    for a, b, c, offset in _flat_faces(data, spacing):
        if flat_back or b < 0.9:
            seen &= a * x + b * y <= 0.01 - offset - c * z
    return seen


def _outline(marked: np.ndarray) -> np.ndarray:
    """The indices of the first and last marked element of each line along each axis."""
    ends = []
    for axis in range(marked.ndim):
        lines = marked.any(axis=axis)
        for index in (marked.argmax(axis), marked.shape[axis] - 1 - np.flip(marked, axis).argmax(axis)):
            ends.append(np.insert(np.argwhere(lines), axis, index[lines], axis=1))
    return np.concatenate(ends)


def _flat_faces(data: np.ndarray, spacing: np.ndarray) -> Iterator[np.ndarray]:
    """The planes that the data ends at, as that of a scan does which was cropped, then padded or resampled."""
    box = bounding_box(data)
    ends = _outline(data[box].copy()) + [part.start for part in box]
    indices = np.column_stack(np.unravel_index(np.unique(np.ravel_multi_index(ends.T, data.shape)), data.shape))
    # Where the data ends with the grid or with whole slices, there is nothing to find.
    first, last = (0, 0, indices[:, 2].min()), (*np.subtract(data.shape[:2], 1), indices[:, 2].max())
    points = indices[((indices > first) & (indices < last)).all(axis=1)] * spacing
    if len(points) < 100 or np.linalg.matrix_rank(indices - indices[0]) < 3:
        return
    hull = spatial.ConvexHull(indices * spacing)
    corners = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    for plane in hull.equations[np.argsort(-areas)[:MOST_FACES]]:
        thickness = np.abs(plane[:3] * spacing).max()
        depth = -(points @ plane[:3] + plane[3]) / thickness
        close, loose = (depth < 0.99).sum(), (depth < 3.01).sum()
        if close * spacing.prod() / thickness > SMALLEST_CUT_MM2 and close > FLAT * loose:
            yield plane


def _hugs(depth: np.ndarray, along: np.ndarray, shortest: float) -> bool:
    """Whether points run along an edge. ``depth`` is how far each lies within it, and ``along`` where, in pixels."""
    close, loose = (len(np.unique(along[depth < limit])) for limit in (NEAR_PIXELS, FAR_PIXELS))
    return close >= shortest and close > HUGGING * loose


def _centre_of_arc(points: np.ndarray, pixel: float) -> list[np.ndarray]:
    """The centre of the circle that nearly all the points lie on, if there is one."""
    if len(points := np.unique(points, axis=0)) < 20:
        return []
    x, y, _ = np.linalg.lstsq(np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(axis=1), None)[0]
    start = x, y, np.hypot(*(points - (x, y)).T).mean()
    fit = optimize.least_squares(lambda c: np.hypot(*(points - c[:2]).T) - c[2], start, loss="cauchy", f_scale=pixel)
    return [fit.x[:2]] if fit.x[2] < WIDEST_RADIUS_MM and (np.abs(fit.fun) < pixel).mean() > 0.9 else []


def _circles(outlines: dict[int, np.ndarray], centres: list[np.ndarray], pixel: float) -> dict[int, Circle]:
    """Each slice's round field of view, or nothing if the scan shows none."""
    centres = [*centres, enclosing_circle(np.concatenate(list(outlines.values())))[0]]
    # All slices together tell a cut from a round body better than any one does.
    shared = (_hugged(list(outlines.values()), centre, pixel) for centre in centres)
    if circle := next(filter(None, shared), None):
        full = {k: circle for k, points in outlines.items() if _reach(points, circle[0]) > circle[1] - 2 * pixel}
    else:  # resampling may have tilted the scanner's axis
        own = {k: one for k, at in outlines.items() if (one := _hugged([at], enclosing_circle(at)[0], pixel))}
        usual = np.median([radius for _, radius in own.values()] or [0])
        full = {k: circle for k, circle in own.items() if abs(circle[1] - usual) < pixel}
        if len(full) < 0.6 * len(outlines):
            return {}
    circles = {}
    for k, points in outlines.items():
        centre, radius = full[min(full, key=lambda other: abs(other - k))]
        # The cone narrows the view at both ends, around the same axis.
        narrowed = None if min(full) <= k <= max(full) else _hugged([points], centre, pixel)
        circles[k] = narrowed or (centre, max(radius, _reach(points, centre)))
    return circles


def _hugged(outlines: list[np.ndarray], centre: np.ndarray, pixel: float) -> Circle | None:
    """The smallest circle about a centre that holds some slices' outlines, if they run along it."""
    offsets = np.concatenate(outlines) - centre
    distance, angle = np.hypot(*offsets.T), np.arctan2(*offsets.T)
    radius, step = float(distance.max()), 2 * pixel
    along = np.rint(angle * radius / step) + 1e6 * np.repeat(range(len(outlines)), list(map(len, outlines)))
    shortest = min(3, len(outlines)) * SHORTEST_EDGE_MM / step
    return (centre, radius) if _hugs((radius - distance) / pixel, along, shortest) else None


def _reach(points: np.ndarray, centre: np.ndarray) -> float:
    return float(np.hypot(*(points - centre).T).max())


@dataclass(frozen=True)
class Cut:
    """Where the body meets what is unknown: ``across`` marks it within slices, and ``ends`` lists whole slices."""

    across: np.ndarray
    ends: list[int]

    def describe(self, body: np.ndarray) -> str:
        """In words. Empty if the body is whole."""
        cut, shown = (int(mask.any(axis=(0, 1)).sum()) for mask in (self.across, body))
        parts = [f"is cut off at the side in {cut} of {shown} slices"] * bool(cut)
        parts += ["goes on into slices that were not seen"] * bool(self.ends)
        return f"the body {', and '.join(parts)}" if parts else ""


def find_cut(body: np.ndarray, known: np.ndarray, spacing_mm: np.ndarray, is_boxed: bool = True) -> Cut:
    """Every scan ends somewhere along the patient, so a body that runs on to the first or last slice is not cut.

    Args:
        is_boxed: Nothing is known beyond the grid's sides.
    """
    shown = np.flatnonzero(body.any(axis=(0, 1)))
    across = np.zeros_like(body)
    for k in shown:
        unknown = ndimage.binary_dilation(~known[..., k], IN_PLANE[..., 1], RAMP_PIXELS + 1)
        unknown[[0, -1]] |= is_boxed
        unknown[:, [0, -1]] |= is_boxed
        across[..., k] = body[..., k] & unknown
    if across.sum() * spacing_mm[1:].prod() < SMALLEST_CUT_MM2:
        across[:] = False

    area = body.sum(axis=(0, 1))
    ends = [
        int(k)
        for k in shown
        for beyond in (k - 1, k + 1)
        if 0 <= beyond < len(area) and not area[beyond]
        if area[max(0, k - 2) : k + 3].max() > ABRUPT_END * area.max()
        if not known[..., beyond][body[..., k]].any()
    ]
    return Cut(across, ends)
