"""To a model's pixel size and back, without losing the scan's own resolution."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys
from scipy import ndimage

from synthct.body import widened
from synthct.geometry import Scan, resize_slices, size_at_spacing
from synthct.transforms.tensors import Data, as_scan, in_order_of, with_values


class ResampleSlicesd(MapTransform, InvertibleTransform):
    """Resample the first two axes to about ``spacing_mm``, over the same extent. Slices do not mix.

    Unlike ``Spacingd`` it averages when it shrinks, so that noise and thin bone do not alias.
    """

    def __init__(self, keys: KeysCollection, spacing_mm: float, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.spacing_mm = spacing_mm

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            shape = tuple(data[key].shape[1:3])
            data[key] = _resized(data[key], size_at_spacing(shape, as_scan(data[key]).spacing_mm, self.spacing_mm))
            self.push_transform(data[key], orig_size=shape)
        return data

    def inverse(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            data[key] = _resized(data[key], self.pop_transform(data[key])[TraceKeys.ORIG_SIZE])
        return data


def _resized(tensor: MetaTensor, size: tuple[int, int]) -> MetaTensor:
    resized = with_values(
        tensor, np.stack([resize_slices(values, size) for values in tensor.as_tensor().cpu().numpy()])
    )
    to_old = torch.eye(4, dtype=torch.float64)
    for axis in range(2):
        to_old[axis, axis] = tensor.shape[axis + 1] / size[axis]
        to_old[axis, 3] = (to_old[axis, axis] - 1) / 2
    resized.affine = tensor.affine.cpu() @ to_old
    return resized


class RestoreDetaild(MapTransform):
    """Give a prediction made at a model's pixel size the skin and the strong edges of the scan itself.

    ``pred`` has three channels that were resampled back to the scan's grid: the network's output, its
    input, and each pixel's share of body. What resampling took from the input, ``source``, is returned
    to the output where it stands out from noise, as at gas, bone and markers. Where the scan's pixels
    are the model's own, the result is the network's output.
    """

    NOISE_HU = 80.0  # detail of this height is halved
    NOISE_SIGMA_MM = 1.0
    SKIN_MM = 2.0  # partial volumes at the outline are no detail
    FLOOR_HU = 80.0  # keeps the gain steady in gas

    def __init__(self, window_hu: Sequence[float]) -> None:
        super().__init__(("pred", "source", "body"))
        self.per_hu = 1 / (window_hu[1] - window_hu[0])

    def __call__(self, data: Data) -> Data:
        source, body = as_scan(data["source"]).oriented(), as_scan(data["body"]).oriented().values
        output, blurred, share = (
            Scan(channel, as_scan(data["source"]).affine).oriented().values
            for channel in data["pred"].as_tensor().cpu().numpy()
        )
        share = share.clip(0.1, 1)  # resampling mixed air into the skin
        output, blurred, floor = output.clip(0) / share, blurred / share, self.FLOOR_HU * self.per_hu

        gain = np.minimum((output + floor) / (blurred + floor), 3)  # shading dims detail as it dims tissue
        detail = (source.values - blurred) * gain * ~widened(~body, self.SKIN_MM, source.spacing_mm)
        power = ndimage.gaussian_filter(detail, (*(self.NOISE_SIGMA_MM / source.spacing_mm[:2]), 0)) ** 2
        output += detail * power / (power + (self.NOISE_HU * self.per_hu) ** 2)
        return {**data, "pred": in_order_of(data["source"], Scan(output, source.affine))}
