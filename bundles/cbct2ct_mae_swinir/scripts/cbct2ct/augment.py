"""Random changes to a CBCT training crop. Crops are ``(1, H, W)`` in 0..1, where 0 is air."""

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, RandomizableTransform
from torch.nn import functional as F

from synthct.slicing import Slicing
from synthct.transforms.tensors import Data


class RandWarpd(RandomizableTransform, MapTransform):
    """Turn, stretch and shift square crops alike. It is ten times faster than ``RandAffined`` on crops this small.

    Args:
        keys: The last is a mask.
        strength: The largest relative zoom, and the largest rotation in radians.
    """

    def __init__(self, keys: KeysCollection, strength: float, prob: float) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, keys)
        self.strength = strength

    def __call__(self, data: Data) -> Data:
        self.randomize(None)
        if not self._do_transform:
            return data
        angle, *rest = self.R.uniform(-self.strength, self.strength, 5)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = torch.tensor(np.c_[turn * np.add(rest[:2], 1), np.divide(rest[2:], 2)], dtype=torch.float32)
        crops = torch.cat([data[key].as_subclass(torch.Tensor) for key in self.keys])[None]
        warped = F.grid_sample(crops, F.affine_grid(matrix[None], list(crops.shape), False), align_corners=False)[0]
        warped[-1].round_()
        return {**data, **dict(zip(self.keys, warped[:, None], strict=True))}


class RandInsertd(RandomizableTransform, MapTransform):
    """Draw the same ellipse into the soft tissue of both ``image`` and ``label``.

    What is small and stark seldom lies in the same place in a real pair, so a network that sees only
    real pairs learns to erase it.
    """

    radius_mm: tuple[float, float]

    def __init__(self, slicing: Slicing, prob: float) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, ("image", "label"))
        self.spacing_mm = slicing.spacing_mm
        self.per_hu = 1 / (slicing.window_hu[1] - slicing.window_hu[0])

    def fill(self, image: torch.Tensor, label: torch.Tensor, share: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Both crops with the insert, given each pixel's share of it."""
        raise NotImplementedError

    def __call__(self, data: Data) -> Data:
        self.randomize(None)
        if not self._do_transform:
            return data
        image, label, counted = (data[key].as_subclass(torch.Tensor) for key in ("image", "label", "counted"))
        soft = ((label[0] / self.per_hu - 1024).abs() < 150) & (counted[0] > 0)
        if not soft.any():
            return data
        centre = soft.nonzero()[self.R.randint(int(soft.sum()))].numpy() + self.R.uniform(-0.5, 0.5, 2)
        offsets = (np.moveaxis(np.indices(soft.shape), 0, -1) - centre) * self.spacing_mm
        radii = np.exp(self.R.uniform(*np.log(self.radius_mm))) * np.array([1, self.R.uniform(0.5, 1)])
        angle = self.R.uniform(0, np.pi)
        turned = offsets @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        depth_mm = (1 - np.linalg.norm(turned / radii, axis=-1)) * radii[1]
        share = np.clip(0.5 + depth_mm / (1.5 * self.spacing_mm), 0, 1).astype(np.float32)
        image, label = self.fill(image, label, torch.from_numpy(share))
        return {**data, "image": image.clamp(0, 1), "label": label.clamp(0, 1)}


class RandGasPocketd(RandInsertd):
    """Gas. In the CBCT, scatter leaves it up to half of the tissue's level."""

    radius_mm = (4.0, 40.0)

    def fill(self, image: torch.Tensor, label: torch.Tensor, share: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        air, contrast = 24 * self.per_hu, self.R.uniform(0.5, 1)
        return image - share * contrast * (image - air).clamp(min=0), label - share * (label - air).clamp(min=0)


class RandDenseSpotd(RandInsertd):
    """A marker, a stent or a calcification, which the CBCT's shading dims as it dims the tissue around."""

    radius_mm = (2.0, 12.0)

    def added_hu(self) -> float:
        return self.R.uniform(600, 3000)

    def fill(self, image: torch.Tensor, label: torch.Tensor, share: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        added = share * (label > 500 * self.per_hu) * self.added_hu() * self.per_hu
        shading = (image * share).sum() / (label * share).sum().clamp(min=1e-6)
        return image + added * shading, label + added


class RandRegiond(RandDenseSpotd):
    """An organ or a lesion of any size, from faint to as dense as contrast agent or as light as dense lung."""

    radius_mm = (1.5, 45.0)

    def added_hu(self) -> float:
        return float(self.R.choice([-1, 1]) * np.exp(self.R.uniform(np.log(40), np.log(600))))
