"""One simulated scan, from the CT to the CBCT's values."""

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from synthct.anatomy.calibration import AIR_HU
from synthct.geometry import bounding_box
from synthct.simulation.acquisition import Acquisition
from synthct.simulation.beam import measured_mm
from synthct.simulation.patient import COUCH_MM, bone_part, draw_motion, moved, with_couch
from synthct.simulation.tomography import SOURCE_MM, Axes, Orbit, project, reconstruct

DETECTOR_MM = 265.0  # its width at the isocentre
VIEWS_PER_PIXEL = 2.2  # across the field of view; more views than that change nothing
BONE_VIEW_STEP = 4
CONTRAST_SCALES_MM = (5.0, 15.0)  # coarser than the blur, and finer than the shading


def field_of_view(axes: Axes, settings: Acquisition) -> np.ndarray:
    """The voxels that every view sees: a cylinder with a cone at each end."""
    radius = np.hypot(axes[0][:, None], axes[1])[..., None]
    return (radius <= settings.view_mm / 2) & (np.abs(axes[2]) <= settings.length_mm / 2 * (1 - radius / SOURCE_MM))


def scan_patient(
    density: np.ndarray, axes: Axes, shown: Axes, settings: Acquisition, random: np.random.Generator
) -> np.ndarray:
    """The densities that a scanner finds on the grid ``shown``, whose pixels are the detector's.

    Args:
        density: The patient alone, on the grid ``axes``. It is taken to go on unchanged beyond its slices.
    """
    orbit = _orbit(shown, settings)
    top_mm = axes[1][bounding_box(density > 0.5)[1].stop - 1] + (axes[1][1] - axes[1][0]) / 2
    density, axes = _in_beam(density, axes, orbit, top_mm)

    phases = np.zeros(len(orbit.angles))
    if settings.motion_mm:
        turns = np.linspace(0, settings.motion_cycles, len(phases)) + random.random()
        phases = np.rint(np.sin(2 * np.pi * turns))
    shifts = draw_motion(density, axes, settings.motion_mm, random)
    thickness = np.empty((len(orbit.angles), len(orbit.rows), len(orbit.columns)), np.float32)
    for phase in np.unique(phases):
        pose = with_couch(moved(density, phase * shifts) if phase else density, axes, top_mm, settings.couch)
        thickness[phases == phase] = project(pose, axes, replace(orbit, angles=orbit.angles[phases == phase]))

    # Bone only corrects the attenuation, so a few views of it are enough.
    few = np.linspace(orbit.angles[0], orbit.angles[-1], len(orbit.angles) // BONE_VIEW_STEP)
    of_bone = project(bone_part(density), axes, replace(orbit, angles=few))
    of_bone = np.minimum(ndimage.zoom(of_bone, (len(orbit.angles) / len(few), 1, 1), order=1), thickness)

    measured = measured_mm(thickness, of_bone, orbit, settings, random)
    found = reconstruct(measured, orbit, shown, settings.extrapolation_mm, _edge_errors(orbit, settings))
    # Projecting and reconstructing each blur by a linear interpolation, which is no scanner's doing.
    found -= ndimage.laplace(found, mode="nearest") / 6
    return ndimage.gaussian_filter(found, [settings.blur_mm / (axis[1] - axis[0]) for axis in shown])


def in_grey_scale(
    found: np.ndarray, true: np.ndarray, seen: np.ndarray, pixel_mm: float, settings: Acquisition
) -> np.ndarray:
    """HU as the vendor has calibrated them, and air outside the field of view.

    Scatter lifts the air inside a body. A calibration on a phantom with inserts takes some of that away again.
    """
    gain, soft = 1000.0, seen & (np.abs(true - 1) < 0.15)
    if settings.tissue_hu is not None and soft.any():
        level = max(float(np.median(found[soft] / true[soft])), 0.1)
        lift = settings.contrast_restored * np.clip(level - _contrast(found, true, seen, pixel_mm), 0, 0.6 * level)
        found, gain = found - lift, (settings.tissue_hu - settings.air_hu) / (level - lift)
    return np.where(seen, (settings.air_hu + gain * found).clip(AIR_HU), AIR_HU).astype(np.float32)


def _contrast(found: np.ndarray, true: np.ndarray, seen: np.ndarray, pixel_mm: float) -> float:
    """How much the scan changes with the true density, away from the view's rim."""
    fine, coarse = (np.array([mm, mm, 0]) / pixel_mm for mm in CONTRAST_SCALES_MM)
    shown, real = (ndimage.gaussian_filter(v, fine) - ndimage.gaussian_filter(v, coarse) for v in (found, true))
    weights = real * (ndimage.gaussian_filter((seen & (true > 0.02)).astype(np.float32), coarse) > 0.97)
    return float((weights * shown).sum() / total) if (total := (weights * real).sum()) > 0 else np.inf


def _edge_errors(orbit: Orbit, settings: Acquisition) -> np.ndarray:
    """A scanner misjudges what lies beyond its view, by an amount that changes around the rim."""
    rim = np.radians(orbit.angles + np.array([[-90], [90]]))
    waves = (np.ones_like(rim), np.cos(rim), np.sin(rim), np.cos(2 * rim), np.sin(2 * rim))
    return np.tensordot(settings.edge_errors, waves, 1)


def _orbit(shown: Axes, settings: Acquisition) -> Orbit:
    """With only the rows that see the slices of ``shown``."""
    pixel, row, radius = shown[0][1] - shown[0][0], shown[2][1] - shown[2][0], settings.view_mm / 2
    reach = math.ceil(radius / math.sqrt(1 - (radius / SOURCE_MM) ** 2) / pixel) + 1
    overlap = max(4, round(DETECTOR_MM / pixel) - reach, reach // 6) if settings.half_fan else reach
    heights = np.outer(shown[2][[0, -1]], SOURCE_MM / (SOURCE_MM + np.array([-radius, radius])))
    low, high = np.clip([heights.min(), heights.max()], -settings.length_mm / 2, settings.length_mm / 2)
    enough = VIEWS_PER_PIXEL * settings.view_mm / pixel * max(settings.arc_degrees / 360, 0.75)
    turned = np.linspace(0, settings.arc_degrees, min(settings.views, round(enough)), settings.arc_degrees < 360)
    rows = np.arange(math.floor(low / row) - 1, math.ceil(high / row) + 2) * row
    return Orbit(settings.start_degrees + turned, np.arange(-overlap, reach + 1) * pixel, rows)


def _in_beam(density: np.ndarray, axes: Axes, orbit: Orbit, couch_top_mm: float) -> tuple[np.ndarray, Axes]:
    """The part that the rays cross, with room for the couch and for motion."""
    box = bounding_box(density > 0.02)
    left, right, front = axes[0][box[0].start] - 15, axes[0][box[0].stop - 1] + 15, axes[1][box[1].start] - 15
    radius = math.hypot(max(-left, right), max(-front, couch_top_mm + COUCH_MM))
    heights = np.outer(orbit.rows[[0, -1]], 1 + np.array([-radius, radius]) / SOURCE_MM)
    wanted = ((left, right), (front, couch_top_mm + COUCH_MM), (heights.min(), heights.max()))
    indices, new_axes = [], []
    for axis, (low, high) in zip(axes, wanted, strict=True):
        step = axis[1] - axis[0]
        indices.append(np.arange(math.floor((low - axis[0]) / step) - 1, math.ceil((high - axis[0]) / step) + 2))
        new_axes.append(axis[0] + step * indices[-1])
    padded = np.pad(density, ((1, 1), (1, 1), (0, 0)))
    taken = [(index + pad).clip(0, n - 1) for index, pad, n in zip(indices, (1, 1, 0), padded.shape, strict=True)]
    return padded[np.ix_(*taken)], tuple(new_axes)
