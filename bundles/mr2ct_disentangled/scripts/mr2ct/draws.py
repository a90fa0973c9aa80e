"""Random numbers and soft thresholds, for changing a batch of ``(B, 1, H, W)`` images on their own device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from synthct import distributed


@dataclass(frozen=True)
class Draws:
    """Each draw is another for each of the ``images``, and the same however many processes share the batch."""

    images: torch.Tensor

    def between(self, low: float, high: float) -> torch.Tensor:
        return low + (high - low) * self._drawn(torch.rand, 1, 1, 1)

    def chance(self, share: float) -> torch.Tensor:
        return self.between(0, 1) < share

    def index(self, count: int) -> torch.Tensor:
        return (count * self._drawn(torch.rand)).long().clamp(max=count - 1)

    def normal(self, *shape: int) -> torch.Tensor:
        """Of that shape for each image, or else for each pixel."""
        return self._drawn(torch.randn, *(shape or self.images.shape[1:]))

    def field(self, pixels: int) -> torch.Tensor:
        """Smooth over so many pixels, with a deviation of somewhat under 1."""
        sides = self.images.shape[2:]
        return F.interpolate(self.normal(1, *(2 + side // pixels for side in sides)), sides, mode="bilinear")

    def _drawn(self, draw: Callable[..., torch.Tensor], *shape: int) -> torch.Tensor:
        count = len(self.images) * distributed.size()
        return draw(count, *shape, device=self.images.device)[distributed.own_part(count)]


def ramp(values: torch.Tensor, zero_at: torch.Tensor | float, one_at: torch.Tensor | float) -> torch.Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)
