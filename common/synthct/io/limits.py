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
MAX_BODY_MM = 900.0  # from side to side, and from front to back. No scanner's bore is wider.
MAX_CUBES = 100_000_000  # that an MR is resampled to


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


def check_body_size(widths_mm: Sequence[float]) -> None:
    """Refuse a body that no scanner holds. At a model's own voxel size, it would take gigabytes."""
    if max(widths_mm) > MAX_BODY_MM:
        raise Refusal(
            f"The body is too large: {widths_mm[0]:.0f} mm wide and {widths_mm[1]:.0f} mm deep, and the limit is "
            f"{MAX_BODY_MM:.0f} mm. Check the voxel size in the scan's header."
        )


def check_resampled(shape: Sequence[int], spacing_mm: float, limit: int = MAX_VOXELS) -> None:
    """Refuse a grid that a network is to run on, before it is made."""
    if math.prod(map(int, shape)) > limit:
        raise Refusal(
            f"The body is too large: at the model's {spacing_mm:g} mm it needs {'×'.join(map(str, shape))} voxels, "
            f"and the limit is {limit:,}. Check the voxel size in the scan's header, or crop the scan."
        )
