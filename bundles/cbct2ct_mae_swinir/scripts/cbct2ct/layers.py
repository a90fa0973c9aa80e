"""Small layers for maps of tokens, which are ``(B, H, W, C)``."""

import torch
from torch import nn


def mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


class TokenConv(nn.Module):
    """A 3×3 convolution with zero padding."""

    def __init__(self, inputs: int, outputs: int, groups: int = 1, bias: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, groups=groups, bias=bias)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.conv(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
