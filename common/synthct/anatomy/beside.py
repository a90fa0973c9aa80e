"""What lies on and beside a body: more of the patient, such as limbs, ears and bolus, or the couch, or a mask.

Things are told apart by their shape and place, in voxels of about 3 mm. A thin sheet is blurred at that size, but
the amount of water that it equals is not changed, and so that is the measure of its thickness.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from scipy import ndimage, spatial

from synthct.anatomy.density import LEVEL_GRID_MM, Brightness
from synthct.anatomy.masks import TOUCHING, fill_holes, opened, parts_with, stretched, widened
from synthct.geometry import Scan, resize_slices, size_at_spacing
from synthct.slabs import by_slabs

FAINT, DENSE, HARD = 0.15, 0.45, 1.5  # as shares of the skin's density. Foam is less than faint, and metal is hard.
SHEET_SIGMA_MM = 3.0
SOLID = 0.72  # of its density is left in the middle of a limb by that blur
THINNEST_BOLUS_MM = 2.2  # of water. A mask of 2 mm with holes equals about 1.5.
THINNEST_LIMB_MM = 8.0
SMALLEST_LIMB_ML, SMALLEST_SHEET_ML = 0.6, 0.3  # a limb that is far from the skin must be larger
SURE_SHEET_ML = 2.0
CLOSE_MM, FAR_MM = 18.0, 35.0  # from the skin. Thin bolus is mostly close, and none of it is far.
SUNK_MM = 24.0  # a board that touches the skin counts as body to this depth
SURE_BOARD_MM, LIKELY_BOARD_MM = 220.0, 120.0  # in width
LONG_MM = 150.0
USUAL_SHARE = 0.25  # of the slices


class Kind(IntEnum):
    """``PATIENT`` is what belongs in the outline, ``THIN`` a mask or a cover, and ``OTHER`` dense but none of these."""

    NOTHING, PATIENT, COUCH, THIN, OTHER = range(5)


@dataclass(frozen=True)
class Surroundings:
    """Volumes in voxels of about 3 mm, over the extent of a scan.

    Attributes:
        body: What the rest lies beside.
        level: The height above air of the nearest tissue in it.
        density: That of what lies outside it, as a share of ``level``.
        kinds: The ``Kind`` of each voxel.
        layers: For each of the scan's slices, the one here that it lies in.
    """

    affine: np.ndarray
    body: np.ndarray
    level: np.ndarray
    density: np.ndarray
    kinds: np.ndarray
    layers: np.ndarray

    @classmethod
    def of(cls, scan: Scan, brightness: Brightness, body: np.ndarray, loose: np.ndarray) -> Self:
        """``loose`` is what to sort: a mask of the scan's voxels, or heights above air in their place."""
        size = size_at_spacing(body.shape, scan.spacing_mm, LEVEL_GRID_MM)
        step = max(1, int(LEVEL_GRID_MM / scan.spacing_mm[2] + 0.01))
        layers = np.arange(body.shape[2]) // step

        def coarse(function: Callable[..., np.ndarray], *volumes: np.ndarray) -> np.ndarray:
            slices = by_slabs(lambda *slab: resize_slices(function(*slab), size), *volumes)
            return np.add.reduceat(slices, range(0, len(layers), step), 2) / np.bincount(layers).astype(np.float32)

        to_own = np.diag([*np.divide(body.shape[:2], size), step, 1])
        to_own[:3, 3] = (to_own.diagonal()[:3] - 1) / 2
        inside = coarse(np.asarray, body) > 0.5
        level = brightness.skin_level(coarse(brightness.above_air, scan.values), inside)
        if loose.dtype == bool:
            heights = coarse(lambda hu, mask: brightness.above_air(hu) * mask, scan.values, loose)
        else:
            heights = coarse(np.asarray, loose)
        density = Scan((heights / level).clip(0), scan.affine @ to_own)
        return cls(density.affine, inside, level, density.values, sort_out(density, inside), layers)


def sort_out(density: Scan, body: np.ndarray) -> np.ndarray:
    """The ``Kind`` of each voxel. The patient may lie on the back, the front or a side."""
    if not body.any():
        return np.where(density.values > FAINT, Kind.OTHER, Kind.NOTHING).astype(np.uint8)
    spacing, faint = density.spacing_mm, density.values > FAINT
    shares = [
        np.isfinite(_board_rows(np.rot90(faint, n), np.rot90(body, n), SURE_BOARD_MM))[body.any(axis=(0, 1))].mean()
        for n in range(4)
    ]
    turns = int(np.argmax(shares)) if max(shares) > 0.8 and shares[0] < 0.5 else 0
    spacing = spacing[[1, 0, 2]] if turns % 2 else spacing
    return np.rot90(_sorted_from_above(np.rot90(density.values, turns), np.rot90(body, turns), spacing), -turns)


def _board_rows(faint: np.ndarray, body: np.ndarray, width_mm: float) -> np.ndarray:
    """In each slice, the first index along the second axis of a flat board past the body. Infinite without one."""
    spacing, rows = np.full(2, LEVEL_GRID_MM), np.arange(body.shape[1])[:, None]
    loose = faint.copy()
    loose[:, 1:] |= faint[:, :-1]  # a board is never quite level
    half = round(width_mm / 2 / LEVEL_GRID_MM)
    gaps = np.pad(~(loose | body), ((1, 1), (0, 0), (0, 0)), constant_values=True)
    straight = stretched(~stretched(gaps, half, 0), half, 0)[1:-1] & ~body
    # Bolus can be flat too, but it does not leave the skin.
    is_board = (straight.sum(axis=0) >= half) & (straight & ~widened(body, FAR_MM, spacing)).any(axis=0)
    is_board &= rows > (rows * body.any(axis=0)).max(axis=0) - SUNK_MM / LEVEL_GRID_MM
    return np.where(is_board, rows, np.inf).min(axis=0)


def _sorted_from_above(density: np.ndarray, body: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The same as ``sort_out``, where the second axis points down."""
    faint, rows = density > FAINT, np.arange(body.shape[1])[:, None]
    top = ndimage.minimum_filter1d(_board_rows(faint, body, LIKELY_BOARD_MM).clip(None, len(rows)), 5)
    board = np.broadcast_to(rows >= top, body.shape)
    back = np.flatnonzero(body.any(axis=(0, 2)))[-1]
    below = board | (rows > back)

    limbs, props, hard = _limbs(density * ~below, body, spacing)
    rest = density * ~(board | widened(limbs, LEVEL_GRID_MM, spacing))
    water_mm = _spread(rest, spacing) * (SHEET_SIGMA_MM * math.sqrt(2 * math.pi))
    thick = (rest > FAINT) & widened(water_mm > THINNEST_BOLUS_MM, LEVEL_GRID_MM, spacing)
    bolus, cradle = _sheets(thick & ~(props | hard), rest, body | limbs, spacing)

    couch = faint & (board | (below & ~_grown(bolus)) | cradle | props)
    # A couch is the same all along, so it is known where a fitting or its rim looks like flesh in some slices.
    usual = _grown(couch.sum(axis=2, keepdims=True) > USUAL_SHARE * body.any(axis=(0, 1)).sum())
    usual = np.broadcast_to(usual & (rows > back - FAR_MM / spacing[1]), body.shape)
    for mask in (limbs, bolus, thick & ~bolus & ~couch):
        if (mask & usual).any():
            own = ndimage.label(mask, TOUCHING)[0][mask] - 1
            couch[mask] = (_means(own, usual[mask]) > 0.55)[own]
    bolus &= ~couch
    # So is what stands on it, unless that leads on to bolus.
    others = thick & ~bolus
    couch |= parts_with(others, _grown(couch)) & (hard | ~parts_with(others & ~couch, _grown(bolus)))

    # Bolus is thinner where it is stretched or cut aslant.
    own, sure = ndimage.label(bolus, TOUCHING)[0][bolus], np.zeros_like(bolus)
    sure[bolus] = (np.bincount(own, rest[bolus]) * spacing.prod() / 1000 > SURE_SHEET_ML)[own]
    for _ in range(3):
        sure |= _grown(sure) & faint & ~couch & (water_mm > 0.7 * THINNEST_BOLUS_MM)
    bolus |= sure

    kinds = np.zeros(body.shape, np.uint8)
    kinds[faint] = Kind.THIN
    kinds[thick] = Kind.OTHER
    kinds[faint & _grown(couch)] = Kind.COUCH
    kinds[_grown((limbs | bolus) & ~couch)] = Kind.PATIENT
    return kinds


def _limbs(density: np.ndarray, body: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bulky things: limbs and thick bolus, then what lies beneath the body and props it up, and what is hard."""
    bulky = opened(density > DENSE, THINNEST_LIMB_MM, spacing)
    limbs, props, hard = (np.zeros_like(bulky) for _ in range(3))
    if not bulky.any():
        return limbs, props, hard
    # A dense shell looks bulky in such large voxels, but blurring dims it.
    is_solid = _spread(density.clip(0, HARD), spacing) > SOLID * widened(density, LEVEL_GRID_MM, spacing).clip(0, HARD)
    bulky &= widened(bulky & is_solid, 2 * LEVEL_GRID_MM, spacing)
    if not bulky.any():
        return limbs, props, hard
    own = ndimage.label(bulky)[0][bulky] - 1
    distance, down = _bearings(bulky, body, spacing)
    is_prop = _carries(bulky, own, distance, down, body, spacing, least_share=0.4)
    is_hard = _means(own, density[bulky] > HARD) > 0.45
    is_large = np.bincount(own) * spacing.prod() / 1000 > SMALLEST_LIMB_ML * (_means(own, distance) / FAR_MM).clip(1)
    limbs[bulky], props[bulky], hard[bulky] = (is_large & ~is_prop & ~is_hard)[own], is_prop[own], is_hard[own]
    return _grown(limbs) & (density > DENSE), _grown(props), _grown(hard)


def _sheets(
    sheets: np.ndarray, density: np.ndarray, body: np.ndarray, spacing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of these, what follows the skin as bolus or an ear does, and what carries the body as a curved couch does."""
    bolus, cradle = np.zeros_like(sheets), np.zeros_like(sheets)
    if not sheets.any():
        return bolus, cradle
    distance, down = _bearings(sheets, body, spacing)
    own = ndimage.label(sheets, TOUCHING)[0][sheets] - 1
    is_wrapped = (_means(own, down < -0.85) > 0.1) & (_means(own, distance > FAR_MM) == 0)  # all around, as on a limb
    cradle[sheets] = (_carries(sheets, own, distance, down, body, spacing, least_share=0.15) & ~is_wrapped)[own]

    bolus[sheets] = is_near = (distance < FAR_MM) & ~(cradle[sheets] & (down > 0.6))
    if not is_near.any():
        return bolus, cradle
    own = ndimage.label(bolus, TOUCHING)[0][bolus] - 1
    is_kept = _means(own, distance[is_near] < CLOSE_MM) > 0.3
    is_kept &= _means(own, widened(density, LEVEL_GRID_MM, spacing)[bolus]) > DENSE
    is_kept &= np.bincount(own, density[bolus]) * spacing.prod() / 1000 > SMALLEST_SHEET_ML
    # Bolus may hang down to the couch. The sides of a head holder rise from it, but do not reach over the body.
    is_kept &= (_means(own, cradle[bolus]) == 0) | (_means(own, down[is_near] < -0.3) > 0.15)
    bolus[bolus] = is_kept[own]
    return bolus, cradle & ~bolus


def _carries(
    mask: np.ndarray,
    own: np.ndarray,
    distance: np.ndarray,
    down: np.ndarray,
    body: np.ndarray,
    spacing: np.ndarray,
    least_share: float,
) -> np.ndarray:
    """Whether each part lies beneath the body, and is longer or further from the skin than bolus there would be."""
    slices = np.zeros((own.max() + 1, mask.shape[2]), bool)
    slices[own, np.nonzero(mask)[2]] = True
    is_long = slices.sum(axis=1) >= min(0.8 * body.any(axis=(0, 1)).sum(), LONG_MM / spacing[2])
    return (_means(own, down > 0.85) > least_share) & (is_long | (_means(own, distance > CLOSE_MM) > 0.3))


def _bearings(mask: np.ndarray, body: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's distance from the skin, and which way it lies from there: 1 is straight down, and −1 straight up."""
    points = np.argwhere(mask) * spacing
    distance, nearest = nearest_skin(points, body, spacing)
    return distance, (points - nearest)[:, 1] / distance.clip(0.1)


def _spread(density: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(density, SHEET_SIGMA_MM / spacing, truncate=3)


def _grown(mask: np.ndarray) -> np.ndarray:
    return stretched(stretched(stretched(mask, 1, 0), 1, 1), 1, 2)


def nearest_skin(points_mm: np.ndarray, body: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance to the nearest voxel at the body's surface, and its place. Places are indices times spacing."""
    outside = ~fill_holes(body)
    skin = np.argwhere(~outside & _grown(outside)) * spacing
    skin = skin if len(skin) else np.argwhere(body) * spacing
    distance, index = spatial.KDTree(skin, balanced_tree=False).query(points_mm)
    return distance, skin[index]


def _means(parts: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(parts, values) / np.bincount(parts)
