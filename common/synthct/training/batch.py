"""A step's crops on their way to the device, where the simulated ones are scanned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch.utils.data import default_collate

from synthct.geometry import bounding_box
from synthct.simulation.batches import seeded
from synthct.simulation.sitting import Sitting, scan_sittings
from synthct.slicing import Slicing
from synthct.transforms.pipeline import BORDER_PIXELS

SIDE_STEP = 64

Crop = dict[str, torch.Tensor]
Window = tuple[slice, slice]


class Unscanned(NamedTuple):
    """A crop that is the ``window`` of a scan which is yet to be made."""

    sitting: Sitting
    planes: torch.Tensor
    window: Window


@dataclass
class Batch:
    """The crops that are ``ready``, and the parts of those that are ``Unscanned``."""

    slicing: Slicing
    ready: Crop
    sittings: list[Sitting]
    planes: torch.Tensor
    windows: list[Window]

    @classmethod
    def of(cls, slicing: Slicing, device: torch.device, crops: Sequence[Crop | Unscanned]) -> Self:
        """For a CPU, it is all made ready here, which may be in a worker."""
        ready, unscanned = [c for c in crops if isinstance(c, dict)], [c for c in crops if isinstance(c, Unscanned)]
        planes = default_collate([one.planes for one in unscanned]) if unscanned else torch.empty(0)
        sittings, windows = [one.sitting for one in unscanned], [one.window for one in unscanned]
        batch = cls(slicing, default_collate(ready) if ready else {}, sittings, planes, windows)
        if device.type != "cpu":
            return batch
        with seeded(np.random.default_rng([sitting.seed for sitting in sittings])):
            done = batch.on(device)
        return cls(slicing, _without_air(done) if slicing.keeps_detail else done, [], torch.empty(0), [])

    def pin_memory(self) -> Self:
        """For the ``DataLoader``."""
        ready = {key: values.pin_memory() for key, values in self.ready.items()}
        return replace(self, ready=ready, planes=self.planes.pin_memory())

    def on(self, device: torch.device) -> Crop:
        """All the crops, as ``(B, 1, H, W)`` in 0..1."""
        crops = {key: values.to(device, non_blocking=True) for key, values in self.ready.items()}
        if not self.sittings:
            return crops
        whole = torch.cat(scan_sittings(self.sittings, self.planes.to(device, non_blocking=True)), 1)
        windows = [scan[:, rows, columns] for scan, (rows, columns) in zip(whole, self.windows, strict=True)]
        hu, body = torch.stack(windows).split(2, 1)
        low, high = self.slicing.window_hu
        image, label = (body * ((hu - low) / (high - low)).clamp(0, 1)).split(1, 1)
        scanned = {"image": image, "label": label, "counted": body}
        return {key: torch.cat([crops[key], values]) if crops else values for key, values in scanned.items()}


def _without_air(crops: Crop) -> Crop:
    """Cut to the bodies, as in prediction. The sides take few sizes, since a CPU compiles its kernels for each."""
    if "hidden" in crops or not (body := (crops["image"] > 0).any(0).numpy()).any():
        return crops
    kept = []
    for part, side in zip(bounding_box(body, BORDER_PIXELS)[1:], body.shape[1:], strict=True):
        size = min(side, SIDE_STEP * math.ceil((part.stop - part.start) / SIDE_STEP))
        kept.append(slice(first := min(part.start, side - size), first + size))
    return {key: values[..., kept[0], kept[1]].contiguous() for key, values in crops.items()}
