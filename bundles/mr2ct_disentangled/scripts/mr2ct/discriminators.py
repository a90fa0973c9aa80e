"""The networks that judge translations during training. Each gives a list of maps of logits."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F

from scripts.mr2ct.layers import conv, initialise, norm

PAPER_WIDTH = 64


class ModalityDiscriminator(nn.Module):
    """Tells real slices from made ones, with a network each for the full size, the half and so on."""

    def __init__(self, width: int = 64, layers: int = 4, scales: int = 3, padding: str = "reflect") -> None:
        super().__init__()
        channels = [1, *(width * 2**layer for layer in range(layers))]
        self.scales = nn.ModuleList()
        for _ in range(scales):
            network = nn.Sequential()
            for before, after in itertools.pairwise(channels):
                network.extend(nn.Sequential(conv(before, after, 4, 2, padding), nn.LeakyReLU()))
            self.scales.append(network.append(conv(channels[-1], 1, 1)))
        initialise(self, by_fan_in=width < PAPER_WIDTH)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        logits = []
        for network in self.scales:
            logits.append(network(image))
            image = F.avg_pool2d(image, 3, 2, 1, count_include_pad=False)
        return logits


class GeometryDiscriminator(nn.Module):
    """Tells which modality a geometry came from. With fewer than three ``layers`` they are 3×3, for small maps."""

    def __init__(self, channels: int = 256, layers: int = 3, padding: str = "reflect") -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(layers):
            self.layers.extend(
                nn.Sequential(conv(channels, channels, 7 if layers >= 3 else 3, 2, padding), nn.LeakyReLU())
            )
        self.layers.extend(nn.Sequential(nn.Conv2d(channels, channels, 4), nn.LeakyReLU(), conv(channels, 1, 1)))
        initialise(self, by_fan_in=channels < 4 * PAPER_WIDTH)

    def forward(self, geometry: torch.Tensor) -> list[torch.Tensor]:
        return [self.layers(geometry)]


class PatchDiscriminator(nn.Module):
    """CycleGAN's discriminator. ``layers`` counts its convolutions before the last."""

    def __init__(self, width: int = 64, layers: int = 4) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(1, width, 4, 2, "zeros"), nn.LeakyReLU(0.2))
        for layer in range(1, layers):
            wider = conv(width, 2 * width, 4, 2 if layer < layers - 1 else 1, "zeros")
            self.layers.extend(nn.Sequential(wider, norm(2 * width), nn.LeakyReLU(0.2)))
            width *= 2
        self.layers.append(conv(width, 1, 4, 1, "zeros"))
        initialise(self)

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return [self.layers(image)]
