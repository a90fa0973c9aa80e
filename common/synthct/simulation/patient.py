"""What lies in the beam: the patient on a treatment couch, moving a little. Densities are 0 in air and 1 in water."""

from typing import TypeVar

import numpy as np
import torch
from scipy import ndimage

from synthct.simulation.beam import CT_BONE, CT_WATER
from synthct.simulation.tomography import Axes

COUCH_MM, COUCH_WIDTH_MM, SHELL_MM = 50.0, 500.0, 2.0
SHELL, FOAM = 1.3, 0.05
MOTION_SCALE_MM = 50.0

Values = TypeVar("Values", np.ndarray, torch.Tensor)


def with_couch(density: np.ndarray, axes: Axes, top_mm: float, weight: float) -> np.ndarray:
    """Two carbon shells around foam, behind ``top_mm`` on the second axis."""
    depth, pixel = axes[1] - top_mm, axes[1][1] - axes[1][0]

    def layer(first: float, last: float) -> np.ndarray:
        return (np.minimum(depth + pixel / 2, last) - np.maximum(depth - pixel / 2, first)).clip(0) / pixel

    profile = SHELL * (layer(0, SHELL_MM) + layer(COUCH_MM - SHELL_MM, COUCH_MM)) + FOAM * layer(0, COUCH_MM)
    couch = weight * np.outer(np.abs(axes[0]) < COUCH_WIDTH_MM / 2, profile)
    return density + couch[..., None].astype(np.float32)


def bone_part(density: Values) -> Values:
    """What is denser than any soft tissue is taken as water mixed with cortical bone."""
    return (density - 1.1).clip(0) * (CT_BONE / (CT_BONE - CT_WATER))


def draw_motion(density: np.ndarray, axes: Axes, size_mm: float, random: np.random.Generator) -> np.ndarray:
    """``(3, I, J, 1)`` smooth shifts in voxels, which fade towards the back, since that rests on the couch."""
    spacing = np.array([axis[1] - axis[0] for axis in axes])
    field = ndimage.gaussian_filter(
        random.normal(size=(3, *density.shape[:2])), (0, *MOTION_SCALE_MM / 2 / spacing[:2])
    )
    front, back = axes[1][np.flatnonzero(density.max(axis=(0, 2)) > 0.5)[[0, -1]]]
    field *= size_mm / field.std() * ((back - axes[1]) / max(back - front, 1)).clip(0, 1) ** 2
    return (field / spacing[:, None, None])[..., None].astype(np.float32)


def moved(density: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(density, np.indices(density.shape, np.float32) + shifts, order=1, mode="nearest")
