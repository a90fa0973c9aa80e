"""Layers that both bundles' networks use."""

from collections.abc import Callable

import torch
from torch import nn


class ExactConv2d(nn.Conv2d):
    """Stays in float32 under mixed precision, for where an image enters or leaves: bfloat16 has steps of 8 HU."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():
            with torch.autocast(features.device.type, enabled=False):
                return self._conv_forward(features.to(self.weight.dtype), self.weight, self.bias)
        return self._conv_forward(features, self.weight, self.bias)


def conv_kind(inputs: int, outputs: int) -> Callable[..., nn.Conv2d]:
    """A single channel is an image."""
    return ExactConv2d if 1 in (inputs, outputs) else nn.Conv2d


def is_recording() -> bool:
    """Whether this call is being traced or exported. A loop would then be fixed for this input's size."""
    if not torch.jit.is_scripting():
        return torch.jit.is_tracing() or torch.compiler.is_compiling()
    return False
