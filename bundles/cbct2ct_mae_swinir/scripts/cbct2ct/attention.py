"""Attention inside square windows, in SwinIR's and SwinV2's forms."""

import math

import torch
from torch import nn
from torch.nn import functional as F

WINDOW = 8


def to_windows(tokens: torch.Tensor, window: int) -> torch.Tensor:
    """``(B, H, W, C)`` to ``(B, windows, window², C)``."""
    batch, height, width, channels = tokens.shape
    tiles = tokens.reshape(batch, height // window, window, width // window, window, channels)
    return tiles.transpose(2, 3).reshape(batch, -1, window * window, channels)


def from_windows(windows: torch.Tensor, height: int, width: int, window: int) -> torch.Tensor:
    tiles = windows.reshape(windows.shape[0], height // window, width // window, window, window, -1)
    return tiles.transpose(2, 3).reshape(windows.shape[0], height, width, -1)


def shift_mask(height: int, width: int, window: int, device: torch.device) -> torch.Tensor:
    """``(windows, window², window²)`` logits: −100 between tokens that only the roll made neighbours."""
    rows, columns = torch.arange(height, device=device), torch.arange(width, device=device)
    row_band = (rows >= height - window).long() + (rows >= height - window // 2).long()
    column_band = (columns >= width - window).long() + (columns >= width - window // 2).long()
    region = to_windows((3 * row_band[:, None] + column_band)[None, :, :, None], window)[0]
    return (region != region.transpose(1, 2)) * -100.0


def log_spaced(offsets: torch.Tensor) -> torch.Tensor:
    return offsets.sign() * torch.log2(1 + 8 * offsets.abs() / (WINDOW - 1)) / 3


class WindowAttention(nn.Module):
    """Takes ``(B, windows, 64, C)`` tokens. A subclass gives the queries, keys, values and position bias."""

    offset_index: torch.Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.join = nn.Linear(width, width)
        places = torch.cartesian_prod(torch.arange(WINDOW), torch.arange(WINDOW))
        offsets = places[:, None] - places + WINDOW - 1
        self.register_buffer("offset_index", offsets[..., 0] * (2 * WINDOW - 1) + offsets[..., 1], persistent=False)

    def split_heads(self, qkv: torch.Tensor) -> list[torch.Tensor]:
        """``(B, windows, 64, 3C)`` to three of ``(B, windows, heads, 64, C / heads)``."""
        batch, windows, tokens, _ = qkv.shape
        return list(qkv.reshape(batch, windows, tokens, 3, self.heads, -1).permute(3, 0, 1, 4, 2, 5).unbind(0))

    def project(self, windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Queries, keys and values, scaled so that the plain product of the first two is the logit."""
        raise NotImplementedError

    def bias_by_offset(self) -> torch.Tensor:
        """``(225, heads)``."""
        raise NotImplementedError

    def forward(self, windows: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        q, k, v = self.project(windows)
        bias = self.bias_by_offset()[self.offset_index].permute(2, 0, 1)
        if mask is not None:
            bias = bias + mask[:, None]
        weights = (q @ k.transpose(-1, -2) + bias).softmax(-1)
        return self.join((weights @ v).transpose(2, 3).flatten(3))


class TableAttention(WindowAttention):
    """SwinIR: scaled dot products, with a learned bias for each head and offset."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.qkv = nn.Linear(width, 3 * width)
        self.bias_table = nn.Parameter(nn.init.trunc_normal_(torch.empty((2 * WINDOW - 1) ** 2, heads), std=0.02))

    def project(self, windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        q, k, v = self.split_heads(self.qkv(windows))
        return q * q.shape[-1] ** -0.5, k, v

    def bias_by_offset(self) -> torch.Tensor:
        return self.bias_table


class CosineAttention(WindowAttention):
    """SwinV2: cosines at a learned temperature, with a bias that a small network computes from the offset."""

    offsets: torch.Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.q_bias = nn.Parameter(torch.zeros(width))
        self.v_bias = nn.Parameter(torch.zeros(width))
        self.log_scale = nn.Parameter(torch.full((heads, 1, 1), math.log(10)))
        self.bias_network = nn.Sequential(nn.Linear(2, 512), nn.ReLU(), nn.Linear(512, heads, bias=False))
        steps = torch.arange(1.0 - WINDOW, WINDOW)
        self.register_buffer("offsets", log_spaced(torch.cartesian_prod(steps, steps)), persistent=False)

    def project(self, windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        bias = torch.cat([self.q_bias, torch.zeros_like(self.q_bias), self.v_bias])
        q, k, v = self.split_heads(F.linear(windows, self.qkv.weight, bias))
        scale = self.log_scale.clamp(max=math.log(100)).exp()
        return F.normalize(q, dim=-1, eps=1e-6) * scale, F.normalize(k, dim=-1, eps=1e-6), v

    def bias_by_offset(self) -> torch.Tensor:
        return 16 * self.bias_network(self.offsets).sigmoid()
