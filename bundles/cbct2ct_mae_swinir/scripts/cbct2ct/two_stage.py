"""A network that corrects a scan and cannot repaint it, whatever its weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

import torch
from torch import nn
from torch.nn import functional as F

from scripts.cbct2ct.body_unet import AIR, PER_DENSITY, BodyUNet, density_of
from scripts.cbct2ct.residual import ResidualNetwork
from scripts.cbct2ct.swinir import SwinIR

KNOT_PIXELS = 8
LEAST_GAIN, MOST_GAIN = 0.85, 2.5
REACH, REACH_PER_CONTRAST = 0.2, 0.3  # in densities: 200 HU, and that share of a pixel's distance from water


class SmoothFields(nn.Module):
    """The coarse stage. From the whole slice it finds a gain, an offset, and how strong the fine stage is to be.

    They are blurred between knots that lie 8 pixels apart, so they can hold no edge and nothing small. A view that
    cuts the body has a rim that is far steeper, so a second offset fades inwards from the outline.
    """

    knot: Final[int] = KNOT_PIXELS
    least: Final[float] = LEAST_GAIN
    span: Final[float] = MOST_GAIN - LEAST_GAIN
    neutral: Final[float] = math.log((1 - LEAST_GAIN) / (MOST_GAIN - 1))  # gives a gain of 1

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.unet = BodyUNet(channels, KNOT_PIXELS // 2, 6, skipped=1)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """The gain, the offset, the rim's offset and the strength."""
        knots, body = self.unet(image)
        gain, offset, strength, need, near, far = knots.split(1, 1)
        need = 2 * need.sigmoid()  # one switch for all, so that leaving a correct scan alone is easy to learn
        gain = self.least + self.span * torch.sigmoid(need * gain + self.neutral)
        fields = torch.cat([gain, 0.3 * need * offset, need * 2 * strength.sigmoid(), need * near, need * far], 1)

        # The mean of the knots in the body alone, which also carries the fields one knot beyond it.
        sums = _blurred(torch.cat([body * fields, body], 1))
        smooth = F.interpolate(sums[:, :-1] / sums[:, -1:].clamp(min=1), scale_factor=float(self.knot), mode="bilinear")
        smooth = smooth[..., self.knot : self.knot + image.shape[-2], self.knot : self.knot + image.shape[-1]]
        gain, offset, strength, near, far = smooth.split(1, 1)
        return gain, offset, near * _near_outline(image, 2.0) + far * _near_outline(image, 5.0), strength


def _near_outline(image: torch.Tensor, sigma_pixels: float) -> torch.Tensor:
    """About 1 at the body's outline, and falling to 0 within: the blurred air around it."""
    reach, share = int(2.5 * sigma_pixels), (image > 0).to(image.dtype)
    weights = [math.exp(-0.5 * (step / sigma_pixels) ** 2) for step in range(-reach, reach + 1)]
    for axis in [2, 3]:
        padded = F.pad(share, [0, 0, reach, reach] if axis == 2 else [reach, reach])
        share = torch.zeros_like(share)
        for step, weight in enumerate(weights):
            share = share.add_(padded.narrow(axis, step, image.shape[axis]), alpha=weight / sum(weights))
    return 2 - 2 * share


def _blurred(knots: torch.Tensor) -> torch.Tensor:
    """By weights of 1, 2 and 1 along each axis, and larger by one on each side."""
    knots = F.pad(knots, [2, 2, 2, 2])
    knots = knots[..., :-2, :] + 2 * knots[..., 1:-1, :] + knots[..., 2:, :]
    return knots[..., :-2] + 2 * knots[..., 1:-1] + knots[..., 2:]


def _scaled(contrast: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    """Their product. The gain learns from the coarse contrast alone, or it would fall in order to hide noise."""
    if not gain.requires_grad:
        return gain * contrast
    coarse = F.avg_pool2d(F.avg_pool2d(contrast, (7, 1), 1, (3, 0)), (1, 7), 1, (0, 3))
    return gain * coarse + gain.detach() * (contrast - coarse)


class FineUNet(ResidualNetwork):
    """A light fine stage. It works on cells of 2×2 pixels, and gives each pixel a correction of its own."""

    def __init__(self, channels: Sequence[int] = (32, 48, 64, 80)) -> None:
        super().__init__(2, 1.0)
        self.unet = BodyUNet(channels, 2, 4)

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        return 0.03 * F.pixel_shuffle(self.unet(padded)[0], 2)[..., : padded.shape[-2], : padded.shape[-1]]

    def start_as_identity(self) -> None:
        self.unet.start_at_zero()


class TwoStageNetwork(ResidualNetwork):
    """Smooth fields are applied to the scan's own pixels. Then a fine stage mends noise, streaks and bone.

    That stage sees only its neighbourhood, and has a limited reach: it cannot turn tissue into gas or bone, nor the
    reverse. The images must have the window of −1024..3071 HU.

    Args:
        channels: Of the coarse stage, at each resolution.
        fine: The ``name`` of the fine stage, ``unet`` or ``swin``, and its arguments.
        window: The side of the part of each slice that the fine stage is trained on.
        frozen: Train the fine stage alone, behind the coarse stage of an earlier model.
        fine_share: Of the fine stage's change, in prediction. Less than all leaves more noise and more faint detail.
    """

    air: Final[float] = AIR
    per_density: Final[float] = PER_DENSITY
    reach: Final[float] = REACH
    reach_per_contrast: Final[float] = REACH_PER_CONTRAST

    def __init__(
        self,
        fine: Mapping[str, Any],
        channels: Sequence[int] = (32, 64, 96, 128, 128),
        window: int = 112,
        frozen: bool = False,
        fine_share: float = 1.0,
    ) -> None:
        super().__init__(KNOT_PIXELS, 1.0)
        kinds = {"unet": FineUNet, "swin": SwinIR}
        if fine.get("name") not in kinds:
            raise ValueError(f"the fine stage is unet or swin, not {fine.get('name')!r}")
        if window < 16 or window % 16:
            raise ValueError(f"the fine stage's window is a multiple of 16, not {window!r}")
        if not 0 <= fine_share <= 1:
            raise ValueError(f"fine_share is from 0 to 1, not {fine_share!r}")
        self.window, self.frozen, self.fine_share = window, frozen, float(fine_share)
        self.coarse = SmoothFields(channels).requires_grad_(not frozen)
        self.fine: ResidualNetwork = kinds[fine["name"]](**{key: value for key, value in fine.items() if key != "name"})

    def pad(self, image: torch.Tensor) -> torch.Tensor:
        return F.pad(image, [0, -image.shape[-1] % self.multiple, 0, -image.shape[-2] % self.multiple])

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        body = padded > 0
        gain, offset, rim, strength = self.coarse(padded)
        contrast = offset + rim + _scaled(body * (density_of(padded) - 1), gain)
        # Under a rim that is a thousand HU too bright, what is left is mostly the error of its correction.
        density = (1 + contrast * torch.exp(-rim.clamp(max=0).square())).clamp(min=0)

        levelled = body * (self.air + self.per_density * density)
        wanted = self.fine_in_windows(levelled) if self.training else self.fine_share * self.fine_correction(levelled)
        wanted = strength * wanted / self.per_density
        reach = self.reach + self.reach_per_contrast * (density - 1).abs()
        density = (density + reach * torch.tanh(wanted / reach)).clamp(min=0)
        return body * (self.air + self.per_density * density).clamp(max=1) - padded

    def fine_correction(self, levelled: torch.Tensor) -> torch.Tensor:
        return self.fine.correction(levelled * self.fine.gain).to(levelled.dtype) / self.fine.gain

    @torch.jit.unused
    def fine_in_windows(self, levelled: torch.Tensor) -> torch.Tensor:
        """Only around one random place in each body. That saves time, and elsewhere the fields must do all they can."""
        sides = [min(self.window, side) for side in levelled.shape[2:]]
        body = (levelled[:, 0, :: self.multiple, :: self.multiple] > 0).float().cpu()
        places = torch.multinomial(body.flatten(1) + 1e-9, 1)[:, 0]
        centres = self.multiple * torch.stack(torch.unravel_index(places, body.shape[1:]), 1)
        room = torch.tensor(levelled.shape[2:]) - torch.tensor(sides)
        corners = (centres - self.window // 2).clamp(0 * room, room).to(levelled.device)
        rows, columns = (corners[:, [axis]] + torch.arange(sides[axis], device=levelled.device) for axis in (0, 1))
        index = torch.arange(len(levelled), device=levelled.device)[:, None, None], rows[..., None], columns[:, None]
        inner = self.fine_correction(levelled[:, 0][index][:, None])
        return torch.zeros_like(levelled[:, 0]).index_put(index, inner[:, 0])[:, None]

    def start_as_identity(self) -> None:
        if not self.frozen:
            self.coarse.unet.start_at_zero()
        self.fine.start_as_identity()

    def own_arguments(self) -> list[str]:
        return ["fine"] if self.frozen else []

    def inherit(self, earlier: "TwoStageNetwork", is_alike: bool) -> None:
        self.coarse.load_state_dict(earlier.coarse.state_dict())
        if is_alike:
            self.fine.load_state_dict(earlier.fine.state_dict())
        else:
            self.fine.start_as_identity()

    def use_checkpointing(self) -> None:
        self.fine.use_checkpointing()
