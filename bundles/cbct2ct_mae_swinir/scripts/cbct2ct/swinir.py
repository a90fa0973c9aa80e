"""SwinIR in its denoising form, with SwinV2's blocks and group propagation as options."""

from collections.abc import Sequence

import torch
from monai.networks.layers import DropPath
from torch import nn
from torch.utils.checkpoint import checkpoint

from scripts.cbct2ct.attention import WINDOW, CosineAttention, TableAttention, from_windows, shift_mask, to_windows
from scripts.cbct2ct.layers import TokenConv, mlp
from scripts.cbct2ct.propagation import GroupPropagation
from scripts.cbct2ct.residual import ResidualNetwork


class SwinBlock(nn.Module):
    """Window attention, then an MLP, each as a residual branch. Version 1 normalises before a branch, 2 after."""

    def __init__(self, width: int, heads: int, version: int, shifted: bool, drop_path: float) -> None:
        super().__init__()
        self.window = WINDOW
        self.shift = WINDOW // 2 if shifted else 0
        self.post_norm = version == 2
        self.attention = (CosineAttention if version == 2 else TableAttention)(width, heads)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp = mlp(width, 2 * width)
        self.mlp_norm = nn.LayerNorm(width)
        self.drop_path = DropPath(drop_path)

    def attend(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.shift > 0:
            tokens = tokens.roll([-self.shift, -self.shift], [1, 2])
        windows = self.attention(to_windows(tokens, self.window), mask if self.shift > 0 else None)
        tokens = from_windows(windows, tokens.shape[1], tokens.shape[2], self.window)
        return tokens.roll([self.shift, self.shift], [1, 2]) if self.shift > 0 else tokens

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.post_norm:
            tokens = tokens + self.drop_path(self.attention_norm(self.attend(tokens, mask)))
            return tokens + self.drop_path(self.mlp_norm(self.mlp(tokens)))
        tokens = tokens + self.drop_path(self.attend(self.attention_norm(tokens), mask))
        return tokens + self.drop_path(self.mlp(self.mlp_norm(tokens)))


class ResidualGroup(nn.Module):
    """Swin blocks and a convolution, added to their input; then group propagation, if it has any tokens."""

    def __init__(self, width: int, heads: int, version: int, drop_paths: Sequence[float], group_tokens: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            SwinBlock(width, heads, version, index % 2 == 1, rate) for index, rate in enumerate(drop_paths)
        )
        self.conv = TokenConv(width, width)
        self.propagation = GroupPropagation(width, heads, group_tokens) if group_tokens else nn.Identity()
        self.checkpointing = False

    @torch.jit.unused
    def checkpointed(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        branch = tokens
        for block in self.blocks:
            branch = checkpoint(block, branch, mask, use_reentrant=False)
        return checkpoint(self.propagation, tokens + self.conv(branch), use_reentrant=False)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.checkpointing and self.training:
            return self.checkpointed(tokens, mask)
        branch = tokens
        for block in self.blocks:
            branch = block(branch, mask)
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
        mask = shift_mask(shallow.shape[1], shallow.shape[2], self.multiple, shallow.device)
        tokens = self.entry_norm(shallow)
        for group in self.groups:
            tokens = group(tokens, mask)
        return self.head(self.exit_conv(self.exit_norm(tokens)) + shallow).permute(0, 3, 1, 2)

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        return self.decode(self.embed(padded))

    def start_as_identity(self) -> None:
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def use_checkpointing(self) -> None:
        for module in self.modules():
            if isinstance(module, ResidualGroup):
                module.checkpointing = True
