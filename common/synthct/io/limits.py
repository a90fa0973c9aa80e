"""What a header must say before its voxels are read."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from synthct.errors import Refusal

MAX_FILES = 20_000
MAX_VOXELS = 500_000_000
MAX_SIDE_VOXELS = 4096
MAX_EXTENT_MM = 2500.0
VOXEL_RANGE_MM = (0.02, 50.0)


def check_shape(path: Path, shape: Sequence[int], may_be_slice: bool = False) -> None:
    """Refuse anything but one 3D volume within the size limit. Further axes of length 1 pass.

    Args:
        may_be_slice: It may be one voxel thick. With only two axes, its plane in the patient would be unknown.
    """
    size = "×".join(map(str, shape))
    if 0 in shape:
        raise Refusal(f"{path} is empty: its size is {size}. Export it again.")
    if len(shape) < 3 or list(shape[:3]).count(1) > may_be_slice:
        raise Refusal(
            f"{path} is a 2D image ({size}), not a volume. Export all slices as one file. A single slice serves only "
            "to train, predict and score with an MR model, and needs a third axis of length 1 to place it."
        )
    if (volumes := math.prod(shape[3:])) > 1:
        raise Refusal(f"{path} is {len(shape)}D: it holds {volumes} volumes ({size}). Save one of them by itself.")
    if math.prod(shape) > MAX_VOXELS or max(shape) > MAX_SIDE_VOXELS:
        raise Refusal(
            f"{path} is too large: {size} voxels, and the limit is {MAX_VOXELS:,} in all and "
            f"{MAX_SIDE_VOXELS} a side. Crop or downsample it."
        )


def check_affine(path: Path, shape: Sequence[int], affine: np.ndarray) -> None:
    """Refuse a geometry that no scanner produces, such as one in metres."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= 0.1 * spacing.prod():
        raise Refusal(f"{path} has a broken geometry: its axes do not span a volume. Convert it again.")
    if spacing.min() < VOXEL_RANGE_MM[0] or spacing.max() > VOXEL_RANGE_MM[1]:
        raise Refusal(
            f"{path} has voxels of {'×'.join(f'{s:g}' for s in spacing)} mm, beyond the limits of "
            f"{VOXEL_RANGE_MM[0]:g} to {VOXEL_RANGE_MM[1]:g} mm. Check the units in its header."
        )
    if (extent := (spacing * shape[:3]).max()) > MAX_EXTENT_MM:
        raise Refusal(
            f"{path} is too large: it spans {extent:.0f} mm, and the limit is {MAX_EXTENT_MM:.0f} mm. "
            "Check the voxel size in its header."
        )
