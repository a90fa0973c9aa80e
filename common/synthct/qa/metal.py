"""Metal in a scan, which is too small and too bright to be seen on the check's coarse voxels."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import TOUCHING, widened
from synthct.anatomy.tissues import BONE_HU, METAL_HU
from synthct.qa import NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.images import Images
from synthct.qa.spots import MOST_NAMED, spots_in
from synthct.report.viewer import LEVELS

LONE_HU, LARGEST_LONE_ML = 1500, 10.0  # a stent or a marker is thinner than a voxel, and reads no higher than bone
LEAST_ML = 0.005
RIM_MM = 8.0  # the rim of a view that cuts the body can be as bright as metal


def check_metal(images: Images) -> Finding:
    if images.modality == "mr":
        return Finding("metal", NOT_CHECKED, "An MR does not show metal. Ask for implants.")
    inside = images.outline & ~widened(~images.seen, RIM_MM, images.spacing_mm)
    metal, dense = (_volumes_over(images, hu) * inside for hu in (METAL_HU, LONE_HU))
    labels, _ = ndimage.label((images.sct > BONE_HU) | (dense > 0), TOUCHING)
    is_lone = np.bincount(labels.ravel()) * images.spacing_mm.prod() / 1000 < LARGEST_LONE_ML
    volumes = np.where(is_lone[labels], dense, metal)

    near = ndimage.maximum_filter(volumes > 0, 2 * np.rint(4 / images.spacing_mm).astype(int) + 1)
    spots = [(float(volumes[spot.box][spot.inside].sum()), spot) for spot in spots_in(images, near, "metal", 0)]
    spots = sorted((one for one in spots if one[0] > LEAST_ML), key=lambda one: -one[0])
    figures = {"ml": float(sum(ml for ml, _ in spots))}
    if not spots:
        text = f"Nothing in the CBCT reads over {METAL_HU} HU, and apart from the skeleton nothing over {LONE_HU}."
        return Finding("metal", PASS, text, figures)
    places = [replace(spot.place(images), size=f"{ml:.2g} ml") for ml, spot in spots[:MOST_NAMED]]
    text = f"The CBCT shows {'; '.join(map(str, places))}. Do not trust the HU in it or its streaks."
    return Finding("metal", REVIEW, text, figures, places)


def _volumes_over(images: Images, hu: float) -> np.ndarray:
    """For each coarse voxel, how many millilitres of the source's own voxels in it read that high."""
    picture, volumes = images.picture, np.zeros(images.sct.shape, np.float32)
    own = np.argwhere(picture.values >= np.searchsorted(LEVELS["hu"], hu))
    to_coarse = np.linalg.solve(images.affine, picture.affine)
    indices = np.rint(own @ to_coarse[:3, :3].T + to_coarse[:3, 3]).astype(int).clip(0, np.array(volumes.shape) - 1)
    np.add.at(volumes, tuple(indices.T), picture.spacing_mm.prod() / 1000)
    return volumes
