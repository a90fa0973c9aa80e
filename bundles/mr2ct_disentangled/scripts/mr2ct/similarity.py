"""The geometry similarity module."""

import torch
from torch import nn
from torch.nn import functional as F

from synthct.layers import is_recording


class GeometrySimilarity(nn.Module):
    """Mixes into each position the features of the positions that resemble it, across the whole slice.

    Args:
        share: How much of the result is such context: the paper's ε.
    """

    def __init__(self, channels: int, share: float = 0.2) -> None:
        super().__init__()
        self.share = share
        self.at_once = 256  # positions; the matrix of all pairs would take gigabytes
        self.alpha = nn.Conv2d(channels, max(1, channels // 8), 1)
        self.beta = nn.Conv2d(channels, max(1, channels // 8), 1)
        self.gamma = nn.Conv2d(channels, channels, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        keys, queries, values = (
            _tokens(self.alpha(features)),
            _tokens(self.beta(features)),
            _tokens(self.gamma(features)),
        )
        if (
            features.is_cpu and not is_recording()
        ):  # its fused kernel needs keys as wide as values, and so twice the work
            context = torch.empty_like(values)
            for first in range(0, queries.shape[2], self.at_once):
                last = first + self.at_once
                context[:, :, first:last] = (queries[:, :, first:last] @ keys.mT).softmax(-1) @ values
        else:
            context = F.scaled_dot_product_attention(queries, keys, values, scale=1.0)
        return (1 - self.share) * features + self.share * context[:, 0].transpose(1, 2).reshape(features.shape)


def _tokens(features: torch.Tensor) -> torch.Tensor:
    return features.flatten(2).transpose(1, 2)[:, None].contiguous()
