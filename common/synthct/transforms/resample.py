"""To a model's pixel size and back, without losing the scan's own resolution."""

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys

from synthct.geometry import resize_slices, size_at_spacing
from synthct.transforms.tensors import Data, as_scan, with_values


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
    """Give a prediction made at a model's pixel size the detail of the scan itself.

    ``key`` holds two channels on the scan's grid: the network's output and its input, both resampled
    back. The scan at ``source_key`` is corrected by the change between the two. All are in 0..1.
    """

    def __init__(self, key: str = "pred", source_key: str = "source") -> None:
        super().__init__(key)
        self.source_key = source_key

    def __call__(self, data: Data) -> Data:
        source = data[self.source_key]
        output, blurred = data[self.keys[0]].as_tensor().cpu()
        return {**data, self.keys[0]: with_values(source, output + (source.as_tensor().cpu()[0] - blurred))}
