"""Resampling by position, through SimpleITK, which is several times faster at it than SciPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from synthct.geometry import Scan


@dataclass(frozen=True)
class Mapping:
    """From RAS points of a fixed scan to those of a moving one: ``deformation`` first, if any, then ``matrix``."""

    matrix: np.ndarray
    deformation: sitk.Transform | None = None


def warp(
    scan: Scan, affine: np.ndarray, shape: Sequence[int] | np.ndarray, outside: float, mapping: Mapping | None = None
) -> Scan:
    """A scan on another grid, with ``outside`` beyond its own voxels. Masks and labels are not blended."""
    mapping = mapping or Mapping(np.eye(4))
    steps = [_affine(np.linalg.inv(scan.affine) @ mapping.matrix), mapping.deformation, _affine(affine)]
    transform = sitk.CompositeTransform([step for step in steps if step is not None])  # the last acts first
    if mapping.deformation is None:
        transform = _affine(np.linalg.inv(scan.affine) @ mapping.matrix @ affine)
    is_image = scan.values.dtype.kind == "f" or scan.values.dtype.itemsize > 1
    image = sitk.GetImageFromArray(scan.values.astype(np.float32 if is_image else np.uint8, copy=False).T)
    interpolator = sitk.sitkLinear if is_image else sitk.sitkNearestNeighbor
    result = sitk.Resample(image, [int(n) for n in shape], transform, interpolator, defaultPixelValue=float(outside))
    values = sitk.GetArrayFromImage(result).T
    return Scan(values if is_image else values.astype(scan.values.dtype, copy=False), affine)


def _affine(matrix: np.ndarray) -> sitk.Transform:
    return sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
