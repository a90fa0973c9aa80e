"""Attention inside square windows, in SwinIR's and SwinV2's forms."""

import math
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from scripts.cbct2ct.layers import Dense, linear, ready
from scripts.cbct2ct.windows import WINDOW


def log_spaced(offsets: torch.Tensor) -> torch.Tensor:
    return offsets.sign() * torch.log2(1 + 8 * offsets.abs() / (WINDOW - 1)) / 3


class Prepared(NamedTuple):
    """A layer's weights in the form that it computes with, made once for all of a batch's windows."""

    qkv: Dense
    join: Dense
    position_bias: torch.Tensor


class WindowAttention(nn.Module):
    """Takes ``(windows, 64, C)`` tokens. A subclass gives the projection, the position bias and any normalisation."""

    offset_index: torch.Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.spare_channels = heads, -(width // heads) % 8
        self.has_small_logits = False
        self.join = nn.Linear(width, width)
        places = torch.cartesian_prod(torch.arange(WINDOW), torch.arange(WINDOW))
        offsets = places[:, None] - places + WINDOW - 1
        self.register_buffer("offset_index", offsets[..., 0] * (2 * WINDOW - 1) + offsets[..., 1], persistent=False)

    def projection(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight and bias that give queries, keys and values."""
        raise NotImplementedError

    def bias_by_offset(self) -> torch.Tensor:
        """``(225, heads)``."""
        raise NotImplementedError

    def normalised(self, q: torch.Tensor, k: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Queries and keys whose plain product is the logit."""
        return q, k

    def prepared(self) -> Prepared:
        """Each head gets spare channels up to a multiple of 8, which fast kernels need: 30 becomes 32.

        They are 0 in the queries and 1 in the values, where attention leaves the sum of its weights.
        """
        weight, bias = self.projection()
        zeros = self.spare_channels
        spare = bias.new_zeros(3, self.heads, zeros)
        spare[2] = 1
        qkv = ready(
            F.pad(weight.unflatten(0, [3 * self.heads, -1]), [0, 0, 0, zeros]).flatten(0, 1),
            torch.cat([bias.view(3, self.heads, -1), spare], 2).flatten(),
        )
        join = ready(F.pad(self.join.weight.unflatten(1, [self.heads, -1]), [0, zeros]).flatten(1), self.join.bias)
        return Prepared(
            qkv, join, self.bias_by_offset().t()[None, :, self.offset_index].contiguous().to(qkv.bias.dtype)
        )

    def forward(self, windows: torch.Tensor, weights: Prepared, mask: torch.Tensor | None) -> torch.Tensor:
        qkv = linear(windows, weights.qkv)
        qkv = qkv.unflatten(2, [3, self.heads, -1]).permute(2, 0, 3, 1, 4)
        bias = weights.position_bias if mask is None else weights.position_bias + mask.to(qkv.dtype)
        # A CPU's fused kernel gives the bias no gradient, and in bfloat16 it is the slower one.
        is_fused = not qkv.is_cpu or (qkv.dtype == torch.float32 and not bias.requires_grad)
        q, k, v = (qkv if is_fused else qkv.contiguous()).unbind(0)
        q, k = self.normalised(q, k)
        if is_fused:
            mixed = F.scaled_dot_product_attention(q, k, v, bias, scale=1.0)
        elif self.has_small_logits and self.spare_channels > 0 and not (self.training or torch.is_grad_enabled()):
            # Half the cost of a softmax. Should a logit overflow after all, the inferer redoes the slice in float32.
            mixed = (q @ k.transpose(2, 3)).add_(bias).exp_() @ v
            mixed = mixed.mul_(mixed[..., -1:].reciprocal())
        else:
            mixed = (q @ k.transpose(2, 3)).add_(bias).softmax(3) @ v
        return linear(mixed.transpose(1, 2).flatten(2), weights.join)


class TableAttention(WindowAttention):
    """SwinIR: scaled dot products, with a learned bias for each head and offset."""

    scale: torch.Tensor

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.has_small_logits = True
        self.qkv = nn.Linear(width, 3 * width)
        self.bias_table = nn.Parameter(nn.init.trunc_normal_(torch.empty((2 * WINDOW - 1) ** 2, heads), std=0.02))
        scale = torch.tensor([(width // heads) ** -0.5, 1, 1]).repeat_interleave(width)  # of the queries alone
        self.register_buffer("scale", scale, persistent=False)

    def projection(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.qkv.weight * self.scale[:, None], self.qkv.bias * self.scale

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

    def projection(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.qkv.weight, torch.cat([self.q_bias, torch.zeros_like(self.q_bias), self.v_bias])

    def bias_by_offset(self) -> torch.Tensor:
        # A softmax ignores what all logits share, and half precision is finer near zero.
        bias = 16 * self.bias_network(self.offsets).float().sigmoid()
        return bias - bias.detach().amax(0)

    def normalised(self, q: torch.Tensor, k: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scale = self.log_scale.clamp(max=math.log(100)).exp()
        q_length, k_length = [torch.linalg.vector_norm(t.float(), 2, -1, True).clamp(min=1e-6) for t in [q, k]]
        return (q * (scale / q_length)).to(q.dtype), (k / k_length).to(k.dtype)
