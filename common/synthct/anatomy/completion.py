"""Filling in from the planning CT what a CBCT did not see. Axial slices lie along the last axis."""

from enum import IntEnum

import numpy as np
import SimpleITK as sitk

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.geometry import Scan, bounding_box

JOIN_MM = 12.0


class Voxel(IntEnum):
    """Where a synthetic CT's voxel came from, as its mask records it."""

    UNSEEN = 0
    SCAN = 1
    PLANNING_CT = 2
    JOIN = 3


def completed(sct: Scan, seen: np.ndarray, ct_hu: np.ndarray, ct_seen: np.ndarray, ct_body: np.ndarray) -> np.ndarray:
    """Fill the CT's body into ``sct`` where it was not ``seen``, in place, and return each voxel's source.

    The join lies on the CBCT's side, and only beside what is filled in: elsewhere the day's outline stands.
    """
    filled = ct_body & ~seen
    sources = np.where(seen, np.uint8(Voxel.SCAN), ct_seen * np.uint8(Voxel.PLANNING_CT))
    box = bounding_box(seen, 2)
    if filled[box].any():
        image = sitk.GetImageFromArray(filled[box].astype(np.uint8).T)
        image.SetSpacing(sct.spacing_mm.tolist())
        distance_mm = sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(image, False, False, True)).T
        join = (distance_mm < JOIN_MM) & seen[box] & ct_seen[box]
        share = distance_mm[join] / JOIN_MM
        share = share**2 * (3 - 2 * share)
        planned = np.where(ct_body[box][join], ct_hu[box][join], OUTSIDE_HU)
        sct.values[box][join] = (share * sct.values[box][join] + (1 - share) * planned).clip(OUTSIDE_HU)
        sources[box][join] = Voxel.JOIN
    sct.values[filled] = ct_hu[filled].clip(OUTSIDE_HU)
    return sources
