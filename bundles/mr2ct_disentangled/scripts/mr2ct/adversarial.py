"""What the unpaired games share: their settings, their discriminators' view, and the losses around the cycle."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

from scripts.mr2ct.cyclegan import CycleGan
from scripts.mr2ct.disentangled import Disentangled
from scripts.mr2ct.game import Game, Player
from scripts.mr2ct.mind import mind
from scripts.mr2ct.physics import Physics
from scripts.mr2ct.sampling import Batch
from synthct.checks import check_number


@dataclass(frozen=True)
class Weights:
    """The losses' weights. The modality discriminators' verdict has weight 1.

    Attributes:
        mr_cycle: For the way from an MR back to itself, and ``ct_cycle`` for a CT's.
        structure: For keeping MIND across a translation.
    """

    reconstruction: float = 10.0
    mr_cycle: float = 10.0
    ct_cycle: float = 10.0
    geometry: float = 1.0
    structure: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_number(f"{name}_weight", value, 0)


@dataclass(frozen=True)
class Judges:
    """The discriminators' sizes."""

    width: int = 64
    layers: int = 4
    scales: int = 3
    geometry_layers: int = 3
    padding: str = "reflect"

    def __post_init__(self) -> None:
        check_number("discriminator_width", self.width, 1, 256, whole=True)
        check_number("discriminator_layers", self.layers, 2, 6, whole=True)
        check_number("discriminator_scales", self.scales, 1, 4, whole=True)
        check_number("geometry_discriminator_layers", self.geometry_layers, 1, 4, whole=True)

    def smallest_crop(self, network: nn.Module) -> int:
        if isinstance(network, CycleGan):
            return 3 * 2 ** (self.layers - 1)
        return max(2 ** (self.layers + self.scales - 1), 12 * 2**self.geometry_layers + 4)


class Unpaired(Game):
    def __init__(
        self,
        network: Disentangled | CycleGan,
        averaging: int,
        weights: Weights,
        physics: Physics,
        judges: nn.ModuleDict,
    ) -> None:
        super().__init__(network, averaging)
        self.weights, self.physics, self.judges = weights, physics, judges

    def players(self) -> dict[str, Player]:
        return super().players() | {"modality": Player(nn.ModuleList([self.judges["mr"], self.judges["ct"]]))}

    def covered(self, image: torch.Tensor, batch: Batch) -> torch.Tensor:
        """A discriminator sees only what both sets cover."""
        return (image + 1) * batch["counted"] - 1

    def judge(self, modality: str, image: torch.Tensor, batch: Batch) -> list[torch.Tensor]:
        return self.judges[modality](self.covered(image, batch))

    @contextmanager
    def judges_frozen(self) -> Iterator[None]:
        self.judges.requires_grad_(False)
        try:
            yield
        finally:
            self.judges.requires_grad_(True)

    def common_losses(
        self, batch: Batch, made_mr: torch.Tensor, made_ct: torch.Tensor, mr_again: torch.Tensor, ct_again: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        mr, ct = self.images(batch)
        losses = {
            "mr_cycle": self.weights.mr_cycle * F.l1_loss(mr_again, mr),
            "ct_cycle": self.weights.ct_cycle * ((ct_again - ct).abs() * self.physics.emphasis(batch)).mean(),
        }
        if self.weights.structure:
            distance = F.l1_loss(mind(made_ct), mind(mr)) + F.l1_loss(mind(made_mr), mind(ct))
            losses["structure"] = self.weights.structure * distance
        return losses | self.physics.losses(batch, made_mr, made_ct, self.translator.scale)
