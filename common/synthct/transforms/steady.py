"""Keeping a 2D network's correction from jumping between slices."""

import math

import numpy as np
from monai.transforms import MapTransform

from synthct.geometry import resize_slices, size_at_spacing
from synthct.slabs import by_slabs, slabs
from synthct.slicing import Slicing
from synthct.transforms.tensors import Data, as_scan, with_values

CELL_MM = 6.0
ALONG_MM, ALIKE_HU = 4.0, 25.0  # deviations of Gaussians: of a neighbour's distance, and of how its scan differs
SOFT_HU = 200.0  # from water
LEAST_SHARE = 0.05  # a cell with less soft tissue is hardly changed


class SteadyCorrectiond(MapTransform):
    """Average the soft tissue's correction, ``pred`` less ``image``, over neighbouring slices whose scan is alike.

    A network that sees one slice at a time draws stripes in the other planes. Only the correction is averaged, and
    only its coarse part, so the scan's own detail along the patient stays as it is. Where the scan itself jumps, as
    at the cone's ends, the correction must jump too.
    """

    def __init__(self, slicing: Slicing) -> None:
        super().__init__(("pred", "image"))
        self.low, self.span = slicing.window_hu[0], slicing.window_hu[1] - slicing.window_hu[0]

    def __call__(self, data: Data) -> Data:
        pred, image = as_scan(data["pred"]).values.copy(), as_scan(data["image"])
        size = size_at_spacing(pred.shape, image.spacing_mm, CELL_MM)
        soft = by_slabs(lambda output: np.abs(self.low + self.span * output) < SOFT_HU, pred)
        share, made, given = (
            by_slabs(lambda values, mask: resize_slices(values * mask, size), one, soft)
            for one in (soft, pred, image.values)
        )
        made, given = (self.span * one / share.clip(1e-3) for one in (made, given))
        change = _averaged(made - given, given, share, float(image.spacing_mm[2])) - (made - given)
        change *= share / (share + LEAST_SHARE) / self.span
        for part in slabs(pred.shape):
            pred[..., part] += resize_slices(change[..., part], pred.shape[:2]) * (image.values[..., part] > 0)
        return {**data, "pred": with_values(data["pred"], pred)}


def _averaged(correction: np.ndarray, scan: np.ndarray, share: np.ndarray, slice_mm: float) -> np.ndarray:
    """A bilateral filter along the last axis, guided by the scan. Both are in HU."""
    weight = share + 1e-6
    total = correction * weight
    for step in range(1, min(int(2.5 * ALONG_MM / slice_mm) + 1, scan.shape[2])):
        below, above = np.s_[..., :-step], np.s_[..., step:]
        likeness = np.exp(-0.5 * ((scan[below] - scan[above]) / ALIKE_HU) ** 2)
        likeness *= math.exp(-0.5 * (step * slice_mm / ALONG_MM) ** 2)
        for own, other in ((below, above), (above, below)):
            total[own] += likeness * share[other] * correction[other]
            weight[own] += likeness * share[other]
    return np.asarray(total / weight)
