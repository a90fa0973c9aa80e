"""Volumes with a place in the patient."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel import orientations
from scipy import ndimage

AXIAL = "LPS"  # the voxel order in which slices are processed: axial slices along the last axis
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


@dataclass(frozen=True)
class Scan:
    """An ``(I, J, K)`` array and the affine that maps voxel centres to RAS millimetres."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def axcodes(self) -> str:
        return "".join(orientations.aff2axcodes(self.affine))

    @property
    def is_slice(self) -> bool:
        """Whether it is one voxel thick."""
        return 1 in self.values.shape

    @property
    def fingerprint(self) -> str:
        """A SHA-256 of the values and their positions."""
        digest = hashlib.sha256(np.ascontiguousarray(self.values.T).data)
        digest.update((self.affine.round(3) + 0).tobytes())
        return digest.hexdigest()

    def oriented(self, axcodes: str = AXIAL, contiguous: bool = True) -> "Scan":
        """The same voxels at the same positions, with the axes flipped and swapped to run as named."""
        change = orientations.ornt_transform(
            orientations.io_orientation(self.affine), orientations.axcodes2ornt(axcodes.upper())
        )
        affine = self.affine @ orientations.inv_ornt_aff(change, self.values.shape)
        values = orientations.apply_orientation(self.values, change)
        # A flipped axis of length 1 passes for contiguous, and torch refuses its negative stride.
        return Scan(np.ascontiguousarray(values).ravel().reshape(values.shape) if contiguous else values, affine)

    def describe_grid(self) -> str:
        size = "×".join(map(str, self.values.shape))
        spacing = "×".join(f"{s:.4g}" for s in self.spacing_mm)
        return f"{size} voxels of {spacing} mm from RAS {', '.join(f'{x:.1f}' for x in self.affine[:3, 3])}"


def is_sheared(affine: np.ndarray) -> bool:
    axes = affine[:3, :3] / np.maximum(np.linalg.norm(affine[:3, :3], axis=0), 1e-12)
    return not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4)


def corner_indices(shape: Sequence[int]) -> np.ndarray:
    """``(4, 8)``: a grid's corner voxels, ready for an affine."""
    return np.array([(*corner, 1) for corner in itertools.product(*((0, n - 1) for n in shape))]).T


def same_positions(first: np.ndarray, second: np.ndarray, shape: Sequence[int], tolerance_voxels: float = 0.05) -> bool:
    """Whether two affines put every voxel of a grid in the same place."""
    corners = corner_indices(shape)
    distance_mm = np.linalg.norm((first - second) @ corners, axis=0).max()
    return bool(distance_mm <= tolerance_voxels * np.linalg.norm(first[:3, :3], axis=0).min())


def on_same_voxels(scan: Scan, like: Scan) -> np.ndarray | None:
    """The values of ``scan`` in the voxel order of ``like``, or None if the two differ by more than order."""
    turned = scan.oriented(like.axcodes)
    if turned.values.shape == like.values.shape and same_positions(turned.affine, like.affine, like.values.shape):
        return turned.values
    return None


def resample_mask(mask: Scan, like: Scan) -> np.ndarray:
    """A boolean mask on the grid of ``like``, by nearest neighbour. Beyond its own grid it is False."""
    if (values := on_same_voxels(mask, like)) is not None:
        return values
    to_mask = np.linalg.inv(mask.affine) @ like.affine
    return ndimage.affine_transform(
        mask.values.astype(np.uint8), to_mask, output_shape=like.values.shape, order=0, mode="grid-constant"
    ).astype(bool)


def resize_slices(values: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Resample each slice of an ``(I, J, K)`` array to ``size``, over the same extent and without aliasing."""
    import torch  # here, so that reading and scoring scans starts without it

    slices = torch.from_numpy(np.ascontiguousarray(values, dtype=np.float32)).permute(2, 0, 1)[None]
    resized = torch.nn.functional.interpolate(slices, tuple(size), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()


def size_at_spacing(
    shape: Sequence[int], spacing_mm: Sequence[float] | np.ndarray, target_mm: float
) -> tuple[int, int]:
    """The slice size whose pixels are nearest to ``target_mm``."""
    rows, columns = (
        max(1, round(n * round(float(s), 4) / target_mm)) for n, s in zip(shape[:2], spacing_mm, strict=False)
    )
    return rows, columns


def cubic_grid(mask: Scan, spacing_mm: float) -> tuple[np.ndarray, tuple[int, ...]]:
    """The affine and shape of a grid of cubes along the patient's LPS axes that holds a mask, however it is tilted."""
    surface = np.argwhere(mask.values & ~ndimage.binary_erosion(mask.values))
    to_lps = np.array([-1.0, -1.0, 1.0])
    points = (surface @ mask.affine[:3, :3].T + mask.affine[:3, 3]) * to_lps
    affine = np.diag([*(to_lps * spacing_mm), 1.0])
    affine[:3, 3] = points.min(axis=0) * to_lps
    return affine, tuple(int(n) + 1 for n in np.ceil(np.ptp(points, axis=0) / spacing_mm - 0.01))


def flat_grid(mask: Scan, spacing_mm: float) -> tuple[np.ndarray, tuple[int, ...]]:
    """The affine and shape of a grid of squares in a slice's own plane that holds its mask."""
    inner = cropped(mask, bounding_box(mask.values))
    steps = np.where(np.equal(mask.values.shape, 1), 1, spacing_mm / mask.spacing_mm)
    counts = np.ceil((np.array(inner.values.shape) - 1) / steps - 0.01) + 1
    return inner.affine * (*steps, 1), tuple(counts.astype(int).tolist())


def resample(scan: Scan, affine: np.ndarray, shape: Sequence[int]) -> Scan:
    """A scan on another grid, by position and without aliasing.

    Its edge values reach one new voxel beyond it, so that the way back finds them whole. Further out is 0.
    """
    to_old = np.linalg.inv(scan.affine) @ affine
    stride = np.linalg.norm(to_old[:3, :3], axis=1).round(3)  # a new voxel, in old ones
    values = scan.values.astype(np.float32)
    if stride.max() > 1:  # with the interpolation, this spreads as far as the mean over a new voxel would
        values = ndimage.gaussian_filter(values, np.sqrt((stride**2 - 1).clip(0) / 12), mode="nearest")
    result = ndimage.affine_transform(values, to_old, output_shape=tuple(shape), order=1, mode="nearest")
    grid = np.ogrid[tuple(slice(n) for n in shape)]
    for row, size, reach in zip(to_old[:3], values.shape, np.abs(to_old[:3, :3]).sum(axis=1), strict=True):
        index = sum(np.float32(step) * axis.astype(np.float32) for step, axis in zip(row, grid, strict=False))
        result[np.abs(index + np.float32(row[3] - (size - 1) / 2)) > size / 2 + reach] = 0
    return Scan(result, affine)


def bounding_box(mask: np.ndarray, margin_voxels: np.ndarray | float = 0) -> tuple[slice, ...]:
    """The indices around a mask that is not empty, with a margin as far as the grid has room."""
    margins = np.broadcast_to(np.ceil(margin_voxels).astype(int), 3)
    ends = (np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))[[0, -1]] for axis in range(3))
    return tuple(
        slice(max(0, first - margin), min(size, last + 1 + margin))
        for (first, last), margin, size in zip(ends, margins, mask.shape, strict=True)
    )


def cropped(scan: Scan, box: tuple[slice, ...]) -> Scan:
    affine = scan.affine * (*(part.step or 1 for part in box), 1)
    affine[:, 3] = scan.affine @ (*(part.start for part in box), 1)
    return Scan(scan.values[box], affine)
