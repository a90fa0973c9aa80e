"""SwinIR in its denoising form, with SwinV2's blocks and group propagation as options."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from scripts.cbct2ct.attention import CosineAttention, Prepared, TableAttention
from scripts.cbct2ct.layers import Dense, TokenConv, linear, mlp, working_type
from scripts.cbct2ct.propagation import GroupPropagation
from scripts.cbct2ct.residual import ResidualNetwork
from scripts.cbct2ct.windows import WINDOW, Chunk, chunks_of


class Weights(NamedTuple):
    attention: Prepared
    widen: Dense
    narrow: Dense


class SwinBlock(nn.Module):
    """Window attention, then an MLP, each as a residual branch. Version 1 normalises before a branch, 2 after.

    A window needs no other, so each chunk of windows goes through the whole block while it is in the cache.
    Where gradients are off, the result overwrites the ``(B, H, W, C)`` tokens that are given.
    """

    def __init__(self, width: int, heads: int, version: int, drop_path: float) -> None:
        super().__init__()
        self.post_norm = version == 2
        self.attention = (CosineAttention if version == 2 else TableAttention)(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp = mlp(width, 2 * width)
        self.spare = -2 * width % 32  # hidden channels of zeros, which are faster: 360 becomes 384
        self.mlp_norm = nn.LayerNorm(width)
        self.drop_path = drop_path

    def prepared(self) -> Weights:
        widen, narrow = self.mlp[0].padded(0, self.spare), self.mlp[2].padded(self.spare, 0)  # type: ignore[operator]
        return Weights(self.attention.prepared(), widen, narrow)

    def branches(
        self, windows: torch.Tensor, weights: Weights, mask: torch.Tensor | None, kept: torch.Tensor | None
    ) -> torch.Tensor:
        """The block, for ``(windows, 64, C)`` tokens. ``kept`` has each branch's factor for each window."""
        if self.post_norm:
            branch = self.attention_norm(self.attention(windows, weights.attention, mask).to(windows.dtype))
        else:
            branch = self.attention(self.attention_norm(windows), weights.attention, mask)
        windows = windows + branch if kept is None else windows.addcmul(branch, kept[0])
        branch = windows if self.post_norm else self.mlp_norm(windows)
        branch = linear(F.gelu(linear(branch, weights.widen)), weights.narrow)
        if self.post_norm:
            branch = self.mlp_norm(branch.to(windows.dtype))
        return windows + branch if kept is None else windows.addcmul(branch, kept[1])

    def forward(self, tokens: torch.Tensor, chunks: list[Chunk]) -> torch.Tensor:
        flat, weights = tokens.flatten(0, 2), self.prepared()
        kept = self.stochastic_depth(tokens, chunks)
        if not torch.is_grad_enabled():
            for index, (places, mask) in enumerate(chunks):
                windows = flat.index_select(0, places.flatten()).unflatten(0, places.shape)
                flat.index_copy_(0, places.flatten(), self.branches(windows, weights, mask, kept[index]).flatten(0, 1))
            return flat.view(tokens.shape)

        # One selection for all chunks, since the gradient of each is as large as the batch.
        order = torch.cat([chunk.places for chunk in chunks])
        selected = flat.index_select(0, order.flatten()).unflatten(0, order.shape)
        results = [
            self.branches(windows, weights, chunks[index].mask, kept[index])
            for index, windows in enumerate(selected.split([len(chunk.places) for chunk in chunks]))
        ]
        return torch.empty_like(flat).index_copy_(0, order.flatten(), torch.cat(results).flatten(0, 1)).view_as(tokens)

    def stochastic_depth(self, tokens: torch.Tensor, chunks: list[Chunk]) -> list[torch.Tensor | None]:
        """For each chunk, ``kept``. Training drops a branch for a whole slice at a time."""
        kept: list[torch.Tensor | None] = [None for _ in chunks]
        if self.training and self.drop_path > 0:
            by_slice = tokens.new_empty(2, len(tokens), 1, 1).bernoulli_(1 - self.drop_path) / (1 - self.drop_path)
            for index, chunk in enumerate(chunks):
                kept[index] = by_slice[:, chunk.places[:, 0] // (tokens.shape[1] * tokens.shape[2])]
        return kept


class ResidualGroup(nn.Module):
    """Swin blocks and a convolution, added to their input; then group propagation, if it has any tokens."""

    def __init__(self, width: int, heads: int, version: int, drop_paths: Sequence[float], group_tokens: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(SwinBlock(width, heads, version, rate) for rate in drop_paths)
        self.conv = TokenConv(width, width)
        self.propagation = GroupPropagation(width, heads, group_tokens) if group_tokens else nn.Identity()
        self.checkpointing = False

    @torch.jit.unused
    def checkpointed(self, tokens: torch.Tensor, plain: list[Chunk], shifted: list[Chunk]) -> torch.Tensor:
        """The reentrant form keeps no graph between the passes. One for each chunk would fragment memory."""

        def on_a_copy(block: nn.Module, tokens: torch.Tensor, chunks: list[Chunk]) -> torch.Tensor:
            return block(tokens if torch.is_grad_enabled() else tokens.clone(), chunks)

        branch = tokens
        for index, block in enumerate(self.blocks):
            branch = checkpoint(on_a_copy, block, branch, shifted if index % 2 else plain, use_reentrant=True)
        return checkpoint(self.propagation, tokens + self.conv(branch), use_reentrant=False)

    def forward(self, tokens: torch.Tensor, plain: list[Chunk], shifted: list[Chunk]) -> torch.Tensor:
        if self.checkpointing and tokens.requires_grad:
            return self.checkpointed(tokens, plain, shifted)
        branch = tokens
        if not torch.is_grad_enabled():  # the blocks overwrite a copy, which on a CPU is in the precision of the moment
            branch = tokens.to(working_type(tokens) if tokens.is_cpu else tokens.dtype, copy=True)
        for index, block in enumerate(self.blocks):
            branch = block(branch, shifted if index % 2 == 1 else plain)
        return self.propagation(tokens + self.conv(branch))


class SwinIR(ResidualNetwork):
    """One token per pixel, at full resolution throughout.

    Args:
        width: Channels per token.
        depths: Swin blocks in each residual group.
        heads: Attention heads; they must divide the width.
        version: 1 for SwinIR's blocks, 2 for SwinV2's.
        global_branch: Follow residual groups with group propagation blocks.
        group_tokens: For each residual group, the tokens of that block; 0 for none.
        drop_path: Stochastic depth of the last block. It rises linearly from 0 at the first.
        gain: See ``ResidualNetwork``.
    """

    def __init__(
        self,
        width: int = 180,
        depths: Sequence[int] = (6, 6, 6, 6, 6, 6),
        heads: int = 6,
        version: int = 1,
        global_branch: bool = False,
        group_tokens: Sequence[int] = (64, 32, 0, 32, 16, 0),
        drop_path: float = 0.1,
        gain: float = 1.0,
    ) -> None:
        super().__init__(WINDOW, gain)
        if version not in (1, 2):
            raise ValueError(f"the Swin version is 1 or 2, not {version!r}")
        if min(width, heads, *depths) < 1 or width % heads:
            raise ValueError(f"{heads} heads must divide the width of {width}, and depths {depths} be positive")
        if not 0 <= drop_path < 1:
            raise ValueError(f"drop_path is a share from 0 to below 1, not {drop_path!r}")
        if global_branch and len(group_tokens) != len(depths):
            raise ValueError(f"group_tokens {group_tokens} needs one number for each of the depths {depths}")
        self.width = width
        rates = torch.linspace(0, drop_path, sum(depths), device="cpu").split(list(depths))
        self.stem = TokenConv(1, width)
        self.entry_norm = nn.LayerNorm(width)
        self.groups = nn.ModuleList(
            ResidualGroup(width, heads, version, group_rates.tolist(), tokens)
            for group_rates, tokens in zip(rates, group_tokens if global_branch else [0] * len(depths), strict=True)
        )
        self.exit_norm = nn.LayerNorm(width)
        self.exit_conv = TokenConv(width, width)
        self.head = TokenConv(width, 1)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def embed(self, padded: torch.Tensor) -> torch.Tensor:
        return self.stem(padded.permute(0, 2, 3, 1))

    def decode(self, shallow: torch.Tensor) -> torch.Tensor:
        plain, shifted = chunks_of(shallow, False), chunks_of(shallow, True)
        tokens = self.entry_norm(shallow)
        for group in self.groups:
            tokens = group(tokens, plain, shifted)
        return self.head(shallow + self.exit_conv(self.exit_norm(tokens))).permute(0, 3, 1, 2)

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        return self.decode(self.embed(padded))

    def start_as_identity(self) -> None:
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def use_checkpointing(self) -> None:
        for module in self.modules():
            if isinstance(module, ResidualGroup):
                module.checkpointing = True
