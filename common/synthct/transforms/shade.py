"""Random shading of a training crop. Crops are ``(1, H, W)`` in 0..1, where 0 is air."""

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform

from synthct.geometry import resize_slices
from synthct.transforms.tensors import Data


class RandShaded(RandomizableTransform, MapTransform):
    """Multiply an image by a smooth field, as scatter that differs from day to day does.

    Args:
        strength: The largest standard deviation of the field's logarithm, and the largest logarithm of its mean.
    """

    def __init__(self, keys: KeysCollection, strength: float, prob: float = 1.0) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, keys)
        self.strength = strength

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        self.randomize(None)
        if self._do_transform:
            for key in self.key_iterator(data):
                knots = self.R.randint(2, 5)
                spread, mean = self.strength * self.R.uniform((0, -1), (1, 1))
                field = resize_slices(self.R.normal(mean, spread, (knots, knots, 1)), data[key].shape[1:])[..., 0]
                data[key] = (data[key] * torch.from_numpy(np.exp(field))).clamp(0, 1)
        return data
