"""A U-Net that sees the body alone."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from scripts.cbct2ct.layers import working_type
from synthct.layers import ExactConv2d

AIR, PER_DENSITY = 24 / 4095, 1000 / 4095  # in an image of −1024..3071 HU


def density_of(image: torch.Tensor, air: float = AIR, per_density: float = PER_DENSITY) -> torch.Tensor:
    """0 in air and 1 in water."""
    return (image - air) / per_density


class MaskedBlock(nn.Module):
    """It has no normalisation, so a pixel's HU does not depend on the statistics of its slice."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: torch.Tensor, body: torch.Tensor) -> torch.Tensor:
        features = features * body
        return features + self.second(F.silu(self.first(features)) * body)


class Descent(nn.Module):
    def __init__(self, width: int, coarser_width: int) -> None:
        super().__init__()
        self.block, self.shrink = MaskedBlock(width), nn.Conv2d(width, coarser_width, 2, stride=2)

    def forward(self, features: torch.Tensor, body: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.block(features, body) * body
        return features, self.shrink(features)


class Ascent(nn.Module):
    def __init__(self, coarser_width: int, width: int) -> None:
        super().__init__()
        self.narrow, self.block = nn.Conv2d(coarser_width, width, 1), MaskedBlock(width)

    def forward(self, coarser: torch.Tensor, features: torch.Tensor, body: torch.Tensor) -> torch.Tensor:
        return self.block(features + F.interpolate(self.narrow(coarser), scale_factor=2.0), body)


class BodyUNet(nn.Module):
    """Its features are zero outside the body, as they are beyond the image, so the air around changes nothing.

    Args:
        channels: At each resolution, from the finest.
        stride: The pixels along a side of the finest cells.
        outputs: The channels that it gives.
        skipped: How many of the finest resolutions the way up leaves out.
    """

    def __init__(self, channels: Sequence[int], stride: int, outputs: int, skipped: int = 0) -> None:
        super().__init__()
        if len(channels) <= skipped or min(channels) < 1:
            raise ValueError(f"the channels {channels} must be positive, and at least {skipped + 1} in number")
        self.stride, self.multiple = stride, stride * 2 ** (len(channels) - 1)
        self.stem = ExactConv2d(3, channels[0], 2 * stride, stride, stride // 2)
        self.descents = nn.ModuleList(Descent(*widths) for widths in pairwise(channels))
        self.bottom = nn.ModuleList(MaskedBlock(channels[-1]) for _ in range(2))
        self.ascents = nn.ModuleList(Ascent(*widths) for widths in pairwise(reversed(channels[skipped:])))
        self.head = ExactConv2d(channels[skipped], outputs, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs and the cells that hold some body, for the image padded to the coarsest cells."""
        image = F.pad(image, [0, -image.shape[-1] % self.multiple, 0, -image.shape[-2] % self.multiple])
        body, density = (image > 0).to(image.dtype), density_of(image)
        # Soft tissue spans a tenth of water's density. The second channel spreads that.
        seen = torch.cat([body * (density - 1), body * torch.tanh(6 * (density - 1)), body], 1)
        features = self.stem(seen.contiguous(memory_format=torch.channels_last)).to(working_type(seen))
        body = F.max_pool2d(body, self.stride).to(features.dtype)

        finer: list[tuple[torch.Tensor, torch.Tensor]] = []
        for descent in self.descents:
            kept, features = descent(features, body)
            finer.append((kept, body))
            body = F.max_pool2d(body, 2)
        for block in self.bottom:
            features = block(features, body)
        for ascent in self.ascents:
            kept, body = finer.pop()
            features = ascent(features, kept, body)
        return self.head(features), body.to(image.dtype)

    def start_at_zero(self) -> None:
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
