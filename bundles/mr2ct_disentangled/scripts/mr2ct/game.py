"""What a stage minimises: the losses of one step, as turns of the modules that are updated."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from scripts.mr2ct.disentangled import Disentangled
from scripts.mr2ct.sampling import Batch
from scripts.mr2ct.sequences import Rescanning
from scripts.mr2ct.translator import Translator, to_hu
from synthct.distributed import averaged


@dataclass(frozen=True)
class Player:
    """What one optimiser updates, at ``rate_share`` of the stage's learning rate."""

    module: nn.Module
    rate_share: float = 1.0
    largest_gradient: float | None = None


@dataclass(frozen=True)
class Turn:
    """The ``players`` descend the sum of the ``losses``, which hold their weights."""

    players: tuple[str, ...]
    losses: dict[str, torch.Tensor]


class Game(nn.Module):
    """Trains ``translator``.

    Args:
        network: It is the translator, or with ``averaging``, follows the translator's weights.
        averaging: The number of recent steps that the average spans. Adversarial training circles around
            its goal, and the average lies nearer than any one step.
    """

    def __init__(self, network: Translator, averaging: int = 1) -> None:
        super().__init__()
        self.network, self.averaging = network, averaging
        self.translator: Any = copy.deepcopy(network) if averaging > 1 else network

    def players(self) -> dict[str, Player]:
        return {"translator": Player(self.translator)}

    def turns(self, batch: Batch) -> Iterator[Turn]:
        """The players of each turn are updated before the next is computed."""
        raise NotImplementedError

    def images(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The MR and the CT in −1..1."""
        return 2 * batch["mr"] - 1, self.translator.scale.inward(batch["ct"])

    @torch.no_grad()
    def average(self, steps_before: int) -> None:
        if self.translator is not self.network:
            weight = max(1 / self.averaging, 9 / (9 + steps_before))
            for kept, trained in zip(self.network.parameters(), self.translator.parameters(), strict=True):
                kept.lerp_(trained, weight)


class Reconstruction(Game):
    """Each modality's encoders and generator learn to draw a slice again, through the shared modules."""

    def turns(self, batch: Batch) -> Iterator[Turn]:
        losses = {}
        for name, image in zip(("mr", "ct"), self.images(batch), strict=True):
            losses[f"{name}_reconstruction"] = F.l1_loss(self.translator.redraw(name, image), image)
        yield Turn(("translator",), losses)


class PairedL1(Game):
    """The synthetic CT against the true one, in any of the stored appearances."""

    def turns(self, batch: Batch) -> Iterator[Turn]:
        (mr, ct), code = self.images(batch), 0
        if isinstance(self.network, Disentangled):
            self.translator.ct_codes, self.translator.code_count = self.network.ct_codes, self.network.code_count
            code = int(torch.randint(int(self.network.code_count), ()))
        error = self.error(self.translator.to_ct(mr, code), ct) * batch["counted"]
        yield Turn(("translator",), {"l1": error.sum() / averaged(batch["counted"].sum()).clamp(min=1)})

    def error(self, made: torch.Tensor, ct: torch.Tensor) -> torch.Tensor:
        return (made - ct).abs()


class RescannedL1(PairedL1):
    """The same, from each head as another scanner would show it."""

    def __init__(self, network: Translator, averaging: int, rescanning: Rescanning) -> None:
        super().__init__(network, averaging)
        self.rescanning = rescanning

    def images(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        return super().images(batch | {"mr": self.rescanning(batch)})

    def error(self, made: torch.Tensor, ct: torch.Tensor) -> torch.Tensor:
        """In HU too, since the networks' own scale makes little of an error in bone."""
        made_hu, hu = (to_hu(self.translator.scale.outward(image)) for image in (made, ct))
        return super().error(made, ct) + (made_hu - hu).abs() / 500
