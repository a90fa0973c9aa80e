"""The convolutional baseline."""

from collections.abc import Sequence

import torch
from monai.networks.nets import UNet
from torch import nn

from scripts.cbct2ct.residual import ResidualNetwork


class ResidualUNet(ResidualNetwork):
    """MONAI's 2D U-Net with two residual units a level, plus its input."""

    def __init__(self, channels: Sequence[int] = (64, 128, 256, 512), gain: float = 1.0) -> None:
        super().__init__(2 ** (len(channels) - 1), gain)
        self.unet = UNet(2, 1, 1, tuple(channels), (2,) * (len(channels) - 1), num_res_units=2)

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        return self.unet(padded)

    def start_as_identity(self) -> None:
        # The U-Net ends in x + conv(x), which is zero when the convolution is minus the identity.
        last = [layer for layer in self.unet.modules() if isinstance(layer, nn.Conv2d)][-1]
        with torch.no_grad():
            nn.init.dirac_(last.weight).neg_()
        assert last.bias is not None
        nn.init.zeros_(last.bias)
