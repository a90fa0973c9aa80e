"""The calls to elastix, which works in RAS millimetres here."""

from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from synthct.errors import FailedCheck
from synthct.registration.volumes import Volume

FEWEST_VOXELS, POLISH_VOXELS = 500, 250_000
NO_OVERLAP = "The registration lost the overlap of the two scans. Check that they match."
COMMON: dict[str, Any] = {
    "Registration": "MultiResolutionRegistration",
    "Metric": "AdvancedMattesMutualInformation",
    "Optimizer": "AdaptiveStochasticGradientDescent",
    "FixedImagePyramid": "FixedSmoothingImagePyramid",
    "MovingImagePyramid": "MovingSmoothingImagePyramid",
    "Interpolator": "LinearInterpolator",
    "ResampleInterpolator": "FinalLinearInterpolator",
    "Resampler": "DefaultResampler",
    "ImageSampler": "RandomSparseMask",
    "NewSamplesEveryIteration": "true",
    "MaximumNumberOfSamplingAttempts": 8,
    "RequiredRatioOfValidSamples": 0.05,
    "AutomaticParameterEstimation": "true",
    "WriteResultImage": "false",
}
RIGID: dict[str, Any] = {
    "Transform": "EulerTransform",
    "AutomaticScalesEstimation": "true",
    "AutomaticTransformInitialization": "false",
    "NumberOfResolutions": 1,
    "NumberOfHistogramBins": 32,
    "MaximumNumberOfIterations": 300,
    "NumberOfSpatialSamples": 2500,
}
# Stochastic steps crawl along a flat valley, such as a turn about a long bone. These go to its lowest point.
POLISH = RIGID | {
    "Optimizer": "QuasiNewtonLBFGS",
    "NewSamplesEveryIteration": "false",
    "ImageSampler": "Full",
    "ErodeFixedMask": "false",  # it is thinned out by then
    "MaximumNumberOfIterations": 25,
    "MaximumNumberOfLineSearchIterations": 6,
    "GradientMagnitudeTolerance": 1e-7,
    "LBFGSUpdateAccuracy": 10,
}
DEFORMABLE = {
    "Registration": "MultiMetricMultiResolutionRegistration",
    "Transform": "BSplineTransform",
    "Metric": ("AdvancedMattesMutualInformation", "TransformBendingEnergyPenalty"),
    "Metric0Weight": 1,
    "Metric1Weight": 50,
    "ErodeMask": "false",
    "FinalGridSpacingInPhysicalUnits": 25,
    "NumberOfResolutions": 2,
    "NumberOfHistogramBins": 48,
    "MaximumNumberOfIterations": 300,
    "NumberOfSpatialSamples": 4000,
}


def rigid(fixed: Volume, mask: np.ndarray, moving: Volume, polish: bool = False) -> np.ndarray:
    """The matrix from fixed to moving points that maximises mutual information within ``mask``."""
    if polish:  # the same voxels in every call, so that each seeks the same point
        mask = ndimage.binary_erosion(mask, iterations=2)
        mask &= np.random.default_rng(0).random(mask.shape) * mask.sum() < POLISH_VOXELS
    found = _run(POLISH if polish else RIGID, fixed, mask, moving)
    (*angles, x, y, z), centre = _numbers(found, "TransformParameters"), _numbers(found, "CenterOfRotationPoint")
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("ZXY", np.array(angles)[[2, 0, 1]]).as_matrix()
    matrix[:3, 3] = np.add(centre, (x, y, z)) - matrix[:3, :3] @ centre
    return matrix


def deformable(fixed: Volume, mask: np.ndarray, moving: Volume) -> sitk.Transform:
    """The same for a smooth B-spline."""
    found = _run(DEFORMABLE, fixed, mask, moving)
    grid = [_numbers(found, name) for name in ("GridSize", "GridOrigin", "GridSpacing", "GridDirection")]
    transform = sitk.BSplineTransform(3)
    transform.SetFixedParameters([number for numbers in grid for number in numbers])
    transform.SetParameters(_numbers(found, "TransformParameters"))
    return transform


def _run(settings: dict[str, Any], fixed: Volume, mask: np.ndarray, moving: Volume) -> Any:
    if mask.sum() < FEWEST_VOXELS:
        raise FailedCheck(NO_OVERLAP)
    import itk

    def image(values: np.ndarray, like: Volume) -> Any:
        result = itk.image_from_array(np.ascontiguousarray(values.T))
        result.SetSpacing(like.spacing_mm.tolist())
        result.SetOrigin(like.affine[:3, 3].tolist())
        result.SetDirection(itk.matrix_from_array(like.affine[:3, :3] / like.spacing_mm))
        return result

    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap({name: list(map(str, np.ravel(value))) for name, value in (COMMON | settings).items()})
    images = image(fixed.values, fixed), image(moving.values, moving)
    method = itk.ElastixRegistrationMethod[type(images[0]), type(images[1])].New()
    method.SetFixedImage(images[0])
    method.SetMovingImage(images[1])
    method.SetFixedMask(image(mask.astype(np.uint8), fixed))
    method.SetMovingMask(image(moving.seen.astype(np.uint8), moving))
    method.SetParameterObject(parameters)
    method.SetLogToConsole(False)
    try:
        method.UpdateLargestPossibleRegion()
    except RuntimeError:
        raise FailedCheck(NO_OVERLAP) from None
    return method.GetTransformParameterObject().GetParameterMap(0)


def _numbers(found: Any, name: str) -> list[float]:
    return [float(text) for text in found[name]]
