"""Where the patient is, in a scan in HU with axial slices along the last axis, however it is shaded."""

import functools

import numpy as np
from scipy import ndimage

from synthct.anatomy.beside import FAINT, Kind, Surroundings
from synthct.anatomy.couch_top import under_the_body
from synthct.anatomy.density import (
    DARKEST_LEVEL,
    FIRM_SHARE,
    SKIN_SHARE,
    Brightness,
)
from synthct.anatomy.masks import (
    IN_PLANE,
    enclosing_disc,
    fill_holes,
    large_parts,
    opened,
    parts_with,
    widened,
    with_neighbours,
)
from synthct.errors import Refusal
from synthct.geometry import Scan, bounding_box, cropped, resize_slices
from synthct.slabs import by_slabs

SMOOTHING_MM = 0.6
FADE_MM = 8.0  # the skin may fade over this distance
FIRM = 2  # the grade of a voxel that is above both SKIN_SHARE and FIRM_SHARE
THINNEST_PART_MM = 5.0  # couch shells, head masks and wires are thinner
THINNEST_CORE_MM = 18.0  # and most couch boards are thinner than this
THICKEST_BOARD_MM = 60.0
RIM_MM = 4.0


def outline_body(scan: Scan) -> np.ndarray:
    """The body with the gas and lung inside it, and with limbs, ears and bolus, as a boolean array.

    The couch and thin masks are left out. The air between bolus and skin may be in or out.
    """
    bulk, beside = outline_parts(scan)
    bulk |= beside
    return bulk


def outline_parts(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """The bulk of the body, and the thinner or smaller things that belong with it. The two may overlap."""
    spacing, brightness = scan.spacing_mm, Brightness.of(scan)
    lit = scan.values > brightness.haze - 1000 + SKIN_SHARE * DARKEST_LEVEL
    box = bounding_box(lit, np.array([*(FADE_MM / spacing[:2]), 1]))
    del lit

    def graded(hu: np.ndarray, level: np.ndarray) -> np.ndarray:
        density = brightness.above_air(hu) / resize_slices(level, scan.values.shape[:2])[box[:2]]
        density = _smoothed(density, spacing)
        return (density > SKIN_SHARE).astype(np.uint8) + (density > FIRM_SHARE)

    grades = by_slabs(graded, scan.values[box], brightness.tissue_level()[..., box[2]])
    firm = _firm_bulk(grades == FIRM, spacing)
    bulk, beside = np.zeros(scan.values.shape, bool), np.zeros(scan.values.shape, bool)
    near = bounding_box(firm, np.array([*((THINNEST_PART_MM + FADE_MM) / spacing[:2] + 3), 0]))
    bulk[box][near] = by_slabs(functools.partial(_with_skin, spacing_mm=spacing), firm[near], grades[near])
    _add_cavities_cut_open(bulk, spacing)
    beside[box] = _kept_beside(cropped(scan, box), brightness, firm, grades, bulk[box])
    above_couch = ~under_the_body(bulk[box] | beside[box], grades == FIRM, spacing)
    bulk[box] &= above_couch
    beside[box] &= above_couch
    return bulk, beside


def _smoothed(values: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(values, (*(SMOOTHING_MM / spacing_mm[:2]), 0))


def _firm_bulk(tissue: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    # Thin shells go first, so that their hollows are not filled; then boards and rails, which are not bulky.
    body = by_slabs(fill_holes, opened(tissue, THINNEST_PART_MM, spacing_mm))
    core = opened(body, THINNEST_CORE_MM, spacing_mm)
    if not core.any():
        raise Refusal(
            f"The scan shows no body: nothing in it is {THINNEST_CORE_MM:g} mm thick. Check that it is the right file."
        )
    near = bounding_box(core, np.array([*(12.0 / spacing_mm[:2] + 1), 0]))
    core = _without_boards(large_parts(core[near]), spacing_mm)
    firm = np.zeros_like(body)
    # That also shaved the nose, the ears and the skin's corners.
    firm[near] = parts_with(body[near] & widened(core, 12.0, spacing_mm), core, None)
    return firm


def _without_boards(core: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Less the narrow parts that lie wholly to one side of the rest. They may be boards or rails as well as limbs."""
    for axis in (1, 0):
        bands, _ = ndimage.label(core.any(axis=(1 - axis, 2)))
        widths_mm = np.bincount(bands) * spacing_mm[axis]
        is_wide = widths_mm > min(THICKEST_BOARD_MM, widths_mm[1:].max() / 2)
        core = core & np.expand_dims(is_wide[bands], (1 - axis, 2))
    return core


def _with_skin(body: np.ndarray, grades: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    body, grades = np.asfortranarray(body), np.asfortranarray(grades)
    tissue = grades == FIRM
    body = body | (tissue & widened(body, THINNEST_PART_MM / 2, spacing_mm))
    # Shading fades the skin. A couch is told from that by being thin, or by getting denser again.
    fading = ~tissue & opened(grades > 0, THINNEST_PART_MM, spacing_mm)
    for _ in range(max(1, round(FADE_MM / spacing_mm[:2].min()))):
        body |= with_neighbours(body) & fading
    return fill_holes(body)


def _kept_beside(
    scan: Scan, brightness: Brightness, firm: np.ndarray, grades: np.ndarray, bulk: np.ndarray
) -> np.ndarray:
    """Limbs, ears and bolus that the bulk lacks, wholly or in part."""
    skin = firm | (with_neighbours(firm) & (grades < FIRM))
    around = Surroundings.of(scan, brightness, firm, ~skin)
    del skin
    kept = np.zeros_like(firm)
    wanted = around.kinds == Kind.PATIENT
    for k in np.flatnonzero(wanted.any(axis=(0, 1))[around.layers]):
        layer, size = around.layers[k : k + 1], firm.shape[:2]
        near = resize_slices(wanted[..., layer], size) > 0.25
        density = brightness.above_air(scan.values[..., k : k + 1]) / resize_slices(around.level[..., layer], size)
        found = near & (_smoothed(density, scan.spacing_mm) > FAINT) & ~firm[..., k : k + 1]
        # Sinuses belong to the body too, where it is a thin nose or brow that closes them.
        kept[..., k : k + 1] = found | (fill_holes(found | bulk[..., k : k + 1]) & ~bulk[..., k : k + 1])
    return kept


def _add_cavities_cut_open(body: np.ndarray, spacing_mm: np.ndarray) -> None:
    """Add the lung and bowel that the edge of the field of view opens to the outside.

    Air around the patient borders that edge for at least as long as it borders the skin, whereas a
    cavity is mostly surrounded by tissue.
    """
    view = enclosing_disc(body.max(axis=2), spacing_mm[:2], RIM_MM)
    box = bounding_box(view[..., None], 1)[:2]
    view, body = view[box], body[box]
    edge = view & ~ndimage.binary_erosion(view)
    for k in np.flatnonzero(body.any(axis=(0, 1))):
        tissue = body[..., k].copy()
        labels, count = ndimage.label(view & ~tissue)
        along_tissue = np.bincount(labels[with_neighbours(tissue) & ~tissue], minlength=count + 1)
        along_edge = np.bincount(labels[edge], minlength=count + 1)
        inside = (along_tissue > 1.3 * along_edge) & (along_edge < edge.sum() / 4)
        inside[0] = False
        if inside.any():
            body[..., k] |= inside[labels]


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
