"""Small layers for tokens, whose channels come last."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from synthct.devices import packable_types
from synthct.layers import conv_kind, is_recording


class Dense(NamedTuple):
    """A linear layer's numbers."""

    weight: torch.Tensor
    bias: torch.Tensor


def working_type(tensor: torch.Tensor) -> torch.dtype:
    """The type in which mixed precision multiplies it."""
    if not torch.jit.is_scripting():
        kind = tensor.device.type
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype
    return tensor.dtype


def ready(weight: torch.Tensor, bias: torch.Tensor) -> Dense:
    """For many calls: in the precision of the moment and, for a CPU's prediction, in oneDNN's own layout."""
    weight, bias = weight.to(working_type(weight)), bias.to(working_type(bias))
    if not torch.jit.is_scripting():
        is_predicting = not (torch.is_grad_enabled() or is_recording())
        if is_predicting and weight.is_cpu and weight.dtype in packable_types():
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 4096)
    return Dense(weight, bias)


def linear(tokens: torch.Tensor, layer: Dense) -> torch.Tensor:
    """``F.linear`` for ``(B, N, C)``. A CPU does it in oneDNN, which is twice as fast on AMD's."""
    weight, bias = layer
    if not torch.jit.is_scripting() and weight.is_mkldnn:
        return torch.ops.mkldnn._linear_pointwise(tokens.to(weight.dtype), weight, bias, "none", [], "")
    if not tokens.is_cpu:
        return F.linear(tokens, weight, bias)
    return F.conv2d(tokens[:, None].permute(0, 3, 1, 2), weight[:, :, None, None], bias).squeeze(2).transpose(1, 2)


class Linear(nn.Linear):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return linear(tokens, Dense(self.weight, self.bias))

    def padded(self, inputs: int, outputs: int) -> Dense:
        """Ready, with so many more channels of zeros."""
        return ready(F.pad(self.weight, [0, inputs, 0, outputs]), F.pad(self.bias, [0, outputs]))


def mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(Linear(width, hidden), nn.GELU(), Linear(hidden, width))


class TokenConv(nn.Module):
    """A 3×3 convolution of ``(B, H, W, C)`` tokens, with zero padding."""

    def __init__(self, inputs: int, outputs: int, groups: int = 1, bias: bool = True) -> None:
        super().__init__()
        self.conv = conv_kind(inputs, outputs)(inputs, outputs, 3, padding=1, groups=groups, bias=bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.conv(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()
