"""From the patient's thickness along each ray to what a scanner takes it to be. Arrays are (views, rows, columns)."""

import numpy as np
from scipy import ndimage, signal

from synthct.simulation.acquisition import Acquisition
from synthct.simulation.tomography import Orbit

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


def measured_mm(
    thickness: np.ndarray, of_bone: np.ndarray, orbit: Orbit, settings: Acquisition, random: np.random.Generator
) -> np.ndarray:
    """The thickness as the scanner finds it.

    Args:
        thickness: Millimetres of water that attenuate as much at a CT's energy.
        of_bone: The part of that which is due to bone.
    """
    sag = settings.bowtie_sag_mm * np.sin(np.radians(orbit.angles))[:, None, None]
    spectra, assumed = _spectra(orbit.columns + sag, settings), _spectra(orbit.columns, settings)
    flood = spectra.sum(axis=0)
    attenuation = _attenuation(thickness, of_bone, spectra / flood, settings)
    image = flood * np.exp(-attenuation)

    source = flood * np.exp(-0.85 * attenuation) * attenuation.clip(0) ** 1.1  # Sun and Star-Lack's form
    image += settings.scatter * _spread(source, SCATTER_SIGMA_MM, orbit)
    ceiling = 1 - settings.saturation if settings.saturation else np.inf
    image = _detected(image, orbit, settings, random).clip(max=ceiling)
    estimate = settings.scatter_removed * settings.scatter * _spread(source, ASSUMED_SIGMA_MM, orbit)
    image = np.maximum(image - estimate, 0.15 * image)

    across = orbit.columns / np.abs(orbit.columns).max()
    flood_error = settings.flood_bow * across**2 + settings.flood_tilt * across**3
    return ((flood_error - np.log(image / assumed.sum(axis=0).clip(max=ceiling))) / CT_WATER).astype(np.float32)


def _spectra(columns: np.ndarray, settings: Acquisition) -> np.ndarray:
    """The energy in each band behind the bowtie, by Kramers' law. It sums to 1 on the axis."""
    tube = BAND_KEV * (settings.kvp + 5 - KEV).clip(0) * np.exp(-ALUMINIUM * FILTER_MM)
    bowtie = settings.bowtie_mm * (1 - np.exp(-((columns / (0.35 * settings.view_mm)) ** 2)))
    bands = [share * np.exp(-metal * bowtie) for share, metal in zip(tube / tube.sum(), ALUMINIUM, strict=True)]
    return np.array(bands, np.float32)


def _attenuation(thickness: np.ndarray, of_bone: np.ndarray, spectra: np.ndarray, settings: Acquisition) -> np.ndarray:
    """Minus the logarithm of the primary beam's share. The scanner has corrected some of the hardening."""

    def hardened(of_water: np.ndarray, of_bone: np.ndarray | float) -> np.ndarray:
        bands = zip(spectra, WATER.tolist(), (BONE * CT_WATER / CT_BONE).tolist(), strict=True)
        passed = sum(share * np.exp(-water * of_water - bone * of_bone) for share, water, bone in bands)
        return np.asarray(-np.log(np.maximum(passed, 1e-20)))

    as_water, ideal = hardened(thickness, 0.0), CT_WATER * thickness
    by_bone = hardened(thickness - of_bone, of_bone) - as_water
    return ideal + settings.hardening * (as_water - ideal) + settings.bone_hardening * by_bone


def _spread(source: np.ndarray, sigmas_mm: tuple[float, float], orbit: Orbit) -> np.ndarray:
    """A narrow and a wide blur. The patient goes on beyond the rows, and the beam ends at the columns."""

    def weights(places: np.ndarray, sigma_mm: float) -> np.ndarray:
        bell = np.exp(-0.5 * ((places[:, None] - places) / sigma_mm) ** 2)
        return (bell * (places[1] - places[0]) / (np.sqrt(2 * np.pi) * sigma_mm)).astype(np.float32)

    total = np.zeros_like(source)
    for share, sigma_mm in zip((0.3, 0.7), sigmas_mm, strict=True):
        along = weights(orbit.rows, sigma_mm)
        total += share * (along / along.sum(axis=1, keepdims=True)) @ source @ weights(orbit.columns, sigma_mm)
    return total


def _detected(image: np.ndarray, orbit: Orbit, settings: Acquisition, random: np.random.Generator) -> np.ndarray:
    """With the afterglow of earlier views, each pixel's error of gain, and the photons' noise."""
    kept = np.exp(-abs(orbit.angles[1] - orbit.angles[0]) / LAG_DEGREES)
    glow = signal.lfilter([1 - kept], [1, -kept], image, axis=0, zi=kept * image[:1])[0].astype(np.float32)
    image = image + settings.lag * (glow - image)

    pixel_mm2 = (orbit.columns[1] - orbit.columns[0]) * (orbit.rows[1] - orbit.rows[0])
    gain = ndimage.gaussian_filter1d(random.laplace(0, settings.rings / np.sqrt(pixel_mm2), image.shape[1:]), 1, axis=0)
    photons = settings.photons_per_mm2 * pixel_mm2 / len(orbit.angles)
    noise = random.standard_normal(image.shape, np.float32) * np.sqrt(image / photons)
    return np.maximum(image * (1 + gain) + noise, 0.5 / photons).astype(np.float32)
