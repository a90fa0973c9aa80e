"""Parallel projections of slices and the way back, by the Fourier slice theorem.

That is a hundred times faster than following rays, and a few percent off. So it serves to find a scan's errors, which
are then added to the true slice. Lengths are pixels. The axis runs through pixel N/2 of an ``N × N`` slice, and the
views are spread evenly over half a turn.
"""

import torch
from torch.nn import functional as F


def project(slices: torch.Tensor, views: int) -> torch.Tensor:
    """``(B, K, N, N)`` slices to ``(B, views, K, N + 1)`` line integrals, with the axis in the middle column."""
    side, device = slices.shape[-1], slices.device
    fading = _fading(torch.arange(side, device=device) - side // 2, side)
    padded = F.pad(slices / (fading[:, None] * fading), [side // 2] * 4)
    spectrum = torch.fft.fftshift(torch.fft.rfft2(torch.fft.ifftshift(padded, (2, 3))), 2)
    angles, radii = (
        torch.arange(views, device=device)[:, None] * torch.pi / views,
        torch.arange(side + 1, device=device),
    )
    lines = _sampled(spectrum, side + radii * angles.cos(), radii * angles.sin())
    integrals = torch.fft.fftshift(torch.fft.irfft(lines), -1)
    return integrals[..., side // 2 : side // 2 + side + 1].transpose(1, 2)


def reconstruct(integrals: torch.Tensor) -> torch.Tensor:
    """``(B, views, 1, 2N − 1)`` line integrals, which may reach beyond the slice, to ``(B, 1, N, N)`` slices."""
    views, side, device = integrals.shape[1], (integrals.shape[-1] + 1) // 2, integrals.device
    places = torch.arange(-side, side, device=device)
    lines = torch.fft.rfft(torch.fft.ifftshift(F.pad(integrals.transpose(1, 2), [1, 0]) / _fading(places, side), -1))
    lines = torch.cat([lines, lines[:, :, :1].conj()], 2)  # the first view again, from behind
    down, across = torch.fft.ifftshift(places)[:, None].float(), torch.arange(side + 1, device=device).float()
    spectrum = _sampled(lines, torch.atan2(across, down) * views / torch.pi, torch.hypot(down, across))
    middle = slice(side // 2, side // 2 + side)
    return torch.fft.fftshift(torch.fft.irfft2(spectrum), (2, 3))[..., middle, middle]


def _fading(places: torch.Tensor, side: int) -> torch.Tensor:
    """What interpolating a spectrum linearly does to the image."""
    return torch.sinc(places / (2 * side)) ** 2


def _sampled(values: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Complex ``(B, K, H, W)`` values between their indices."""
    grid = torch.stack([2 * columns / (values.shape[3] - 1) - 1, 2 * rows / (values.shape[2] - 1) - 1], -1)
    parts = torch.view_as_real(values.flatten(0, 1)).movedim(-1, 1)
    real, imaginary = F.grid_sample(parts, grid.expand(len(parts), -1, -1, -1), align_corners=True).unbind(1)
    return torch.complex(real, imaginary).unflatten(0, values.shape[:2])
