"""Where the patient is, in a scan whose brightness may vary severalfold across the body.

The functions here take HU with axial slices along the last axis, and use no fixed threshold for
tissue: a voxel is compared with the level of the tissue around it.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage, optimize, spatial

from synthct.errors import Refusal
from synthct.geometry import Scan, resize_slices, size_at_spacing
from synthct.slabs import by_slabs

LEVEL_GRID_MM = 3.0
LEVEL_SIGMA_MM = 7.0
LEVEL_ROUNDS = 8
DARKEST_LEVEL = 120.0  # above air, so that noise in air is never followed as tissue
FIRM_SHARE = 0.5  # of the local tissue level
SKIN_SHARE = 0.28  # the skin may fade to this
FADE_MM = 8.0  # over this distance
FIRM = 2  # the grade of a voxel that is above both shares
THINNEST_PART_MM = 5.0  # couch shells, head masks and wires are thinner
THINNEST_CORE_MM = 18.0  # and couch boards are thinner than this
SMALLEST_PART_SHARE = 0.02  # of the largest part's volume; an arm is more
RIM_MM = 4.0
IN_PLANE = ndimage.generate_binary_structure(2, 1)[..., None] & np.array([False, True, False])


def unknown_as_air(hu: np.ndarray) -> np.ndarray:
    """The array itself, if all of it is finite."""
    return hu if np.isfinite(hu).all() else by_slabs(lambda slab: np.where(np.isfinite(slab), slab, -1000), hu)


def relative_density(scan: Scan, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """Each voxel's height above air, as a share of the soft tissue's height nearby: 0 in air, about 1 in tissue.

    The tissue level starts from the clearly bright voxels and follows a gradual darkening outwards,
    but does not cross a sharp edge such as the skin.

    Args:
        then: Applied to each few slices of the result, of which a caller may need less than the whole.
    """

    def height(hu: np.ndarray) -> np.ndarray:
        return (unknown_as_air(hu) + 1000).clip(0)

    size = size_at_spacing(scan.values.shape, scan.spacing_mm, LEVEL_GRID_MM)
    coarse = by_slabs(lambda hu: resize_slices(height(hu), size), scan.values)
    if not (coarse > 300).any():
        raise Refusal("The scan shows no body: nothing in it is denser than lung. Check that it is the right file.")
    typical = float(np.median(coarse[coarse > 300]))

    # Scatter lifts air above −1000 HU, but only inside the field of view.
    seen = _enclosing_disc((coarse > coarse.min() + 1).any(axis=2), np.full(2, LEVEL_GRID_MM))
    air = coarse[seen[..., None] & ~fill_holes(coarse > typical / 2)]
    haze = float(np.median(air)) if air.size else 0.0

    def relative(hu: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        level = _tissue_level(coarse - haze, typical - haze)
        return then((height(hu) - haze) / resize_slices(level, hu.shape[:2]))

    return by_slabs(relative, scan.values, coarse)


def _tissue_level(coarse: np.ndarray, typical: float) -> np.ndarray:
    coarse = coarse.clip(0, 1.2 * typical)  # bone counts as tissue
    sigma = (LEVEL_SIGMA_MM / LEVEL_GRID_MM, LEVEL_SIGMA_MM / LEVEL_GRID_MM, 0)
    level = np.full_like(coarse, typical)
    prior = 0.01  # far from any tissue, the level returns to the typical one
    for _ in range(LEVEL_ROUNDS):
        tissue = (coarse > 0.55 * level).astype(np.float32)
        level = ndimage.gaussian_filter(coarse * tissue, sigma) + prior * typical
        level = np.maximum(level / (ndimage.gaussian_filter(tissue, sigma) + prior), DARKEST_LEVEL)
    return level


def outline_body(scan: Scan) -> np.ndarray:
    """The body with the gas and lung inside it, without couch or immobilisation, as a boolean array."""
    spacing = scan.spacing_mm[:2]

    def graded(density: np.ndarray) -> np.ndarray:
        density = ndimage.gaussian_filter(density, (*(0.6 / spacing), 0))
        return (density > SKIN_SHARE).astype(np.uint8) + (density > FIRM_SHARE)

    def with_skin(body: np.ndarray, grades: np.ndarray) -> np.ndarray:
        tissue = grades == FIRM
        body = body | (tissue & widened(body, THINNEST_PART_MM / 2, spacing))
        # Shading fades the skin. A couch is told from that by being thin, or by getting denser again.
        fading = ~tissue & _opened(grades > 0, THINNEST_PART_MM, spacing)
        return fill_holes(ndimage.binary_dilation(body, IN_PLANE, max(1, round(FADE_MM / spacing.min())), fading))

    grades = relative_density(scan, graded)
    # Thin shells go first, so that their hollows are not filled; then boards and rails, which are not bulky.
    body = by_slabs(lambda slab: fill_holes(_opened(slab == FIRM, THINNEST_PART_MM, spacing)), grades)
    core = large_parts(by_slabs(lambda slab: _opened(slab, THINNEST_CORE_MM, spacing), body))
    if not core.any():
        raise Refusal(
            f"The scan shows no body: nothing in it is {THINNEST_CORE_MM:g} mm thick. Check that it is the right file."
        )
    # That also shaved the nose, the ears and the skin's corners.
    body &= by_slabs(lambda slab: widened(slab, 12.0, spacing), core)
    del core
    body = by_slabs(with_skin, large_parts(body), grades)
    return body | _cavities_cut_open(body, spacing)


def widened(mask: np.ndarray, margin_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    """A mask grown by a margin within each slice."""
    return ndimage.maximum_filter(mask, (*(2 * np.rint(margin_mm / spacing_mm[:2]).astype(int) + 1), 1))


def _opened(mask: np.ndarray, thickness_mm: float, spacing_mm: np.ndarray) -> np.ndarray:
    return widened(~widened(~mask, thickness_mm / 2, spacing_mm), thickness_mm / 2, spacing_mm)


def large_parts(mask: np.ndarray) -> np.ndarray:
    labels, count = ndimage.label(mask)
    volumes = np.zeros(count + 1, int)
    for plane in labels:  # counting makes a copy of twice the size
        volumes += np.bincount(plane.ravel(), minlength=count + 1)
    volumes[0] = 0
    return (volumes > SMALLEST_PART_SHARE * volumes.max())[labels]


def fill_holes(mask: np.ndarray, axis: int = 2) -> np.ndarray:
    """A mask with whatever it encloses within each slice across ``axis``."""
    labels, count = ndimage.label(~mask, np.moveaxis(IN_PLANE, 2, axis))
    enclosed = np.ones(count + 1, dtype=bool)
    for other in {0, 1, 2} - {axis}:
        enclosed[labels.take([0, -1], other)] = False
    return mask | enclosed[labels]


def _cavities_cut_open(body: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Lung and bowel that the edge of the field of view opens to the outside.

    Air around the patient borders that edge for at least as long as it borders the skin, whereas a
    cavity is mostly surrounded by tissue.
    """
    view = _enclosing_disc(body.max(axis=2), spacing_mm, RIM_MM)
    edge = view & ~ndimage.binary_erosion(view)
    cavities = np.zeros_like(body)
    for k in np.flatnonzero(body.any(axis=(0, 1))):
        labels, count = ndimage.label(view & ~body[..., k])
        along_tissue = np.bincount(labels[ndimage.binary_dilation(body[..., k])], minlength=count + 1)
        along_edge = np.bincount(labels[edge], minlength=count + 1)
        inside = (along_tissue > 1.3 * along_edge) & (along_edge < edge.sum() / 4)
        inside[0] = False
        cavities[..., k] = inside[labels]
    return cavities


def _enclosing_disc(marked: np.ndarray, spacing_mm: np.ndarray, less_mm: float = 0.0) -> np.ndarray:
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


def count_gaps_in_body(unknown: np.ndarray, body: np.ndarray, spacing_mm: np.ndarray) -> int:
    """How many of the ``unknown`` voxels lie in the body, whose outline was drawn with those voxels as air."""
    labels, _ = ndimage.label(unknown, IN_PLANE)
    inside = unknown & body & ~np.isin(labels, labels[unknown & ~body])
    # An unknown region that reaches the skin has pushed the outline in; the slices around it still show the body.
    deep = ~widened(~body, 10.0, spacing_mm)
    reach = max(2, round(20.0 / spacing_mm[2]))
    below = ndimage.maximum_filter1d(deep, reach + 1, axis=2, origin=reach // 2, mode="constant")
    above = ndimage.maximum_filter1d(deep[..., ::-1], reach + 1, axis=2, origin=reach // 2, mode="constant")[..., ::-1]
    inside |= unknown & below & above
    shown, shadow = np.flatnonzero(body.any(axis=(0, 1))), body.any(axis=2)
    for k in np.setdiff1d(np.arange(shown[0], shown[-1]), shown):
        inside[..., k] |= unknown[..., k] & shadow
    return int(inside.sum())


def refuse_gaps(count: int) -> None:
    if count:
        raise Refusal(f"{count} voxels inside the body are non-finite (NaN or infinite). Export it again.")


def check_mask_fits(mask: np.ndarray, body: np.ndarray) -> float:
    """Refuse a mask that is drawn around something else. Returns the share of the body that it leaves out."""
    slices = mask.any(axis=(0, 1))
    left_out = float((body & ~mask)[..., slices].sum() / max(body[..., slices].sum(), 1))
    on_air = float((mask & ~body).sum() / mask.sum())
    if (left_out > 0.25 and on_air > 0.25) or not (mask & body).any():
        raise Refusal(
            f"The mask does not fit the scan: {on_air:.0%} of it lies outside the body, and it leaves out "
            f"{left_out:.0%} of the body. Give the mask that belongs to this scan, or none."
        )
    return float((body & ~mask).sum() / body.sum())
