"""What is known of conventional MRs: air and cortical bone give no signal, and fat gives much.

The paper leaves its networks to find that out. A small one with little time needs to be told.
"""

from dataclasses import dataclass

import torch
from torch.nn import functional as F

from scripts.mr2ct.draws import Draws, ramp
from scripts.mr2ct.sampling import Batch
from scripts.mr2ct.translator import CtScale, to_hu
from synthct.checks import check_number

SOFT_TISSUE_HU = (-150.0, 100.0)
NO_AIR_SIGNAL = (0.13, 0.25)  # over these signals, of 0..1, air goes from possible to ruled out
NO_BONE_SIGNAL = (0.45, 0.65)  # marrow is brighter than air
VOID_SIGNAL = 0.15
FAT_HU = (-160, -40)
FAT_SIGNAL = 0.7


@dataclass(frozen=True)
class Physics:
    """With the defaults it changes nothing.

    Attributes:
        signal_weight: For a loss on air or bone where the MR has signal, on signal where the CT has air or
            dense bone, and on anything outside the body. It rules out inverted contrast.
        bright_fat: That loss also asks for a high signal where the CT has fat. The two kinds of soft tissue can
            otherwise swap. It is false of fat-suppressed sequences.
        cavity_weight: How much more air and bone count on the way from a CT back to itself.
        obscure: On that way, replace the made MR's air and bone by noise. Otherwise it marks them with two
            shades of dark that no real MR has, and the translator never learns to tell them by their place.
    """

    signal_weight: float = 0.0
    bright_fat: bool = False
    cavity_weight: float = 0.0
    obscure: bool = False

    def __post_init__(self) -> None:
        check_number("signal_weight", self.signal_weight, 0)
        check_number("cavity_weight", self.cavity_weight, 0)

    def losses(
        self, batch: Batch, made_mr: torch.Tensor, made_ct: torch.Tensor, scale: CtScale
    ) -> dict[str, torch.Tensor]:
        if not self.signal_weight:
            return {}
        mr, hu, beneath_skin = batch["mr"], to_hu(batch["ct"]), -F.max_pool2d(-batch["mr_body"], 3, 1, 1)
        low, high = scale.from_hu(torch.tensor(SOFT_TISSUE_HU)).tolist()
        in_ct = ramp(mr, *NO_AIR_SIGNAL) * F.relu(low - made_ct) + ramp(mr, *NO_BONE_SIGNAL) * F.relu(made_ct - high)
        in_mr = (ramp(hu, 900, 1300) + ramp(hu, -600, -900)) * F.relu(made_mr + 1 - 2 * VOID_SIGNAL)
        if self.bright_fat:
            fat = ramp(F.avg_pool2d(((FAT_HU[0] < hu) & (hu < FAT_HU[1])).float(), 3, 1, 1), 0.4, 0.9)
            in_mr = in_mr + fat * F.relu(2 * FAT_SIGNAL - 1 - made_mr)
        outside = (1 - batch["mr_body"]) * (made_ct + 1) + (1 - batch["ct_body"]) * (made_mr + 1)
        return {"signal": self.signal_weight * (beneath_skin * in_ct + in_mr + outside).mean()}

    def emphasis(self, batch: Batch) -> torch.Tensor:
        hu = to_hu(batch["ct"])
        return 1 + self.cavity_weight * batch["ct_body"] * ((hu < -300) | (hu > 300))

    def obscured(self, made_mr: torch.Tensor, batch: Batch) -> torch.Tensor:
        """The MR that was made from the batch's CT, as a scanner might show it. No gradient passes through."""
        if not self.obscure:
            return made_mr
        draws = Draws(hu := to_hu(batch["ct"]))
        between, field = draws.between, draws.field
        bone_from = between(100, 400)
        void = ramp(hu, bone_from, bone_from + between(300, 1100)) + ramp(hu, -150, between(-950, -550))
        noise = (between(0.02, 0.14) * (0.5 * field(4)).exp() * (1 + 0.35 * draws.normal())).abs()
        marrow = (hu > 0) * ramp(hu, 1600, 700) * between(0, 0.45) * (field(10) + 0.3 * field(2)).clamp(0, 1.5)
        # A CT hardly shows fluid, so the made MR lacks the dark eyes and cisterns that must not pass for bone.
        fluid = ramp(field(12), (level := between(0.5, 2.0)), level + 0.15) * ((hu > -10) & (hu < 60))
        tissue = torch.lerp((made_mr.detach().float() + 1) / 2, between(0.15, 0.3).expand_as(hu), fluid)
        seen = torch.lerp(tissue, noise + marrow, void).clamp(min=0)
        seen = torch.lerp(seen, F.avg_pool2d(seen, 3, 1, 1), between(-0.8, 0.8).clamp(min=0))
        seen = seen ** between(0.85, 1.3) * between(0.65, 1.15) * (0.2 * field(48)).exp()
        seen = seen + between(0, 0.025) * draws.normal()
        return 2 * seen.clamp(0, 1) * batch["ct_body"] - 1
