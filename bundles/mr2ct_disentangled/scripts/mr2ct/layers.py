"""Layers that the translators and the discriminators are made of."""

import torch
from torch import nn

from synthct.layers import conv_kind


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: str = "reflect") -> nn.Conv2d:
    """A convolution that keeps the size, or divides it by its stride."""
    mode = "reflect" if padding == "reflect" and kernel > 1 else "zeros"
    return conv_kind(inputs, outputs)(inputs, outputs, kernel, stride, (kernel - 1) // 2, padding_mode=mode)


def norm(channels: int, instance_norm: bool = True) -> nn.Module:
    """Instance normalisation without parameters."""
    return nn.GroupNorm(channels, channels, affine=False) if instance_norm else nn.Identity()


class Residual(nn.Module):
    def __init__(self, channels: int, instance_norm: bool = True, padding: str = "reflect") -> None:
        super().__init__()
        self.branch = nn.Sequential(
            conv(channels, channels, 3, padding=padding),
            norm(channels, instance_norm),
            nn.ReLU(),
            conv(channels, channels, 3, padding=padding),
            norm(channels, instance_norm),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.branch(features)


def initialise(module: nn.Module, by_fan_in: bool = False) -> None:
    """Draw convolution weights from N(0, 0.02²). That starves narrow layers, which need a spread ``by_fan_in``."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.normal_(layer.weight, 0, layer.weight[0].numel() ** -0.5 if by_fan_in else 0.02)
            nn.init.zeros_(layer.bias)
