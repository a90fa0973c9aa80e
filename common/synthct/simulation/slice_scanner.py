"""Simulated scans of single slices, many at once, each in a scanner of its own. The rays are taken to be parallel.

Slices are ``(B, 1, N, N)`` densities around the isocentre, and ``settings`` are ``Acquisition``s side by side.
"""

from types import SimpleNamespace

import torch
from torch.nn import functional as F

from synthct.simulation import fourier
from synthct.simulation.acquisition import DETECTOR_MM
from synthct.simulation.batches import blurred, total
from synthct.simulation.beam import Rays, edge_errors, measured_mm
from synthct.simulation.patient import bone_part
from synthct.simulation.tomography import SOURCE_MM

VIEWS_PER_PIXEL = 0.625  # in half a turn
SLICE_MM = 2.5
FADE_DEGREES = 15.0  # at each end of a short arc


def scan_slices(
    density: torch.Tensor, motion: torch.Tensor, pixel_mm: torch.Tensor, settings: SimpleNamespace
) -> torch.Tensor:
    """The densities that the scanners find.

    Args:
        density: It must be 0 outside the circle that fits into the slice.
        motion: How much the density swings to either side during the scan.
    """
    side, device = density.shape[-1], density.device
    half_turn = round(VIEWS_PER_PIXEL * side)
    true = fourier.project(torch.cat([density, bone_part(density), motion], 1), half_turn) * pixel_mm

    # A whole turn from where the gantry starts. The second half sees the first from behind.
    views, scanners = torch.arange(2 * half_turn, device=device), torch.arange(len(density), device=device)[:, None]
    first = (settings.start_degrees.flatten(1) * half_turn / 180).long()
    thickness, of_bone, swing = torch.cat([true, true.flip(3)], 1)[scanners, (views + first) % len(views)].split(1, 2)
    columns = torch.arange(-(side // 2), side // 2 + 1, device=device) * pixel_mm
    lit = (columns.abs() <= settings.view_mm / 2) & ((columns >= -_overlap_mm(settings)) | (settings.half_fan == 0))
    rays = Rays(views.view(1, -1, 1, 1) * 180 / half_turn, columns, SLICE_MM, lit)

    weights = _weights(rays, settings)
    used = weights.sum(3, keepdim=True)
    phase = torch.sin(rays.degrees.deg2rad() * settings.motion_cycles + settings.start_degrees).mul(2).tanh()
    thickness = (thickness + swing * (phase - total(phase * used) / total(used))).clamp(min=0)
    measured = measured_mm(thickness, of_bone.clamp(min=0).minimum(thickness), rays, settings)
    continued = _continued(measured * weights, rays, settings)[scanners, (views - first) % len(views)]

    error = continued[:, :half_turn] + continued[:, half_turn:].flip(3)
    error -= F.pad(true[:, :, :1].clamp(min=0), [side // 2 - 1] * 2)
    return blurred(density + fourier.reconstruct(error / pixel_mm), settings.blur_mm / pixel_mm)


def _overlap_mm(settings: SimpleNamespace) -> torch.Tensor:
    """How far a shifted detector reaches across the axis."""
    return (DETECTOR_MM - settings.view_mm / 2).clamp(min=20)


def _weights(rays: Rays, settings: SimpleNamespace) -> torch.Tensor:
    """Each ray's share of its line, which the opposite view may see too."""

    def trust(degrees: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        gantry = (degrees - (columns / SOURCE_MM).clamp(-1, 1).asin().rad2deg()) % 360
        on_arc = (gantry.minimum(settings.arc_degrees - gantry) / FADE_DEGREES).clamp(0, 1)
        on_detector = 0.5 + 0.5 * torch.sin(torch.pi / 2 * (columns / _overlap_mm(settings)).clamp(-1, 1))
        return torch.where(settings.arc_degrees < 360, on_arc, 1) * torch.where(settings.half_fan > 0, on_detector, 1)

    own, opposite = trust(rays.degrees, rays.columns), trust(rays.degrees + 180, -rays.columns)
    return rays.lit * own / (own + opposite).clamp(min=1e-6)


def _continued(weighted: torch.Tensor, rays: Rays, settings: SimpleNamespace) -> torch.Tensor:
    """Twice as wide, and going down to zero beyond the view."""
    half = weighted.shape[3] // 2
    reach = (rays.lit & (rays.columns > 0)).sum(3, keepdim=True)
    places = torch.arange(1 - 2 * half, 2 * half, device=weighted.device)
    continued = F.pad(weighted, [half - 1] * 2)
    for sign, error in zip((-1, 1), edge_errors(rays.degrees + settings.start_degrees, settings), strict=True):
        beyond_mm = (sign * places - reach) * rays.column_mm
        ramp = (beyond_mm > 0) * (1 - beyond_mm / settings.extrapolation_mm.clamp(min=1e-3)).clamp(min=0)
        continued.addcmul_(weighted.take_along_dim(half + sign * reach, 3) * (1 + error), ramp)
    return continued
