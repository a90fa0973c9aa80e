"""What a scanner saw, and where its field of view cuts the body. Axial slices lie along the last axis.

A CBCT is filled with one value beyond its field of view, but air within it is often clipped to that same value. So
the view is told from the shape of the data: a body merely touches a circle or a line around it, whereas data that
was cut runs along one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from synthct.body import IN_PLANE, enclosing_circle
from synthct.geometry import Scan

NEAR_PIXELS, FAR_PIXELS = 1.2, 2.6
HUGGING = 0.8  # of the length within FAR_PIXELS of an edge lies within NEAR_PIXELS; for a mere touch, about 0.6
SHORTEST_EDGE_MM = 20.0
SHARP_HU = -600.0
WIDEST_RADIUS_MM = 300.0
RAMP_PIXELS = 2  # values fall off over so many at the edge
SMALLEST_CUT_MM2 = 400.0
ABRUPT_END = 0.25  # of the body's largest cross-section

Circle = tuple[np.ndarray, float]


def field_of_view(scan: Scan) -> np.ndarray:
    """The voxels that were measured, as a boolean array."""
    values, spacing = np.nan_to_num(scan.values, nan=-1000, posinf=-1000, neginf=-1000), scan.spacing_mm[:2]
    is_blank = values.min(axis=(0, 1)) == values.max(axis=(0, 1))
    seen = np.broadcast_to(~is_blank, values.shape).copy(order="F")
    fill = min(float(np.median(values[[0, 0, -1, -1], [0, -1, 0, -1]])), -900)
    pixels = {int(k): _outline(np.abs(values[..., k] - fill) > 0.5) for k in np.flatnonzero(~is_blank)}
    if not (outlines := {k: indices * spacing for k, indices in pixels.items() if len(indices) > 8}):
        return seen
    # Skin fades into air, and a cut does not.
    sharp = np.concatenate([points[values[(*pixels[k].T, k)] > SHARP_HU] for k, points in outlines.items()])
    centres = [(np.array(values.shape[:2]) - 1) * spacing / 2, *_centre_of_arc(sharp, float(spacing.max()))]

    pixel, (x, y) = float(spacing.max()), np.ogrid[: values.shape[0], : values.shape[1]]
    x, y = x * spacing[0], y * spacing[1]
    for k, (centre, radius) in _circles(outlines, centres, pixel).items():
        seen[..., k] &= (x - centre[0]) ** 2 + (y - centre[1]) ** 2 <= (radius + 0.01) ** 2
    # Straight edges, as of a scan that was cropped and padded. The back is left out, since a couch flattens it.
    points = np.concatenate([np.column_stack([one, np.full(len(one), k)]) for k, one in outlines.items()])
    for axis, sign, place in ((0, -1, x), (0, 1, x), (1, -1, y)):
        reach = sign * points[:, axis]
        along = np.rint(points[:, 1 - axis] / spacing[1 - axis]) + points[:, 2] * max(values.shape)
        if _hugs((reach.max() - reach) / spacing[axis], along, 3 * SHORTEST_EDGE_MM / pixel, near=0.5):
            seen &= (sign * place <= reach.max() + 0.01)[..., None]
    return seen


def _outline(marked: np.ndarray) -> np.ndarray:
    """The first and last marked pixel of each row and of each column."""
    ends = []
    for axis in range(2):
        lines = np.flatnonzero(marked.any(axis=axis))
        for index in (marked.argmax(axis), marked.shape[axis] - 1 - np.flip(marked, axis).argmax(axis)):
            ends.append(np.column_stack([index[lines], lines])[:, :: 1 - 2 * axis])
    return np.concatenate(ends)


def _hugs(depth: np.ndarray, along: np.ndarray, shortest: float, near: float = NEAR_PIXELS) -> bool:
    """Whether points run along an edge. ``depth`` is how far each lies within it, and ``along`` where, in pixels."""
    close, loose = (len(np.unique(along[depth < limit])) for limit in (near, FAR_PIXELS))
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
