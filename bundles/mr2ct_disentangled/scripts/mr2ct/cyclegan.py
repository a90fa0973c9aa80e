"""CycleGAN's two generators, for the paper's baselines."""

import torch
from torch import nn

from scripts.mr2ct.layers import Residual, conv, initialise, norm
from scripts.mr2ct.translator import Translator


class Generator(nn.Sequential):
    def __init__(self, width: int, blocks: int, instance_norm: bool, padding: str) -> None:
        def activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            return [layer, norm(layer.out_channels, instance_norm), nn.ReLU()]

        super().__init__(
            *activated(conv(1, width, 7, padding=padding)),
            *activated(conv(width, 2 * width, 3, 2, "zeros")),
            *activated(conv(2 * width, 4 * width, 3, 2, "zeros")),
            *(Residual(4 * width, instance_norm, padding) for _ in range(blocks)),
            *activated(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, 1)),
            *activated(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1)),
            conv(width, 1, 7, padding=padding),
            nn.Tanh(),
        )


class CycleGan(Translator):
    """The arguments are those of ``Disentangled``, except that ``blocks`` counts all of a generator's."""

    def __init__(
        self, width: int = 64, blocks: int = 9, instance_norm: bool = True, padding: str = "reflect", knee_hu: float = 0
    ) -> None:
        super().__init__(knee_hu)
        self.mr_to_ct, self.ct_to_mr = (Generator(width, blocks, instance_norm, padding) for _ in range(2))
        initialise(self, by_fan_in=not instance_norm)

    def to_ct(self, mr: torch.Tensor, code: int = 0) -> torch.Tensor:
        return self.mr_to_ct(mr)
