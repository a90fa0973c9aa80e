"""What the MR bundle's test modules share."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from synthct.geometry import resample
from synthct.simulation.phantom import draw_head

MR_BUNDLE = Path(__file__).parents[1] / "bundles" / "mr2ct_disentangled"
TINY_MR = {
    "spacing_mm": 8.0,
    "crop_pixels": [28, 28],
    "width": 4,
    "appearance_width": 2,
    "cyclegan_blocks": 1,
    "discriminator_width": 4,
    "discriminator_layers": 2,
    "geometry_discriminator_layers": 1,
    "validation_slices": 9,
    "validate_every": 2,
    "max_steps": 4,
    "keep_failed": True,
}


def small_head(seed=0):
    return draw_head((46, 56, 52), (4.0, 4.0, 4.0), seed)


def rescanned(scan, degrees, spacing_mm, shape):
    """The same anatomy in the same place, on a grid that is turned about the patient's three axes."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing_mm
    centre = scan.affine @ [*((np.array(scan.values.shape) - 1) / 2), 1]
    affine[:3, 3] = centre[:3] - affine[:3, :3] @ ((np.array(shape) - 1) / 2)
    return resample(scan, affine, shape)
