"""The paper's unpaired game."""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional as F

from scripts.mr2ct.adversarial import Judges, Unpaired, Weights
from scripts.mr2ct.discriminators import GeometryDiscriminator, ModalityDiscriminator
from scripts.mr2ct.disentangled import Disentangled
from scripts.mr2ct.game import Player, Turn
from scripts.mr2ct.physics import Physics
from scripts.mr2ct.sampling import Batch


def bce(logits: list[torch.Tensor], target: float) -> torch.Tensor:
    """Summed over the scales. MONAI's adversarial loss has no target of ½, and takes no logits."""
    return torch.stack([F.binary_cross_entropy_with_logits(one, torch.full_like(one, target)) for one in logits]).sum()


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
