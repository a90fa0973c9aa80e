"""Masked pretraining: the network fills in hidden patches of unlabelled slices."""

import math

import torch
from monai.transforms import MapTransform, Randomizable
from torch import nn

from scripts.cbct2ct.swinir import SwinIR
from synthct.checks import check_choice, check_number
from synthct.transforms.tensors import Data


class HidePatchesd(Randomizable, MapTransform):
    """Choose an exact share of a crop's square patches as ``hidden``. They are what is ``counted`` of the ``label``."""

    def __init__(self, patch_pixels: int = 8, hidden_share: float = 0.75) -> None:
        MapTransform.__init__(self, "image")
        check_choice("patch_pixels", patch_pixels, (1, 2, 4, 8))
        check_number("hidden_share", hidden_share, 0.01, 0.99)
        self.patch_pixels, self.hidden_share = patch_pixels, hidden_share

    def __call__(self, data: Data) -> Data:
        rows, columns = (side // self.patch_pixels for side in data["image"].shape[1:])
        patches = self.R.permutation(rows * columns) < math.ceil(self.hidden_share * rows * columns)
        hidden = torch.from_numpy(
            patches.reshape(1, rows, columns).repeat(self.patch_pixels, 1).repeat(self.patch_pixels, 2)
        )
        return {**data, "label": data["image"], "hidden": hidden.float(), "counted": hidden.float()}


class MaskedAutoencoder(nn.Module):
    """A SwinIR that predicts the whole slice, with no global residual, from its visible pixels alone."""

    def __init__(self, network: SwinIR) -> None:
        super().__init__()
        self.network = network
        self.mask_token = nn.Parameter(nn.init.trunc_normal_(torch.empty(network.width), std=0.02))

    def forward(self, image: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        # Zeroed before the stem, whose 3×3 kernel would otherwise carry them into the visible tokens.
        shallow = self.network.embed(torch.where(hidden > 0, 0, image) * self.network.gain)
        shallow = torch.where(hidden.permute(0, 2, 3, 1) > 0, self.mask_token.to(shallow.dtype), shallow)
        return self.network.decode(shallow).float() / self.network.gain
