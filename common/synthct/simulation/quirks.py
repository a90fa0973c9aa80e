"""What real scans show and the beam's physics does not explain, applied in the image.

Slices are ``(B, 1, N, N)`` densities around the isocentre, and ``quirks`` are ``Quirks`` side by side.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as F

from synthct.simulation.batches import blurred, waves

SHADING_MM = 4.0  # an error that is coarser than this is shading, and a finer one is noise or a streak
CORRECT_SHARE, MILD_SHARE = 0.2, 0.12
CUT_RIM, WHOLE_RIM = 0.7, 0.1  # where the view cuts the body, and where it does not


@dataclass(frozen=True)
class Quirks:
    """The defaults change nothing.

    Attributes:
        shading_left: Of the scan's shading, after the scanner's own corrections.
        noise_left: The same for its noise, streaks and blur.
        bone_gain: Multiplies whatever is denser than soft tissue.
        glare: The share of the signal that the detector spreads by ``glare_mm``.
        uneven: The deviations of a smooth random gain, and of a smooth random offset.
        rim: The densities that the view's rim gains at most, near it and further in, and the millimetres of each.
        spike: The same for the rim's last millimetres, where it is bright.
        rim_waves: How that changes around the rim: a constant, and the cosine and sine of once and twice the angle.
    """

    shading_left: float = 1.0
    noise_left: float = 1.0
    bone_gain: float = 1.0
    glare: float = 0.0
    glare_mm: float = 1.0
    uneven: tuple[float, ...] = (0.0, 0.0)
    rim: tuple[float, ...] = (0.0, 0.0, 1.0, 1.0)
    spike: tuple[float, ...] = (0.0, 1.0)
    rim_waves: tuple[float, ...] = (0.0,) * 5


def draw_quirks(random: np.random.Generator, is_cut: bool) -> Quirks:
    """Some scans need no correction, and some little. ``is_cut`` says that the view cuts the body."""
    kind = random.random()
    if kind < CORRECT_SHARE:
        return Quirks(shading_left=0, noise_left=0)
    is_mild, rim = kind < CORRECT_SHARE + MILD_SHARE, (CUT_RIM if is_cut else WHOLE_RIM) * (random.random() < 0.8)
    return replace(
        draw_rim(random, rim),
        shading_left=random.uniform(0.1, 0.6) if is_mild else 1.0,
        noise_left=random.uniform(0.3, 1) if is_mild else 1.0,
        bone_gain=random.uniform(0.75, 1.08) if random.random() < 0.6 else 1.0,
        glare=random.uniform(0, 0.2) * (random.random() < 0.4),
        glare_mm=random.uniform(2, 12),
        uneven=tuple(random.uniform(0, (0.1, 0.06)) * (random.random(2) < 0.5)),
    )


def draw_rim(random: np.random.Generator, most: float) -> Quirks:
    return Quirks(
        rim=(*random.uniform(0, (1.4 * most, most)), random.uniform(4, 15), random.uniform(15, 60)),
        spike=(random.uniform(0, 6 * most) * (random.random() < 0.7), random.uniform(1, 4)),
        rim_waves=tuple(random.normal(0, (0.6, 1.1, 1.1, 0.7, 0.7))),
    )


def with_glare(
    found: torch.Tensor, true: torch.Tensor, pixel_mm: torch.Tensor, quirks: SimpleNamespace
) -> torch.Tensor:
    """The scan with less contrast in bone, and in all that is small."""
    found = found + (quirks.bone_gain - 1) * (true - 1.1).clamp(min=0)
    return found + quirks.glare * (blurred(true, quirks.glare_mm / pixel_mm) - true)


def with_shading(
    found: torch.Tensor, true: torch.Tensor, pixel_mm: torch.Tensor, quirks: SimpleNamespace
) -> torch.Tensor:
    """The scan with smooth random errors, and then with as much of all its errors as the scanner leaves."""
    gain, offset = (
        deviation * (_smooth_noise(found, 4) + 0.4 * _smooth_noise(found, 10)) for deviation in quirks.uneven
    )
    error = found * gain.exp() + offset - true
    shading = blurred(error, SHADING_MM / pixel_mm)
    return true + quirks.shading_left * shading + quirks.noise_left * (error - shading)


def with_rim(found: torch.Tensor, depth_mm: torch.Tensor, angle: torch.Tensor, quirks: SimpleNamespace) -> torch.Tensor:
    """The scan with a rim that is bright on one side and dark on another, as a short arc around a wide body gives.

    Args:
        depth_mm: Each pixel's distance from the rim.
        angle: Its direction from the axis.
    """
    around = waves(angle, quirks.rim_waves).tanh()
    near, far, near_mm, far_mm = quirks.rim
    depth_mm = depth_mm.clamp(min=0)
    change = around * (near * torch.exp(-depth_mm / near_mm) + far * torch.exp(-depth_mm / far_mm))
    darkening = change.clamp(min=-0.7, max=0) / 2  # half as a gain, and half as an offset
    spike = around.clamp(min=0) * quirks.spike[0] * torch.exp(-depth_mm / quirks.spike[1])
    return found * (1 + darkening) + darkening + change.clamp(min=0) + spike


def _smooth_noise(like: torch.Tensor, knots: int) -> torch.Tensor:
    noise = torch.randn(len(like), 1, knots, knots, device=like.device)
    return F.interpolate(F.interpolate(noise, 64, mode="bicubic"), like.shape[2:], mode="bilinear")
