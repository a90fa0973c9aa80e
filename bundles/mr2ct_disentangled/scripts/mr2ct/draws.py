"""Random numbers and soft thresholds, for changing a batch of ``(B, 1, H, W)`` images on their own device."""

from dataclasses import dataclass

import torch
from torch.nn import functional as F


@dataclass(frozen=True)
class Draws:
    """Each draw is another for each of the ``images``."""

    images: torch.Tensor

    def between(self, low: float, high: float) -> torch.Tensor:
        return low + (high - low) * torch.rand_like(self.images[:, :, :1, :1])

    def chance(self, share: float) -> torch.Tensor:
        return self.between(0, 1) < share

    def field(self, pixels: int) -> torch.Tensor:
        """Smooth over so many pixels, with a deviation of somewhat under 1."""
        count, _, *sides = self.images.shape
        knots = torch.randn(count, 1, *(2 + side // pixels for side in sides), device=self.images.device)
        return F.interpolate(knots, sides, mode="bilinear")


def ramp(values: torch.Tensor, zero_at: torch.Tensor | float, one_at: torch.Tensor | float) -> torch.Tensor:
    return ((values - zero_at) / (one_at - zero_at)).clamp(0, 1)
