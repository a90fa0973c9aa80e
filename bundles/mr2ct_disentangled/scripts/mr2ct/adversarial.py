"""The unpaired games: the paper's, and CycleGAN's with or without a structure constraint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from monai.losses import PatchAdversarialLoss
from torch import nn
from torch.nn import functional as F

from scripts.mr2ct.cyclegan import CycleGan
from scripts.mr2ct.discriminators import GeometryDiscriminator, ModalityDiscriminator, PatchDiscriminator
from scripts.mr2ct.disentangled import Disentangled
from scripts.mr2ct.game import Game, Player, Turn
from scripts.mr2ct.mind import mind
from scripts.mr2ct.physics import Physics
from scripts.mr2ct.sampling import Batch
from synthct.checks import check_number

POOL = 50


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


def bce(logits: list[torch.Tensor], target: float) -> torch.Tensor:
    """Summed over the scales. MONAI's adversarial loss has no target of ½, and takes no logits."""
    return torch.stack([F.binary_cross_entropy_with_logits(one, torch.full_like(one, target)) for one in logits]).sum()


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

    def judge(self, modality: str, image: torch.Tensor, batch: Batch) -> list[torch.Tensor]:
        """A discriminator sees only what both sets cover."""
        return self.judges[modality]((image + 1) * batch["counted"] - 1)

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


class Disentangling(Unpaired):
    """The discriminators are updated first, and the translator then meets the updated ones."""

    GEOMETRY_RATE_SHARE = 0.4

    def __init__(
        self, network: Disentangled, averaging: int, weights: Weights, physics: Physics, sizes: Judges
    ) -> None:
        judges: dict[str, nn.Module] = {
            name: ModalityDiscriminator(sizes.width, sizes.layers, sizes.scales, sizes.padding) for name in ("mr", "ct")
        }
        judges["geometry"] = GeometryDiscriminator(network.geometry_channels, sizes.geometry_layers, sizes.padding)
        super().__init__(network, averaging, weights, physics, nn.ModuleDict(judges))

    def players(self) -> dict[str, Player]:
        return super().players() | {"geometry": Player(self.judges["geometry"], self.GEOMETRY_RATE_SHARE, 5.0)}

    def turns(self, batch: Batch) -> Iterator[Turn]:
        net, (mr, ct), count = self.translator, self.images(batch), len(batch["mr"])
        geometry = self._geometries(mr, ct)
        drawn = net.shared_generator(geometry)
        mr_redrawn, made_mr = net.mr.generator(drawn, net.mr.appearance(mr).repeat(2, 1)).chunk(2)
        made_ct, ct_redrawn = net.ct.generator(drawn, net.ct.appearance(ct).repeat(2, 1)).chunk(2)

        losses, twice = {}, {"counted": batch["counted"].repeat(2, 1, 1, 1)}
        for name, real, made in (("mr", mr, made_mr), ("ct", ct, made_ct)):
            logits = self.judge(name, torch.cat([real, made.detach()]), twice)
            losses[f"{name}_discriminator"] = bce([x[:count] for x in logits], 1) + bce([x[count:] for x in logits], 0)
        from_mr, from_ct = self.judges["geometry"](geometry.detach())[0].chunk(2)
        losses["geometry_discriminator"] = bce([from_mr], 0) + bce([from_ct], 1)
        yield Turn(("modality", "geometry"), losses)

        of_ct, of_mr = net.shared_generator(self._geometries(self.physics.obscured(made_mr, batch), made_ct)).chunk(2)
        mr_again = net.mr.generator(of_mr, net.mr.appearance(made_mr))
        ct_again = net.ct.generator(of_ct, net.ct.appearance(made_ct))
        losses = self.common_losses(batch, made_mr, made_ct, mr_again, ct_again)
        losses["reconstruction"] = self.weights.reconstruction * (F.l1_loss(mr_redrawn, mr) + F.l1_loss(ct_redrawn, ct))
        with self.judges_frozen():
            losses["modality"] = bce(self.judge("mr", made_mr, batch), 1) + bce(self.judge("ct", made_ct, batch), 1)
            losses["geometry"] = self.weights.geometry * bce(list(self.judges["geometry"](geometry)[0].chunk(2)), 0.5)
        yield Turn(("translator",), losses)

    def _geometries(self, mr: torch.Tensor, ct: torch.Tensor) -> torch.Tensor:
        """The MRs', then the CTs', as one batch."""
        net = self.translator
        return net.shared_geometry(torch.cat([net.mr.geometry(mr), net.ct.geometry(ct)]))


class Pool(nn.Module):
    """Earlier translations, which keep a discriminator from forgetting. They are part of a checkpoint."""

    images: torch.Tensor
    count: torch.Tensor

    def __init__(self, crop_pixels: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(POOL, 1, *crop_pixels))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, made: torch.Tensor) -> torch.Tensor:
        """Once the pool is full, half of the images are exchanged for earlier ones."""
        result = made.detach().float().clone()
        for index, image in enumerate(result.clone()):
            if self.count < POOL:
                self.images[self.count] = image
                self.count += 1
            elif torch.rand(()) < 0.5:
                slot = int(torch.randint(POOL, ()))
                result[index] = self.images[slot]
                self.images[slot] = image
        return result


class Cycling(Unpaired):
    """The generators are updated first. The adversarial loss is least squares."""

    def __init__(
        self,
        network: CycleGan,
        averaging: int,
        weights: Weights,
        physics: Physics,
        sizes: Judges,
        crop_pixels: tuple[int, int],
    ) -> None:
        judges = nn.ModuleDict({name: PatchDiscriminator(sizes.width, sizes.layers) for name in ("mr", "ct")})
        super().__init__(network, averaging, weights, physics, judges)
        self.pools = nn.ModuleDict({name: Pool(crop_pixels) for name in ("mr", "ct")})
        self.squares = PatchAdversarialLoss(criterion="least_squares", no_activation_leastsq=True)

    def turns(self, batch: Batch) -> Iterator[Turn]:
        net, (mr, ct) = self.translator, self.images(batch)
        made = {"mr": net.ct_to_mr(ct), "ct": net.mr_to_ct(mr)}
        mr_again, ct_again = net.ct_to_mr(made["ct"]), net.mr_to_ct(self.physics.obscured(made["mr"], batch))
        losses = self.common_losses(batch, made["mr"], made["ct"], mr_again, ct_again)
        with self.judges_frozen():
            mr_loss, ct_loss = (self.squares(self.judge(name, made[name], batch), True, False) for name in made)
        yield Turn(("translator",), losses | {"modality": mr_loss + ct_loss})

        losses = {}
        for name, real in (("mr", mr), ("ct", ct)):
            earlier = self.pools[name]((made[name] + 1) * batch["counted"] - 1)
            on_real, on_made = self.judge(name, real, batch), self.judges[name](earlier)
            losses[f"{name}_discriminator"] = (
                self.squares(on_real, True, True) + self.squares(on_made, False, True)
            ) / 2
        yield Turn(("modality",), losses)
