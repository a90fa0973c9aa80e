"""A residual U-Net whose result does not depend on the scanner's gain."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from scripts.cbct2ct.residual import ResidualNetwork
from synthct.layers import ExactConv2d


def tissue_level(image: torch.Tensor) -> torch.Tensor:
    """Each slice's most usual height above air: a mean that is weighted again and again towards itself."""
    weights = image
    for _ in range(3):
        level = (image * weights).sum([2, 3], keepdim=True) / weights.sum([2, 3], keepdim=True).clamp(min=1e-6)
        weights = image * torch.exp(-(((image / level.clamp(min=1e-3) - 1) / 0.4) ** 2))
    return (image * weights).sum([2, 3], keepdim=True) / weights.sum([2, 3], keepdim=True).clamp(min=1e-6)


class Block(nn.Module):
    """It has no normalisation, so a pixel's HU does not depend on how much air its slice holds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.second(F.silu(self.first(features)))


class Level(nn.Module):
    """One resolution, around all the coarser ones."""

    def __init__(self, width: int, coarser_width: int, coarser: nn.Module) -> None:
        super().__init__()
        self.before, self.after = Block(width), Block(width)
        self.coarser = nn.Sequential(
            nn.Conv2d(width, coarser_width, 2, stride=2),
            coarser,
            nn.Conv2d(coarser_width, width, 1),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = self.before(features)
        return self.after(features + self.coarser(features))


class LevelledUNet(ResidualNetwork):
    """Divides each slice by its tissue level, and then finds a factor and an offset for each pixel.

    Args:
        channels: At each resolution, from the finest.
        water: The value of 0 HU in the image.
    """

    def __init__(self, channels: Sequence[int] = (16, 48, 80, 112, 144), water: float = 0.25) -> None:
        super().__init__(2 ** (len(channels) - 1), 1.0)
        self.water = water
        self.stem, self.head = ExactConv2d(2, channels[0], 3, padding=1), ExactConv2d(channels[0], 2, 3, padding=1)
        self.levels: nn.Module = nn.Sequential(Block(channels[-1]), Block(channels[-1]))
        for coarser_width, width in pairwise(reversed(channels)):
            self.levels = Level(width, coarser_width, self.levels)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def pad(self, image: torch.Tensor) -> torch.Tensor:
        return F.pad(image, [0, -image.shape[-1] % self.multiple, 0, -image.shape[-2] % self.multiple])

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        relative = padded / tissue_level(padded).clamp(min=1e-3)
        body = (4 * relative).clamp(max=1)
        # Soft tissue spans a tenth of its level. The second channel spreads that, and is 0 in air as the padding is.
        seen = torch.cat([relative, body * torch.tanh(4 * (relative - 1))], 1)
        factor, offset = self.head(self.levels(self.stem(seen.contiguous(memory_format=torch.channels_last)))).split(
            1, 1
        )
        return self.water * (relative * (1 + 0.2 * factor) + 0.2 * offset) - padded

    def start_as_identity(self) -> None:
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
