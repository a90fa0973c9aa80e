"""A single model's uncertainty: how much its result changes when the patient is mirrored."""

from dataclasses import dataclass
from typing import Any

import torch

from synthct.devices import LARGE_NETWORK
from synthct.inferer import VolumeNetwork
from synthct.predicting.predictor import Predictor
from synthct.transforms.tensors import Data, with_values


@dataclass
class MirroringPredictor(Predictor):
    """Puts that change at ``uncertainty``, in HU on the network's grid. The result itself stays as it is.

    A large network is run only once on a CPU, where the second time would take minutes.
    """

    slicing: Any
    enabled: bool = True

    def infer(self, data: Data) -> Data:
        data = super().infer(data)
        if not self.enabled or _is_slow(self.network):
            return data
        mirrored = self.inferer(data["image"][None].flip(2), self.network)[0].flip(1)
        span_hu = self.slicing.window_hu[1] - self.slicing.window_hu[0]
        return {
            **data,
            "uncertainty": with_values(data["image"], mirrored.sub_(data["pred"].as_tensor()).abs_().mul_(span_hu)),
        }


def _is_slow(network: torch.nn.Module) -> bool:
    if isinstance(network, VolumeNetwork):
        device, count = network.device, network.weight_count
    else:
        device, count = next(network.parameters()).device, sum(map(torch.numel, network.parameters()))
    return device.type == "cpu" and count > LARGE_NETWORK["prediction"]
