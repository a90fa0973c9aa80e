"""One simulated scan, from the CT to the CBCT's values."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from synthct.geometry import bounding_box
from synthct.simulation.acquisition import DETECTOR_MM, Acquisition
from synthct.simulation.batches import seeded, side_by_side
from synthct.simulation.beam import Rays, edge_errors, measured_mm
from synthct.simulation.patient import COUCH_MM, bone_part, draw_motion, moved, with_couch
from synthct.simulation.tomography import SOURCE_MM, Axes, Orbit, project, reconstruct

VIEWS_PER_PIXEL = 2.2  # across the field of view; more views than that change nothing
BONE_VIEW_STEP = 4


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

    degrees, columns = (torch.tensor(values, dtype=torch.float32) for values in (orbit.angles, orbit.columns))
    rays = Rays(degrees.view(1, -1, 1, 1), columns.view(1, 1, 1, -1), orbit.rows[1] - orbit.rows[0], torch.tensor(True))
    scanner = side_by_side([settings])
    with seeded(random):
        measured = measured_mm(torch.from_numpy(thickness)[None], torch.from_numpy(of_bone)[None], rays, scanner)
    errors = edge_errors(rays.degrees, scanner).flatten(1).numpy()
    found = reconstruct(measured[0].numpy(), orbit, shown, settings.extrapolation_mm, errors)
    # Projecting and reconstructing each blur by a linear interpolation, which is no scanner's doing.
    found -= ndimage.laplace(found, mode="nearest") / 6
    return ndimage.gaussian_filter(found, [settings.blur_mm / (axis[1] - axis[0]) for axis in shown])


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
