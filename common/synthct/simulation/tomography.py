"""The calls to RTK. Lengths are millimetres from the isocentre, and the gantry turns about the third axis."""

from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np

SOURCE_MM, MAGNIFICATION = 1000.0, 1.5


@dataclass(frozen=True)
class Orbit:
    """The views' angles in degrees, and the detector's even columns and rows as they appear at the isocentre."""

    angles: np.ndarray
    columns: np.ndarray
    rows: np.ndarray


Axes = tuple[np.ndarray, ...]  # the even positions of a volume's voxels along each axis


def project(values: np.ndarray, axes: Axes, orbit: Orbit) -> np.ndarray:
    """``(views, rows, columns)`` integrals of an ``(I, J, K)`` volume along the rays."""
    itk, kind = _itk()
    projector = itk.JosephForwardProjectionImageFilter[kind, kind].New()
    projector.SetInput(0, _projections(np.zeros((len(orbit.angles), len(orbit.rows), len(orbit.columns))), orbit))
    projector.SetInput(1, _volume(values, axes))
    projector.SetGeometry(_geometry(orbit))
    projector.Update()
    return np.asarray(itk.array_from_image(projector.GetOutput()))


def reconstruct(
    integrals: np.ndarray, orbit: Orbit, axes: Axes, extrapolation_mm: float, edge_errors: np.ndarray
) -> np.ndarray:
    """Feldkamp's method, with the weights for a shifted detector or a short arc.

    Args:
        extrapolation_mm: A view that cuts the patient is continued down to zero over this distance.
        edge_errors: ``(2, views)``: how much too high that continuation is on each side, relatively.
    """
    itk, kind = _itk()
    shifted, short = itk.DisplacedDetectorImageFilter[kind].New(), itk.ParkerShortScanImageFilter[kind].New()
    feldkamp, geometry = itk.FDKConeBeamReconstructionFilter[kind].New(), _geometry(orbit)
    for step in (shifted, short, feldkamp):
        step.SetGeometry(geometry)
    shifted.SetInput(_projections(integrals, orbit))
    short.SetInput(shifted.GetOutput())
    short.Update()

    # RTK's own extrapolation mirrors a view, which turns the air beside a whole patient into less than nothing.
    weighted, pitch = itk.array_from_image(short.GetOutput()), orbit.columns[1] - orbit.columns[0]
    added = round(extrapolation_mm / pitch)
    columns = short.GetOutput().GetLargestPossibleRegion().GetIndex()[0] + np.arange(-added, weighted.shape[2] + added)
    wider = Orbit(orbit.angles, orbit.columns[0] + pitch * columns, orbit.rows)
    continued = np.pad(weighted, ((0, 0), (0, 0), (added, added)), "linear_ramp")
    continued[..., :added] *= 1 + edge_errors[0, :, None, None]
    continued[..., added + weighted.shape[2] :] *= 1 + edge_errors[1, :, None, None]
    feldkamp.SetInput(0, _volume(np.zeros([len(axis) for axis in axes]), axes))
    feldkamp.SetInput(1, _projections(continued, wider))
    feldkamp.Update()
    return np.asarray(itk.array_from_image(feldkamp.GetOutput()).transpose(2, 0, 1))


def _itk() -> tuple[Any, Any]:
    import itk  # slow to load

    threads = itk.MultiThreaderBase
    threads.SetGlobalDefaultNumberOfThreads(min(joblib.cpu_count(), threads.GetGlobalDefaultNumberOfThreads()))
    return itk, itk.Image[itk.F, 3]


def _geometry(orbit: Orbit) -> Any:
    geometry = _itk()[0].ThreeDCircularProjectionGeometry.New()
    for angle in orbit.angles:
        geometry.AddProjection(SOURCE_MM, SOURCE_MM * MAGNIFICATION, float(angle % 360))
    return geometry


def _volume(values: np.ndarray, axes: Axes) -> Any:
    return _image(values.transpose(1, 2, 0), (axes[0], axes[2], axes[1]))  # RTK turns about its second axis


def _projections(values: np.ndarray, orbit: Orbit) -> Any:
    return _image(values, (orbit.columns * MAGNIFICATION, orbit.rows * MAGNIFICATION, np.arange(2)))


def _image(values: np.ndarray, axes: Axes) -> Any:
    image = _itk()[0].image_from_array(np.ascontiguousarray(values, np.float32))
    image.SetOrigin([float(axis[0]) for axis in axes])
    image.SetSpacing([float(axis[1] - axis[0]) for axis in axes])
    return image
