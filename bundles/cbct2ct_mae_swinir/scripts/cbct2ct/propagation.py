"""The group propagation block, through which every pixel of a slice can reach every other."""

import torch
from torch import nn
from torch.nn import functional as F

from scripts.cbct2ct.layers import Linear, TokenConv, mlp


class GroupPropagation(nn.Module):
    """Gathers ``(B, H, W, C)`` tokens into a few groups, mixes those, and hands the result back.

    Its cost is linear in the number of pixels, and a new block is the identity.
    """

    def __init__(self, width: int, heads: int, groups: int) -> None:
        super().__init__()
        self.heads = heads
        self.group_tokens = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, groups, width), std=0.02))
        self.group_query = nn.LayerNorm(width)
        self.group_value = nn.LayerNorm(width)
        self.group_key = Linear(width, width)

        self.token_norm = nn.LayerNorm(width)
        self.token_mixer = mlp(groups, width // 2)
        self.channel_mixer = nn.Sequential(nn.LayerNorm(width), mlp(width, 4 * width))

        self.query = nn.Sequential(nn.LayerNorm(width), Linear(width, width))
        self.key_value = nn.Sequential(nn.LayerNorm(width), Linear(width, 2 * width))
        self.join = Linear(width, width)
        self.reduce = Linear(2 * width, width)
        self.refine = nn.Sequential(nn.LayerNorm(width), mlp(width, 4 * width))

        self.smooth = nn.Sequential(TokenConv(width, width, groups=width, bias=False), nn.LayerNorm(width), nn.ReLU())
        self.gamma = nn.Parameter(torch.zeros(width))

    def attend(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        q, k, v = [t.unflatten(2, [self.heads, -1]).transpose(1, 2) for t in [queries, keys, values]]
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        pixels = tokens.flatten(1, 2)
        values = self.group_value(pixels)
        queries = self.group_query(self.group_tokens).expand(pixels.shape[0], -1, -1)
        groups = self.attend(queries, self.group_key(values), values)

        groups = groups + self.token_mixer(self.token_norm(groups).transpose(1, 2)).transpose(1, 2)
        groups = groups + self.channel_mixer(groups)

        keys, values = self.key_value(groups).chunk(2, -1)
        received = self.join(self.attend(self.query(pixels), keys, values))
        result = self.reduce(torch.cat([received, pixels], -1))
        result = result + self.refine(result)
        return tokens + self.gamma * self.smooth(result.reshape(tokens.shape))
