"""A vendor's calibration. Scans are ``(B, K, H, W)`` densities: 0 in air and 1 in water."""

from types import SimpleNamespace

import torch

from synthct.simulation.batches import blurred, total

CONTRAST_SCALES_MM = (5.0, 15.0)  # coarser than the blur, and finer than the shading


def in_grey_scale(
    found: torch.Tensor,
    true: torch.Tensor,
    seen: torch.Tensor,
    pixel_mm: torch.Tensor | float,
    settings: SimpleNamespace,
) -> torch.Tensor:
    """Scatter lifts the air inside a body. A calibration on a phantom with inserts takes some of that away again."""
    soft = seen & ((true - 1).abs() < 0.15)
    ratios = torch.where(soft, found / true, torch.nan)
    level = ratios.flatten(1).nanmedian(1)[0].view(-1, 1, 1, 1).clamp(min=0.1)
    lift = settings.contrast_restored * (level - _contrast(found, true, seen, pixel_mm)).clamp(0 * level, 0.6 * level)
    gain = (settings.tissue_hu - settings.air_hu) / 1000 / (level - lift)
    return 1 + settings.air_hu / 1000 + torch.where(gain.isnan(), found, gain * (found - lift))


def _contrast(
    found: torch.Tensor, true: torch.Tensor, seen: torch.Tensor, pixel_mm: torch.Tensor | float
) -> torch.Tensor:
    """How much the scan changes with the true density, away from the view's rim."""
    fine, coarse = (mm / 2 / pixel_mm for mm in CONTRAST_SCALES_MM)
    found, true, seen = (values[..., ::2, ::2] for values in (found, true, seen))
    shown, real = (blurred(values, fine) - blurred(values, coarse) for values in (found, true))
    weights = real * (blurred((seen & (true > 0.02)).float(), coarse) > 0.97)
    return torch.where(total(weights * real) > 0, total(weights * shown) / total(weights * real), torch.inf)
