"""Several models as one. They may differ in network and pixel size, so they meet in HU on the scan's grid."""

from collections.abc import Sequence
from pathlib import Path

import torch

from synthct.checks import check_choice
from synthct.errors import Refusal
from synthct.model import Model, NetworkBuilder, load_model
from synthct.predicting.predictor import Predictor, Step
from synthct.transforms.outline import FillOutsided
from synthct.transforms.tensors import Data, with_values

METHODS = ("mean", "weighted", "weighted_per_model")


def combine(outputs: torch.Tensor, method: str) -> torch.Tensor:
    """Combine M models' HU for the same voxels, given as ``(M, voxels)``.

    A weight is the inverse of an output's distance from the mean: voxel by voxel for ``weighted``, and
    averaged over the voxels for ``weighted_per_model``.
    """
    mean = outputs.mean(0)
    if method == "mean":
        return mean
    distance = (outputs - mean).abs_()
    if method == "weighted_per_model":
        distance = distance.mean(1, keepdim=True)
    weights = distance.add_(1e-6).reciprocal_()
    return (weights * outputs).sum(0) / weights.sum(0)


def load_models(
    folders: Sequence[Path] | None, build_network: NetworkBuilder, modality: str, device: torch.device
) -> list[Model]:
    if not folders:
        raise Refusal("model_dirs is not set. Pass the models' folders, as in --model_dirs \"['run1','run2']\".")
    return [load_model(folder, build_network, modality, device=device) for folder in folders]


class EnsemblePredictor:
    """Reads and outlines a scan once, runs every member on it, and combines the results at ``pred``.

    The members' standard deviation goes to ``uncertainty``.
    """

    def __init__(self, reading: Step, members: Sequence[Predictor], method: str = "weighted") -> None:
        check_choice("method", method, METHODS)
        self.reading, self.members, self.method = reading, members, method

    def __call__(self, data: Data) -> Data:
        data = self.reading(data)
        inside = data["mask"].as_tensor()
        outputs = torch.stack([member(data)["pred"].as_tensor()[inside] for member in self.members])
        pred = torch.zeros(inside.shape).masked_scatter_(inside, combine(outputs.double(), self.method).float())
        if len(outputs) > 1:
            data["uncertainty"] = with_values(
                data["image"], torch.zeros(inside.shape).masked_scatter_(inside, outputs.std(0))
            )
        return FillOutsided("pred", "mask")({**data, "pred": with_values(data["image"], pred)})
