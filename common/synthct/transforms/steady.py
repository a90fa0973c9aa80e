"""Keeping a 2D network's correction from jumping between slices."""

import numpy as np
from monai.transforms import MapTransform
from scipy import ndimage

from synthct.geometry import resize_slices, size_at_spacing
from synthct.slabs import by_slabs, slabs
from synthct.slicing import Slicing
from synthct.transforms.tensors import Data, as_scan, with_values

CELL_MM = 6.0
ALONG_MM = 4.0  # the deviation of a Gaussian
SOFT_HU = 200.0  # from water
MOST_HU = 50.0  # a larger jump is taken to be the scan's own, as at the cone's ends


class SteadyCorrectiond(MapTransform):
    """Average the soft tissue's correction, ``pred`` less ``image``, over neighbouring slices.

    A network that sees one slice at a time draws stripes in the other planes. Only the correction is averaged, and
    only its coarse part, so the scan's own detail along the patient stays as it is.
    """

    def __init__(self, slicing: Slicing) -> None:
        super().__init__(("pred", "image"))
        self.low, self.span = slicing.window_hu[0], slicing.window_hu[1] - slicing.window_hu[0]

    def __call__(self, data: Data) -> Data:
        pred, image = as_scan(data["pred"]).values.copy(), as_scan(data["image"])
        size = size_at_spacing(pred.shape, image.spacing_mm, CELL_MM)

        def is_soft(output: np.ndarray) -> np.ndarray:
            return np.abs(self.low + self.span * output) < SOFT_HU

        share = by_slabs(lambda output: resize_slices(is_soft(output), size), pred)
        own = by_slabs(
            lambda output, given: resize_slices((output - given) * is_soft(output), size), pred, image.values
        )
        total, weight = (ndimage.gaussian_filter1d(one, ALONG_MM / image.spacing_mm[2], 2) for one in (own, share))
        change = (total / weight.clip(1e-3) * share - own) / (share + 0.05)
        change = change.clip(-MOST_HU / self.span, MOST_HU / self.span)
        for part in slabs(pred.shape):
            pred[..., part] += resize_slices(change[..., part], pred.shape[:2]) * (image.values[..., part] > 0)
        return {**data, "pred": with_values(data["pred"], pred)}
