"""From a scan to its synthetic CT, in a data dictionary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from monai.inferers import Inferer
from monai.transforms import Compose

from synthct.slicing import Slicing
from synthct.transforms.pipeline import postprocessing, to_slices
from synthct.transforms.tensors import Data, with_values

Step = Callable[[Any], Any]


@dataclass
class Predictor:
    """Takes a data dictionary, and returns it with the synthetic CT at ``pred``."""

    preprocessing: Step
    network: torch.nn.Module
    inferer: Inferer
    postprocessing: Step

    @classmethod
    def after_reading(cls, slicing: Slicing, network: torch.nn.Module, inferer: Inferer) -> "Predictor":
        """The predictor for a scan that is already read, in HU and outlined."""
        slices = Compose(to_slices(slicing))
        return cls(slices, network, inferer, postprocessing(slicing, slices))

    def __call__(self, data: Data) -> Data:
        return self.postprocessing(self.infer(self.preprocessing(data)))

    def infer(self, data: Data) -> Data:
        output = self.inferer(data["image"][None], self.network)
        return {**data, "pred": with_values(data["image"], output[0])}
