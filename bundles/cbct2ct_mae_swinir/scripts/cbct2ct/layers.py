"""Small layers for tokens, whose channels come last."""

import torch
from torch import nn
from torch.nn import functional as F

from synthct.layers import conv_kind


def linear(tokens: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    """``F.linear`` for ``(B, N, C)``. A CPU does it as a 1×1 convolution, which is twice as fast on AMD's."""
    if not tokens.is_cpu:
        return F.linear(tokens, weight, bias)
    return F.conv2d(tokens[:, None].permute(0, 3, 1, 2), weight[:, :, None, None], bias).squeeze(2).transpose(1, 2)


class Linear(nn.Linear):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return linear(tokens, self.weight, self.bias)


def mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(Linear(width, hidden), nn.GELU(), Linear(hidden, width))


class TokenConv(nn.Module):
    """A 3×3 convolution of ``(B, H, W, C)`` tokens, with zero padding."""

    def __init__(self, inputs: int, outputs: int, groups: int = 1, bias: bool = True) -> None:
        super().__init__()
        self.conv = conv_kind(inputs, outputs)(inputs, outputs, 3, padding=1, groups=groups, bias=bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.conv(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()
