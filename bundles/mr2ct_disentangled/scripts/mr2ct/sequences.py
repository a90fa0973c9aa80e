"""A head as another MR scanner and sequence would show it. Images are ``(B, 1, H, W)``, and each has its own draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn import functional as F

from scripts.mr2ct.draws import Draws, ramp
from scripts.mr2ct.sampling import Batch
from scripts.mr2ct.translator import to_hu

DEEPEST_MM = 32.0  # a depth inside the skull of 1


class Signals(NamedTuple):
    fluid: float
    grey: float
    white: float
    muscle: float
    fat: float


# Our own rough figures. Each is varied by about a seventh.
T1 = Signals(0.12, 0.38, 0.55, 0.33, 1.0)
SEQUENCES = {
    "T1": T1,
    "MPRAGE": Signals(0.03, 0.25, 0.42, 0.22, 1.0),
    "spin-echo T1": Signals(0.2, 0.38, 0.45, 0.3, 1.0),
    "fat-suppressed T1": Signals(0.25, 0.7, 0.9, 0.6, 0.3),
    "fast T2": Signals(1.0, 0.48, 0.34, 0.17, 0.7),
    "spin-echo T2": Signals(1.0, 0.48, 0.36, 0.15, 0.35),
    "proton density": Signals(0.8, 0.88, 0.72, 0.55, 1.0),
    "FLAIR": Signals(0.1, 0.75, 0.58, 0.3, 0.9),
}
OWN_CONTRAST_SHARE = 0.25  # of the real MRs


@dataclass(frozen=True)
class Rescanning:
    """Takes ``ct``, ``mr_body``, ``depth``, and a real T1-weighted ``mr``, or a blank one to have the tissues drawn."""

    spacing_mm: float
    sequences: Sequence[Signals] = tuple(SEQUENCES.values())

    def __call__(self, batch: Batch) -> torch.Tensor:
        draws = Draws(batch["mr"])
        image = self._acquired(self.signal(batch, draws), draws) * batch["mr_body"]
        # A scan is divided by a high percentile of its own, so little of it is white.
        top = image.flatten(1).quantile(0.99, dim=1)[:, None, None, None]
        return (image / (top * draws.between(0.95, 1.2)).clamp(min=1)).clamp(0, 1)

    def signal(self, batch: Batch, draws: Draws) -> torch.Tensor:
        """What an ideal scanner would show. The brightest tissue is at about 1."""
        hu, depth, real = to_hu(batch["ct"]), batch["depth"] * DEEPEST_MM, batch["mr"]
        is_real, levels = real.amax((2, 3), keepdim=True) > 0, real.new_tensor(self.sequences)
        levels = levels[draws.index(len(levels))] * (0.14 * draws.normal(5)).exp()
        fluid, grey, white, muscle, fat = (levels / levels.amax(1, keepdim=True)).T[..., None, None, None]

        t1 = torch.where(is_real, real, self._drawn_tissues(hu, depth, draws))
        bone_from = draws.between(80, 300)
        void = ramp(hu, bone_from, bone_from + draws.between(300, 900)) + ramp(hu, -150, draws.between(-950, -550))
        inside = torch.lerp(fluid, torch.lerp(grey, white, ramp(t1, T1.grey, T1.white)), ramp(t1, T1.fluid, T1.grey))
        outside = torch.lerp(muscle * (t1 / T1.muscle).clamp(max=1), fat, ramp(t1, T1.muscle, 0.9))
        # Tendon is as dark as an eye in a T1, but thinner.
        dim = ramp(t1 - draws.between(0, 0.08), 0.25, 0.19) * (1 - void)
        eyes = F.max_pool2d(self._eroded(dim, 4), *self._window(4))
        soft = torch.lerp(torch.lerp(outside, fluid, eyes), inside, ramp(depth, 0, self.spacing_mm))

        spongy = F.avg_pool2d(self._eroded(ramp(hu, 150, 350), 2), 3, 1, 1) * ramp(hu, 1800, draws.between(400, 1000))
        patches = (0.7 + 0.4 * self._field(draws, 25) + 0.2 * self._field(draws, 5)).clamp(0, 1.3)
        marrow = spongy * patches * draws.between(0, 0.9) * (fat + muscle) / 1.4
        floor = draws.between(0, 0.1) * (0.4 * self._field(draws, 8)).exp()
        dark = torch.where(is_real, real * draws.between(0.5, 1.3) * (0.3 + 0.7 * fat), floor)
        signal = torch.lerp(soft, dark, void) + marrow * ~is_real
        return torch.where(is_real & draws.chance(OWN_CONTRAST_SHARE), real, signal)

    def _drawn_tissues(self, hu: torch.Tensor, depth: torch.Tensor, draws: Draws) -> torch.Tensor:
        """Soft tissue's T1 signal. A CT shows fat, but little of the brain, so its folds and fluid are made up."""
        beside_air = F.max_pool2d(ramp(hu, -250, -500), 3, 1, 1)
        fat = ramp(hu, draws.between(0, 35), draws.between(-110, -30)) * (1 - draws.between(0.4, 1) * beside_air)
        outside = torch.lerp(T1.muscle * (0.12 * self._field(draws, 8)).exp(), torch.full_like(hu, T1.fat), fat)
        eyes = ramp(self._field(draws, 24), level := draws.between(1.0, 2.5), level + 0.15) * (1 - fat)

        folds = self._field(draws, 11).abs() + (depth / draws.between(18, 40)) ** 3
        layer_mm = draws.between(0, 4) * (0.5 * self._field(draws, 20)).exp()
        ventricles = ramp(F.avg_pool2d(hu, 3, 1, 1), 20, 12) * ramp(depth, 6, 12)
        fluid = ramp(folds, draws.between(0.05, 0.3), 0) + ramp(depth, layer_mm + self.spacing_mm, layer_mm)
        brain = T1.grey + (T1.white - T1.grey) * ramp(folds, 0.3, 0.6) * ramp(depth, 3, 7)
        brain = brain + (T1.fluid - brain) * (fluid + ventricles).clamp(max=1)
        return torch.lerp(outside + (T1.fluid - outside) * eyes, brain, ramp(depth, 0, self.spacing_mm))

    def _acquired(self, signal: torch.Tensor, draws: Draws) -> torch.Tensor:
        """With a coil's bias, noise, and slices that may be thick and differ in gain."""
        signal = signal.clamp(min=0) ** draws.between(0.85, 1.2) * draws.between(0.8, 1.4)
        signal = signal * (draws.between(0, 0.35) * self._field(draws, 90)).exp()
        noise = draws.between(0, 0.25) ** 2
        signal = torch.hypot(signal + noise * draws.normal(), noise * draws.normal())
        kind, thick_mm, coarse_mm = draws.between(0, 1), draws.between(3, 7), draws.between(0, 4)
        rows, columns = (
            self._slicing(side, torch.where(is_thick, thick_mm, coarse_mm * (kind > 0.8)), draws)
            for side, is_thick in zip(signal.shape[2:], (kind < 0.15, (kind > 0.15) & (kind < 0.55)), strict=True)
        )
        with torch.autocast(signal.device.type, enabled=False):
            return rows @ signal @ columns.mT

    def _slicing(self, side: int, gap_mm: torch.Tensor, draws: Draws) -> torch.Tensor:
        """The matrices that average pixels into slices, and interpolate them back."""
        gap = (gap_mm / self.spacing_mm).clamp(min=1)
        number = torch.arange(-1, side + 1, device=gap.device)[:, None]
        distances = (number * gap + draws.between(0, 1) * (gap - 1) - torch.arange(side, device=gap.device)).abs()
        averaging = (gap * draws.between(0.7, 1) / 2 + 0.5 - distances).clamp(0, 1)
        gain = 1 + draws.between(-0.12, 0.12) * draws.chance(0.25) * (number % 2)
        return (1 - distances / gap).clamp(min=0).mT @ (gain * F.normalize(averaging, 1, dim=3))

    def _field(self, draws: Draws, scale_mm: float) -> torch.Tensor:
        return draws.field(max(1, round(scale_mm / self.spacing_mm)))

    def _window(self, radius_mm: float) -> tuple[int, int, int]:
        return 2 * (radius := round(radius_mm / self.spacing_mm)) + 1, 1, radius

    def _eroded(self, share: torch.Tensor, radius_mm: float) -> torch.Tensor:
        return -F.max_pool2d(-share, *self._window(radius_mm))
