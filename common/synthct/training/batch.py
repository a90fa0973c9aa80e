"""A step's crops on their way to the device, where the simulated ones are scanned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch.utils.data import default_collate

from synthct.simulation.sitting import Sitting, scan_sittings
from synthct.slicing import Slicing

Crop = dict[str, torch.Tensor]


class Unscanned(NamedTuple):
    """A crop that is the ``window`` of a scan which is yet to be made."""

    sitting: Sitting
    planes: torch.Tensor
    window: tuple[slice, slice]


@dataclass
class Batch:
    """The crops that are ``ready``, and the parts of those that are ``Unscanned``."""

    ready: Crop
    sittings: list[Sitting]
    planes: torch.Tensor
    windows: list[tuple[slice, slice]]

    @classmethod
    def of(cls, crops: Sequence[Crop | Unscanned]) -> Self:
        ready, unscanned = [c for c in crops if isinstance(c, dict)], [c for c in crops if isinstance(c, Unscanned)]
        planes = default_collate([one.planes for one in unscanned]) if unscanned else torch.empty(0)
        sittings, windows = [one.sitting for one in unscanned], [one.window for one in unscanned]
        return cls(default_collate(ready) if ready else {}, sittings, planes, windows)

    def pin_memory(self) -> Self:
        """For the ``DataLoader``."""
        ready = {key: values.pin_memory() for key, values in self.ready.items()}
        return replace(self, ready=ready, planes=self.planes.pin_memory())

    def on(self, device: torch.device, slicing: Slicing) -> Crop:
        """All the crops, as ``(B, 1, H, W)`` in 0..1."""
        crops = {key: values.to(device, non_blocking=True) for key, values in self.ready.items()}
        if not self.sittings:
            return crops
        planes = self.planes.to(device, non_blocking=True)
        whole = torch.cat(scan_sittings(self.sittings, planes), 1)
        windows = [scan[:, rows, columns] for scan, (rows, columns) in zip(whole, self.windows, strict=True)]
        hu, body = torch.stack(windows).split(2, 1)
        low, high = slicing.window_hu
        image, label = (body * ((hu - low) / (high - low)).clamp(0, 1)).split(1, 1)
        scanned = {"image": image, "label": label, "counted": body}
        return {key: torch.cat([crops[key], values]) if crops else values for key, values in scanned.items()}
