"""Radiographs of a synthetic CT, in which a physicist sees at a glance whether its skeleton would do for set-up."""

import base64
import io

import numpy as np
from matplotlib.image import imsave

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.geometry import Scan, cubic_grid
from synthct.warp import warp

PIXEL_MM, MOST_VOXELS = 1.0, 8_000_000
BONE_FROM_HU, BONE_WEIGHT = 150, 3.0  # a kilovoltage beam sees bone more strongly than a CT does
VIEWS = {
    "From the front, with the patient's right on the left": 1,
    "From the patient's left, with the front on the left": 0,
}


def radiographs(sct: Scan) -> dict[str, np.ndarray]:
    """By parallel rays along the patient's axes, as pictures in 0..1 with the head up. Air alone has none."""
    body = Scan(sct.values > -500, sct.affine)
    if not body.values.any():
        return {}
    pixel_mm = max(PIXEL_MM, (2 * body.values.sum() * sct.spacing_mm.prod() / MOST_VOXELS) ** (1 / 3))
    hu = np.nan_to_num(warp(sct, *cubic_grid(body, pixel_mm), OUTSIDE_HU).values, nan=OUTSIDE_HU)
    attenuation = (hu + 1000).clip(0) + BONE_WEIGHT * (hu - BONE_FROM_HU).clip(0)
    sums = {title: attenuation.sum(axis).T[::-1] for title, axis in VIEWS.items()}
    return {title: (one / max(np.percentile(one, 99.8), 1)).clip(0, 1) ** 1.5 for title, one in sums.items()}


def as_png(picture: np.ndarray) -> str:
    """In base64."""
    imsave(file := io.BytesIO(), picture, vmin=0, vmax=1, cmap="gray", format="png")
    return base64.b64encode(file.getvalue()).decode()
