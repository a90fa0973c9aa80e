"""From the patient's thickness along each ray to what a scanner takes it to be.

Arrays are ``(scanners, views, rows, columns)``, and ``settings`` are the scanners' ``Acquisition``s side by side.
"""

import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch

from synthct.simulation.batches import bell, waves

# Attenuation per mm, from NIST's tables (Hubbell and Seltzer). Bone is cortical, at 1.92 g/ml.
KEV = np.array([30, 40, 50, 60, 80, 100])
BAND_KEV = np.array([10, 10, 10, 15, 20, 30])
WATER = np.array([0.3756, 0.2683, 0.2269, 0.2059, 0.1837, 0.1707]) / 10
BONE = np.array([1.331, 0.6655, 0.4242, 0.3148, 0.2229, 0.1855]) * 1.92 / 10
ALUMINIUM = np.array([1.128, 0.5685, 0.3681, 0.2778, 0.2018, 0.1704]) * 2.70 / 10
CT_WATER, CT_BONE = 0.0193, 0.0494  # at 70 keV, where a planning CT's HU hold
FILTER_MM = 10.0  # of aluminium, the tube's own included

SCATTER_SIGMA_MM, ASSUMED_SIGMA_MM = (25.0, 110.0), (35.0, 90.0)
LAG_DEGREES = 25.0


class Rays(NamedTuple):
    """Where the rays run, in tensors that broadcast to the arrays' shape. Lengths are mm at the isocentre.

    Attributes:
        degrees: Of each view, in even steps.
        row_mm: The height of a row.
        lit: The columns that the collimator leaves open.
    """

    degrees: torch.Tensor
    columns: torch.Tensor
    row_mm: float
    lit: torch.Tensor

    @property
    def column_mm(self) -> torch.Tensor:
        return self.columns[..., 1:2] - self.columns[..., :1]


def measured_mm(thickness: torch.Tensor, of_bone: torch.Tensor, rays: Rays, settings: SimpleNamespace) -> torch.Tensor:
    """The thickness as the scanner finds it.

    Args:
        thickness: Millimetres of water that attenuate as much at a CT's energy.
        of_bone: The part of that which is due to bone.
    """
    sag = settings.bowtie_sag_mm * rays.degrees.deg2rad().sin()
    spectra, assumed = _spectra(rays.columns + sag, settings), _spectra(rays.columns, settings)
    flood = spectra.sum(0)
    attenuation = _attenuation(thickness, of_bone, spectra / flood, settings)
    image = flood * torch.exp(-attenuation)

    # Sun and Star-Lack's form
    source = rays.lit * flood * torch.exp(-0.85 * attenuation) * attenuation.clamp(min=0) ** 1.1
    image += settings.scatter * _spread(source, SCATTER_SIGMA_MM, rays)
    ceiling = torch.where(settings.saturation > 0, 1 - settings.saturation, math.inf)
    image = _detected(image, rays, settings).minimum(ceiling)
    estimate = settings.scatter_removed * settings.scatter * _spread(source, ASSUMED_SIGMA_MM, rays)
    image = (image - estimate).maximum(0.15 * image)

    across = rays.columns / (rays.lit * rays.columns).abs().amax(-1, keepdim=True)
    flood_error = settings.flood_bow * across**2 + settings.flood_tilt * across**3
    return (flood_error - torch.log(image / assumed.sum(0).minimum(ceiling))) / CT_WATER


def _spectra(columns: torch.Tensor, settings: SimpleNamespace) -> torch.Tensor:
    """The energy in each band behind the bowtie, by Kramers' law. It sums to 1 on the axis."""
    kev, band_kev, aluminium = columns.new_tensor(np.array([KEV, BAND_KEV, ALUMINIUM]))[..., None, None, None, None]
    tube = band_kev * (settings.kvp + 5 - kev).clamp(min=0) * torch.exp(-aluminium * FILTER_MM)
    bowtie = settings.bowtie_mm * (1 - torch.exp(-((columns / (0.35 * settings.view_mm)) ** 2)))
    return tube / tube.sum(0) * torch.exp(-aluminium * bowtie)


def _attenuation(
    thickness: torch.Tensor, of_bone: torch.Tensor, spectra: torch.Tensor, settings: SimpleNamespace
) -> torch.Tensor:
    """Minus the logarithm of the primary beam's share. The scanner has corrected some of the hardening."""
    as_water, with_bone = torch.zeros_like(thickness), torch.zeros_like(thickness)
    for share, water, bone in zip(spectra, WATER.tolist(), (BONE * CT_WATER / CT_BONE).tolist(), strict=True):
        exponent = -water * thickness
        as_water.addcmul_(share, exponent.exp())
        with_bone.addcmul_(share, exponent.add_(of_bone, alpha=water - bone).exp_())
    as_water, with_bone = (-passed.clamp(min=1e-20).log() for passed in (as_water, with_bone))
    ideal = CT_WATER * thickness
    return ideal + settings.hardening * (as_water - ideal) + settings.bone_hardening * (with_bone - as_water)


def _spread(source: torch.Tensor, sigmas_mm: tuple[float, float], rays: Rays) -> torch.Tensor:
    """A narrow and a wide blur. The patient goes on beyond the rows, and the beam ends at the columns."""
    spread = torch.zeros_like(source)
    for share, sigma_mm in zip((0.3, 0.7), sigmas_mm, strict=True):
        across = bell(rays.columns, sigma_mm) * (share * rays.column_mm / (math.sqrt(2 * math.pi) * sigma_mm))
        spread += (_along_rows(source, sigma_mm / rays.row_mm).flatten(1, 2) @ across[:, 0]).view_as(source)
    return spread


def _along_rows(values: torch.Tensor, sigma_rows: float) -> torch.Tensor:
    if values.shape[2] == 1:
        return values
    weights = bell(torch.arange(values.shape[2], device=values.device)[None], sigma_rows)
    return weights / weights.sum(1, keepdim=True) @ values


def _detected(image: torch.Tensor, rays: Rays, settings: SimpleNamespace) -> torch.Tensor:
    """With the afterglow of earlier views, each pixel's error of gain, and the photons' noise."""
    degrees = rays.degrees[0, :, 0]
    afterglow = torch.exp(-(degrees - degrees.T).abs() / LAG_DEGREES).tril()
    glow = (afterglow / afterglow.sum(1, keepdim=True) @ image.flatten(2)).view_as(image)
    image = image + settings.lag * (glow - image)

    pixel_mm2 = rays.column_mm * rays.row_mm
    laplace = image.new_empty(2, *image[:, :1].shape).exponential_().diff(dim=0)[0]
    gain = _along_rows(laplace * settings.rings / pixel_mm2.sqrt(), 1.0)
    photons = settings.photons_per_mm2 * pixel_mm2 / len(degrees)
    noise = torch.randn_like(image) * (image / photons).sqrt()
    return (image * (1 + gain) + noise).maximum(0.5 / photons)


def edge_errors(degrees: torch.Tensor, settings: SimpleNamespace) -> torch.Tensor:
    """For each side of each view, first: a scanner misjudges what lies beyond, by an amount that changes around."""
    return waves(torch.stack([degrees - 90, degrees + 90]).deg2rad(), settings.edge_errors)
