"""The pictures of a check's report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.geometry import Scan, bounding_box, corner_indices, cropped
from synthct.qa import Place
from synthct.qa.images import Images
from synthct.report.viewer import MARGINS_MM, Layer, viewer
from synthct.warp import warp

FARTHEST_MM = np.array([250, 250, 600])  # beyond the source. A misplaced image must not make the pictures huge.


def view_of(images: Images, sct: Scan, places: Sequence[Place]) -> dict[str, Any]:
    """The source and all of the synthetic CT, on the source's own voxels. The other layers are on the check's."""
    sct, picture, is_mr = _along(images.picture, sct), images.picture, images.modality == "mr"
    layers = [Layer(images.modality.upper(), picture, "mr" if is_mr else "hu"), Layer.of("Synthetic CT", sct)]

    def add(title: str, values: np.ndarray, kind: str) -> None:
        layers.append(Layer.of(title, Scan(values, images.affine), kind))

    if not is_mr:
        add("Synthetic CT − CBCT", (images.sct - images.source.clip(OUTSIDE_HU)) * images.seen, "difference")
    if images.planning is not None:
        add("Planning CT", images.planning, "hu")
        add("Synthetic CT − planning CT", np.nan_to_num(images.sct - images.planning), "difference")
    if images.uncertainty is not None:
        add("Uncertainty", images.uncertainty, "uncertainty")

    to_sct = np.linalg.solve(sct.affine, images.affine)
    body = np.argwhere(images.outline)
    ends = (to_sct @ np.array([(*body.min(axis=0), 1), (*body.max(axis=0), 1)]).T)[:3]
    shown = sct.values > -500
    shown[tuple(np.rint(ends).astype(int).clip(0, np.array(shown.shape)[:, None] - 1))] = True
    return viewer(layers, Scan(shown, sct.affine), (to_sct @ (*np.median(body, axis=0), 1))[:3], places)


def _along(source: Scan, sct: Scan) -> Scan:
    """The synthetic CT on the source's grid, which is extended to hold all of its body."""
    sct = sct.oriented(contiguous=False)
    if (body := sct.values > -500).any():
        sct = cropped(sct, bounding_box(body, (MARGINS_MM + 12) / sct.spacing_mm))
    corners = (np.linalg.solve(source.affine, sct.affine) @ corner_indices(sct.values.shape))[:3]
    farthest, size = FARTHEST_MM / source.spacing_mm, np.array(source.values.shape)
    first = np.rint(corners.min(axis=1).clip(-farthest, 0))
    shape = np.rint(corners.max(axis=1).clip(size - 1, size + farthest)) + 1 - first
    affine = source.affine.copy()
    affine[:, 3] = source.affine @ (*first, 1)
    return warp(sct, affine, shape, OUTSIDE_HU)
