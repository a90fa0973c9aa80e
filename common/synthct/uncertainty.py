"""A single model's uncertainty: how much its result changes when the patient is mirrored."""

from dataclasses import dataclass
from typing import Any

import torch

from synthct.devices import LARGE_NETWORK
from synthct.prediction import Predictor
from synthct.transforms.tensors import Data, with_values


@dataclass
class MirroringPredictor(Predictor):
    """Puts that change at ``uncertainty``, in HU on the network's grid. The result itself stays as it is.

    A large network is run only once on a CPU, where the second time would take minutes.
    """

    slicing: Any
    enabled: bool = True

    def infer(self, data: Data) -> Data:
        data, weights = super().infer(data), list(self.network.parameters())
        if not self.enabled or (weights[0].is_cpu and sum(map(torch.numel, weights)) > LARGE_NETWORK["prediction"]):
            return data
        mirrored = self.inferer(data["image"].as_tensor()[None].flip(2), self.network)[0].flip(1)
        span_hu = self.slicing.window_hu[1] - self.slicing.window_hu[0]
        return {
            **data,
            "uncertainty": with_values(data["image"], mirrored.sub_(data["pred"].as_tensor()).abs_().mul_(span_hu)),
        }
