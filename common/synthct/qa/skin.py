"""Whether a synthetic CT's skin lies on an edge of its source.

Prediction cuts the result to our outline of the source, so comparing it with that outline proves nothing. This looks
at the source's own voxels on both sides of the skin.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import fill_holes, widened, with_neighbours
from synthct.qa import NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.images import Images
from synthct.qa.spots import MOST_NAMED, spots_in

INSIDE_MM, OUTSIDE_MM = (-8, -6, -4, -2), (2, 4, 6, 8, 10)
MOST_OUTSIDE = 0.6  # of the height inside
LEAST_CM2 = 12.0


def check_skin(images: Images) -> Finding:
    spacing = images.spacing_mm
    solid = fill_holes(images.drawn & (images.sct > -500))
    blind = ~images.judged
    blind[[0, -1]] = blind[:, [0, -1]] = True
    # The walls of an airway that opens outwards are no skin.
    skin = solid & with_neighbours(~solid) & widened(~images.drawn, 4, spacing) & ~widened(blind, 12, spacing)
    cm2 = spacing[:2].mean() * spacing[2] / 100
    if skin.sum() * cm2 < LEAST_CM2:
        return Finding("outline", NOT_CHECKED, "Too little of the skin is in view.")

    smooth = ndimage.gaussian_filter(solid.astype(np.float32), (*(3 / spacing[:2]), 0), mode="nearest")
    slopes = np.stack([*(np.gradient(smooth, spacing[axis], axis=axis)[skin] for axis in (0, 1)), np.zeros(skin.sum())])
    outwards = -slopes / np.linalg.norm(slopes, axis=0).clip(1e-6) / spacing[:, None]  # a millimetre, in voxels
    heights = images.source if images.modality == "mr" else images.source + 1000

    def along(distances_mm: tuple[int, ...]) -> np.ndarray:
        points = np.array(np.nonzero(skin))[..., None] + outwards[..., None] * distances_mm
        return np.asarray(ndimage.map_coordinates(heights, points, order=1, mode="nearest"))

    inside, outside = along(INSIDE_MM).max(axis=1), along(OUTSIDE_MM).min(axis=1)
    doubted = np.zeros_like(skin)
    doubted[skin] = (outside > MOST_OUTSIDE * inside) | (inside < 0.1 * np.median(inside))
    share = 1 - doubted.sum() / skin.sum()

    to_cm2 = 1000 * cm2 / spacing.prod()
    spots = spots_in(images, doubted, "the skin lies where the source has no edge", LEAST_CM2 / to_cm2)
    largest = sorted(spots, key=lambda spot: -spot.ml)[:MOST_NAMED]
    if places := [replace(spot.place(images), size=f"{spot.ml * to_cm2:.0f} cm²") for spot in largest]:
        text = f"Tissue is cut off or added: {'; '.join(map(str, places))}."
        return Finding("outline", REVIEW, text, {"share": share}, places)
    return Finding("outline", PASS, f"{share:.0%} of the skin lies on an edge of the source.", {"share": share})
