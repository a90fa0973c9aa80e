"""What every network of this bundle does around its layers."""

import math
from typing import TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from synthct.slicing import CUBIC_WINDOW_HU as WINDOW_HU

Image = TypeVar("Image", torch.Tensor, np.ndarray)


def to_hu(ct: Image) -> Image:
    return WINDOW_HU[0] + ct * (WINDOW_HU[1] - WINDOW_HU[0])


class CtScale(nn.Module):
    """Between a CT's window as 0..1 and the −1..1 in which the layers and the losses work.

    Args:
        knee_hu: 0 for a linear scale. Otherwise the scale is asinh(HU / knee): linear across soft tissue and
            logarithmic beyond. On a linear scale fat and muscle are 3% apart, which a discriminator overlooks.
    """

    def __init__(self, knee_hu: float) -> None:
        super().__init__()
        self.knee_hu = float(knee_hu)
        self.low_hu, self.span_hu = WINDOW_HU[0], WINDOW_HU[1] - WINDOW_HU[0]
        self.low, high = (math.asinh(hu / knee_hu) if knee_hu else hu for hu in WINDOW_HU)
        self.span = high - self.low

    def from_hu(self, hu: torch.Tensor) -> torch.Tensor:
        return 2 * ((torch.asinh(hu / self.knee_hu) if self.knee_hu > 0 else hu) - self.low) / self.span - 1

    def inward(self, ct: torch.Tensor) -> torch.Tensor:
        return self.from_hu(self.low_hu + ct * self.span_hu)

    def outward(self, values: torch.Tensor) -> torch.Tensor:
        level = self.low + (values.float() + 1) / 2 * self.span
        return ((self.knee_hu * torch.sinh(level) if self.knee_hu > 0 else level) - self.low_hu) / self.span_hu


class Translator(nn.Module):
    """Maps ``(B, 1, H, W)`` MR slices in 0..1, of any size, to CT slices whose 0..1 is ``WINDOW_HU``."""

    def __init__(self, knee_hu: float) -> None:
        super().__init__()
        self.scale = CtScale(knee_hu)

    def to_ct(self, mr: torch.Tensor, code: int = 0) -> torch.Tensor:
        """The same in −1..1, for sides that are multiples of 4. ``code`` chooses among stored appearances."""
        raise NotImplementedError

    def forward(self, image: torch.Tensor, code: int = 0) -> torch.Tensor:
        height, width = image.shape[-2], image.shape[-1]
        padded = F.pad(image, [0, max(-width % 4, 8 - width), 0, max(-height % 4, 8 - height)])
        return self.scale.outward(self.to_ct(2 * padded - 1, code)[..., :height, :width])
