"""Where the face is, told from the brain in a CT: it is what lies below the frontal lobes and in front of the ears."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, cropped, cubic_grid
from synthct.warp import Mapping, warp

SPACING_MM = 2.0
BRAIN_HU, BONE_HU = (-25, 130), 200
OPENINGS_MM = (12.0, 18.0, 26.0)  # the radii of balls, tried until one passes through no opening of the skull
SMALLEST_BRAIN_ML = 400
LARGEST_BRAIN_MM = (210, 210, 160)
BROW_BELOW_TOP_MM = 125.0  # at most
SPARED_MM, SPARED_BONE_MM = 10.0, 16.0  # around the brain
FRONTAL_POLE_MM = 15.0
FACE_DEPTH = 0.35  # of the brain's length, behind its front
FACE_HEIGHT_MM = 170.0
CHIN_SLOPE = 0.25  # a tucked chin lies further back


@dataclass(frozen=True)
class Brain:
    """The cavity of the skull, and the CT around it, on cubes along the LPS axes. Beyond the CT, that is NaN."""

    mask: Scan
    hu: np.ndarray

    @property
    def points(self) -> np.ndarray:
        """``(N, 3)``, in LPS millimetres."""
        return np.argwhere(self.mask.values) * SPACING_MM + (LPS_TO_RAS @ self.mask.affine)[:3, 3]


def find_brain(ct: Scan) -> Brain | None:
    """The large body of soft tissue that bone encloses, in an axially ordered CT, if there is one."""
    if not (ct.values > BONE_HU).any():
        return None
    ct = cropped(ct, bounding_box(ct.values > -300))
    affine, shape = cubic_grid(Scan(ct.values > -300, ct.affine), SPACING_MM)
    border = round(2 * SPARED_BONE_MM / SPACING_MM)
    affine[:, 3] -= border * affine[:, :3].sum(axis=1)
    smooth = ndimage.gaussian_filter(np.nan_to_num(ct.values, nan=-1000), 0.8 / ct.spacing_mm)
    hu = warp(Scan(smooth, ct.affine), affine, np.add(shape, 2 * border), np.nan).values

    soft = (hu > BRAIN_HU[0]) & (hu < BRAIN_HU[1])
    holes, _ = ndimage.label(~soft)
    soft |= (np.bincount(holes.ravel()) < 250)[holes]  # calcifications, clips and noise
    depth = ndimage.distance_transform_edt(soft, SPACING_MM)
    near_bone = ndimage.binary_dilation(hu > BONE_HU, iterations=4)
    for radius in OPENINGS_MM:
        cores, _ = ndimage.label(depth > radius)
        for label in np.argsort(-np.bincount(cores.ravel())[1:])[:3] + 1:
            box, mask = bounding_box(cores == label, radius / SPACING_MM + 4), np.zeros_like(soft)
            size_mm = np.array(mask[box].shape) * SPACING_MM - 16
            if (size_mm > LARGEST_BRAIN_MM).any() or size_mm[:2].min() < 80:
                continue
            mask[box] = ndimage.distance_transform_edt(cores[box] != label, SPACING_MM) <= radius
            mask = ndimage.binary_dilation(mask, iterations=round(radius / 4), mask=soft)
            surface = mask & ~ndimage.binary_erosion(mask)
            if mask.sum() * SPACING_MM**3 / 1000 > SMALLEST_BRAIN_ML and near_bone[surface].mean() > 0.6:
                return Brain(Scan(mask, affine), hu)
    return None


def face_on(like: Scan, to_ct: np.ndarray, brain: Brain | None) -> np.ndarray:
    """The voxels of ``like`` to remove. ``to_ct`` takes its RAS points to those of the brain's CT."""
    if brain is None:
        raise Refusal("The CT shows no brain within a skull, so the face cannot be found. --deface is for whole heads.")
    points = brain.points
    front, length = points[:, 1].min(), np.ptp(points[:, 1])
    _require_upright(brain, points[:, 1] < front + FACE_DEPTH * length)
    brow = points[points[:, 1] < front + FRONTAL_POLE_MM, 2].min()
    if points[:, 2].max() - brow > BROW_BELOW_TOP_MM:
        raise Refusal("The floor of the skull cannot be made out in the CT, so the face would be missed. Check the CT.")

    distance = ndimage.distance_transform_edt(~brain.mask.values, SPACING_MM)
    spared = Scan((distance <= SPARED_MM) | ((distance <= SPARED_BONE_MM) & (brain.hu > BONE_HU)), brain.mask.affine)
    grid = np.ogrid[tuple(slice(n) for n in like.values.shape)]
    y, z = (
        sum(np.float32(step) * axis.astype(np.float32) for step, axis in zip(row, grid, strict=False)) + row[3]
        for row in (LPS_TO_RAS @ to_ct @ like.affine)[1:3]
    )
    face = (z < brow) & (z > brow - FACE_HEIGHT_MM) & (y < front + FACE_DEPTH * length + CHIN_SLOPE * (brow - z))
    return face & ~warp(spared, like.affine, like.values.shape, 0, Mapping(to_ct)).values


def _require_upright(brain: Brain, is_frontal: np.ndarray) -> None:
    """A head that faces another way than its header says would keep its face."""
    points = brain.points
    longest = np.linalg.eigh(np.cov(points[:, :2].T))[1][:, -1]
    lowest = points[points[:, 2] < points[:, 2].min() + 15]
    if abs(longest[1]) < np.cos(np.radians(35)) or lowest[:, 1].mean() < points[:, 1].mean() - 20:
        raise Refusal(
            "The head does not face forwards in the CT's patient coordinates, so its face would be missed. "
            "Correct the patient position in the scans."
        )
    below = np.argwhere(brain.mask.values)[is_frontal] - (0, 0, 1)
    if np.isnan(brain.hu[tuple(below.T)]).sum() * SPACING_MM**2 > 1500:
        raise Refusal("The CT ends above the floor of the skull, so the brain cannot be spared. Give the whole head.")
