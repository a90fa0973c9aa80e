"""CycleGAN's game, for the paper's baselines."""

from collections.abc import Iterator

import torch
from monai.losses import PatchAdversarialLoss
from torch import nn

from scripts.mr2ct.adversarial import Judges, Unpaired, Weights
from scripts.mr2ct.cyclegan import CycleGan
from scripts.mr2ct.discriminators import PatchDiscriminator
from scripts.mr2ct.game import Turn
from scripts.mr2ct.physics import Physics
from scripts.mr2ct.sampling import Batch
from synthct.distributed import own_part, whole_batch

POOL = 50


class Pool(nn.Module):
    """Earlier translations, which keep a discriminator from forgetting. They are part of a checkpoint."""

    images: torch.Tensor
    count: torch.Tensor

    def __init__(self, crop_pixels: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(POOL, 1, *crop_pixels))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, made: torch.Tensor) -> torch.Tensor:
        """Once the pool is full, half of the images are exchanged for earlier ones. All processes keep one pool."""
        result = whole_batch(made.detach().float()).clone()
        for index, image in enumerate(result.clone()):
            if self.count < POOL:
                self.images[self.count] = image
                self.count += 1
            elif torch.rand(()) < 0.5:
                slot = int(torch.randint(POOL, ()))
                result[index] = self.images[slot]
                self.images[slot] = image
        return result[own_part(len(result))]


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
            earlier = self.pools[name](self.covered(made[name], batch))
            on_real, on_made = self.judge(name, real, batch), self.judges[name](earlier)
            losses[f"{name}_discriminator"] = (
                self.squares(on_real, True, True) + self.squares(on_made, False, True)
            ) / 2
        yield Turn(("modality",), losses)
