"""Scoring a network during training, in HU."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer

from synthct import distributed
from synthct.predicting.predictor import Predictor
from synthct.scoring.ignite_metrics import MaskedMetric
from synthct.slicing import Slicing
from synthct.training.batch import Crop
from synthct.training.cache import CachedCase
from synthct.training.stacks import Stack

PICTURE_HU = (-1000, 800)

Cached = TypeVar("Cached", bound=CachedCase)
Output = dict[str, torch.Tensor]


class Validator(Engine):
    """Runs ``process`` on each item. That gives ``image``, ``pred``, ``label`` and ``mask``, as ``(1, I, J, K)``.

    Several processes share the items, and Ignite adds up their metrics.
    """

    def __init__(
        self, process: Callable[[Any], Output], items: Sequence[Any], metrics: Sequence[str], profile: str
    ) -> None:
        super().__init__(lambda _, item: process(item))
        self.items = distributed.own_items(items)
        self.picture = torch.empty(0)
        self.metrics = {name: MaskedMetric(name, profile) for name in metrics}
        self.metrics["input_mae"] = MaskedMetric("mae", profile, lambda out: (out["image"], out["label"], out["mask"]))
        for metric in self.metrics.values():
            self.add_event_handler(Events.ITERATION_COMPLETED, metric.iteration_completed)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._draw)

    def scores(self) -> dict[str, float]:
        for metric in self.metrics.values():
            metric.reset()
        with torch.no_grad():
            distributed.shared_out(self._run_own, range(distributed.size()))
        scores = {name: float(metric.compute()) for name, metric in self.metrics.items()}
        return {name: value for name, value in scores.items() if name != "ssim" or not math.isnan(value)}

    def _run_own(self, _: int) -> None:
        if self.items:
            self.run(self.items, max_epochs=1, epoch_length=len(self.items))

    def _draw(self) -> None:
        """The first case's middle slice: input, output and target side by side, in 0..1."""
        if self.state.iteration == 1:
            output: Any = self.state.output
            views = [
                output[key].as_subclass(torch.Tensor)[0, :, :, output[key].shape[-1] // 2].T
                for key in ("image", "pred", "label")
            ]
            self.picture = ((torch.cat(views, 1) - PICTURE_HU[0]) / (PICTURE_HU[1] - PICTURE_HU[0])).clamp(0, 1)


def thinned(stacks: Sequence[Cached], slices: int) -> list[Cached]:
    """At most so many slices in all, spread evenly over the cases and within them."""
    places = [(case, k) for case, stack in enumerate(stacks) for k in range(len(stack.slices))]
    count = min(slices, len(places))
    chosen = [places[int((n + 0.5) * len(places) / count)] for n in range(count)]
    kept = [stack.only(np.array([k for c, k in chosen if c == case], dtype=int)) for case, stack in enumerate(stacks)]
    return [stack for stack in kept if stack.slices]


def pair_validator(
    network: torch.nn.Module, stacks: Sequence[Stack], slicing: Slicing, inferer: Inferer, profile: str
) -> Validator:
    """Predicts as ``synthct predict`` does, and scores on the scans' own grid wherever the CT is a fair target."""
    predictor = Predictor.after_reading(slicing, network, inferer)

    def process(stack: Stack) -> Output:
        data = stack.native()
        pred = predictor({key: data[key] for key in ("image", "mask", "body")})["pred"]
        return {"image": data["image"], "pred": pred, "label": data["label"], "mask": data["comparable"] & data["mask"]}

    adjacent = all(np.ptp(stack.slices) + 1 == len(stack.slices) for stack in stacks)  # SSIM's window spans slices
    return Validator(process, stacks, ("mae", "psnr", "ssim") if adjacent else ("mae", "psnr"), profile)


def crop_validator(
    module: torch.nn.Module, crops: Any, slicing: Slicing, device: torch.device, profile: str
) -> Validator:
    """Scores the filling in of hidden pixels, on the same crops each time."""
    low, high = slicing.window_hu

    def process(index: int) -> Output:
        crop: Crop = crops[index]
        pred = module(crop["image"][None].to(device), crop["hidden"][None].to(device))[0].cpu()
        pictures = {
            "image": crop["image"] * (1 - crop["hidden"]),
            "pred": torch.where(crop["hidden"] > 0, pred, crop["image"]),
            "label": crop["label"],
        }
        return {key: (low + value * (high - low))[..., None] for key, value in pictures.items()} | {
            "mask": crop["counted"][..., None]
        }

    return Validator(process, range(len(crops)), ("mae", "psnr"), profile)
