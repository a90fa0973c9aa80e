"""Random changes to a CBCT training crop. Crops are ``(1, H, W)`` in 0..1, where 0 is air."""

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform

from synthct.geometry import resize_slices
from synthct.model import Slicing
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


class RandGasPocketd(RandomizableTransform, MapTransform):
    """Put the same pocket of gas into the soft tissue of both ``image`` and ``label``.

    Real gas has mostly moved between a pair's scans and is left out of the loss, so without this a
    network hardly sees what gas should become. In the CBCT, scatter leaves it part of the tissue's level.
    """

    RADIUS_MM = (4.0, 40.0)
    SCATTER_SHARE = (0.0, 0.5)

    def __init__(self, slicing: Slicing, prob: float) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, ("image", "label"))
        self.spacing_mm = slicing.spacing_mm
        self.per_hu = 1 / (slicing.window_hu[1] - slicing.window_hu[0])

    def __call__(self, data: Data) -> Data:
        self.randomize(None)
        image, label = data["image"], data["label"]
        soft = np.argwhere(
            (np.abs(np.asarray(label[0]) / self.per_hu - 1024) < 150) & (np.asarray(data["counted"][0]) > 0)
        )
        if not self._do_transform or len(soft) == 0:
            return data
        offsets = (np.moveaxis(np.indices(image.shape[1:]), 0, -1) - soft[self.R.randint(len(soft))]) * self.spacing_mm
        radii = np.exp(self.R.uniform(*np.log(self.RADIUS_MM))) * np.array([1, self.R.uniform(0.5, 1)])
        angle = self.R.uniform(0, np.pi)
        turned = offsets @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        depth_mm = (1 - np.linalg.norm(turned / radii, axis=-1)) * radii[1]
        gas = torch.from_numpy(np.clip(0.5 + depth_mm / (1.5 * self.spacing_mm), 0, 1).astype(np.float32))
        air = 24 * self.per_hu
        return {
            **data,
            "image": image - gas * (1 - self.R.uniform(*self.SCATTER_SHARE)) * (image - air).clamp(min=0),
            "label": label - gas * (label - air).clamp(min=0),
        }
