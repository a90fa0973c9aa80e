"""A single model's uncertainty: how much its result changes when the patient is mirrored."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from synthct.devices import LARGE_NETWORK
from synthct.inferer import VolumeNetwork
from synthct.predicting.predictor import Predictor
from synthct.slicing import Slicing
from synthct.transforms.tensors import Data, with_values

MIRRORED_PIXELS, MOST_STEP = 2**20, 5


@dataclass
class MirroringPredictor(Predictor):
    """Puts that change at ``uncertainty``, in HU on the network's grid. The result itself stays as it is.

    A large network is run only once on a CPU, where the second time would take minutes. Of a large stack of axial
    slices only up to every fifth is mirrored, and stands for its neighbours.
    """

    slicing: Any
    enabled: bool = True

    def infer(self, data: Data) -> Data:
        data = super().infer(data)
        if not self.enabled or _is_slow(self.network):
            return data
        image, step = data["image"], 1
        if isinstance(self.slicing, Slicing) and not isinstance(self.network, VolumeNetwork):
            step = min(MOST_STEP, math.ceil(image.numel() / MIRRORED_PIXELS))
        mirrored = self.inferer(image[None, ..., ::step].flip(2), self.network)[0].flip(1)
        span_hu = self.slicing.window_hu[1] - self.slicing.window_hu[0]
        change = mirrored.sub_(data["pred"].as_tensor()[..., ::step]).abs_().mul_(span_hu)
        nearest = ((torch.arange(image.shape[-1]) + step // 2) // step).clamp(max=change.shape[-1] - 1)
        return {**data, "uncertainty": with_values(image, change.as_subclass(torch.Tensor)[..., nearest])}


def _is_slow(network: torch.nn.Module) -> bool:
    if isinstance(network, VolumeNetwork):
        device, count = network.device, network.weight_count
    else:
        device, count = next(network.parameters()).device, sum(map(torch.numel, network.parameters()))
    return device.type == "cpu" and count > LARGE_NETWORK["prediction"]
