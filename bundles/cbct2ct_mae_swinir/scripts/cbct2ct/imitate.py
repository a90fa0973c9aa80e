"""The cheap form of the simulator, as random changes to a training crop. Crops are ``(1, H, W)`` in 0..1."""

import numpy as np
import torch
from monai.transforms import MapTransform, RandomizableTransform

from synthct.anatomy.calibration import AIR_HU
from synthct.simulation.imitation import imitate, narrow_view
from synthct.slicing import Slicing
from synthct.transforms.tensors import Data


class RandImitateCBCTd(RandomizableTransform, MapTransform):
    """Replace ``image`` by ``label`` with a CBCT's shading."""

    def __init__(self, slicing: Slicing, prob: float) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, ("image", "label"))
        self.spacing_mm, (low, high) = slicing.spacing_mm, slicing.window_hu
        self.air, self.per_density = (AIR_HU - low) / (high - low), -AIR_HU / (high - low)

    def changed(self, image: np.ndarray, label: np.ndarray, body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The CBCT's densities and the body that it shows, given both scans' densities."""
        return imitate(label, body, self.spacing_mm, self.R), body

    def __call__(self, data: Data) -> Data:
        self.randomize(None)
        image, label = (data[key][0].as_subclass(torch.Tensor).numpy() for key in self.keys)
        if not self._do_transform or not (body := image > 0).any():
            return data
        densities = (((values - self.air) / self.per_density).clip(0) for values in (image, label))
        density, body = self.changed(next(densities), next(densities), body)
        crops = {"image": self.air + self.per_density * density, "label": label}
        return data | {key: torch.from_numpy(crop * body)[None].clamp(max=1) for key, crop in crops.items()}


class RandNarrowViewd(RandImitateCBCTd):
    """Cut both scans of a trunk to a full fan's view, and spoil the rim of ``image``."""

    def changed(self, image: np.ndarray, label: np.ndarray, body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return narrow_view(image, body, self.spacing_mm, self.R)
