"""A scanner and its settings, drawn at random."""

from dataclasses import dataclass

import numpy as np

HEAD_WIDTH_MM = 240.0  # a narrower body part gets a head's protocol
WIDEST_VIEW_MM = 470.0
DETECTOR_MM = 265.0  # its width at the isocentre


@dataclass(frozen=True)
class Acquisition:
    """The defaults are an ideal scanner, which gives the CT back. docs/simulating.md explains each setting."""

    view_mm: float = 460.0
    half_fan: bool = False
    arc_degrees: float = 360.0
    start_degrees: float = 0.0
    views: int = 900
    length_mm: float = 260.0
    off_centre_mm: tuple[float, float] = (0.0, 0.0)
    couch: float = 0.0
    motion_mm: float = 0.0
    motion_cycles: float = 1.0

    kvp: float = 125.0
    hardening: float = 0.0
    bone_hardening: float = 0.0
    bowtie_mm: float = 0.0
    bowtie_sag_mm: float = 0.0
    flood_bow: float = 0.0
    flood_tilt: float = 0.0
    scatter: float = 0.0
    scatter_removed: float = 0.0
    photons_per_mm2: float = 1e15
    saturation: float = 0.0
    lag: float = 0.0
    rings: float = 0.0

    extrapolation_mm: float = 100.0
    edge_errors: tuple[float, ...] = (0.0,) * 5
    blur_mm: float = 0.0
    tissue_hu: float | None = None
    air_hu: float = -1000.0
    contrast_restored: float = 0.0

    def __str__(self) -> str:
        fan = f"a {'half' if self.half_fan else 'full'}-fan scan of {self.view_mm:.0f} mm"
        return f"{fan} over {self.arc_degrees:.0f}°, at {self.kvp:.0f} kV"


def draw_acquisition(random: np.random.Generator, width_mm: float, severity: float = 1.0) -> Acquisition:
    """Settings for a patient of that width.

    Args:
        severity: Multiplies each fault. Above 1, it goes beyond the usual ranges.
    """

    def between(low: float, high: float) -> float:
        return float(random.uniform(low, high))

    def by_factor(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    def fault(share: float, low: float, high: float) -> float:
        """That share of scanners have it."""
        return severity * between(low, high) * (random.random() < share)

    is_head = width_mm < HEAD_WIDTH_MM
    half_fan = random.random() < (0.1 if is_head else 0.6)
    is_short = not half_fan and random.random() < 0.7
    is_calibrated = random.random() < 0.5
    off_centre = 15 if is_head else 25 if half_fan else 45
    is_cut = not (is_head or half_fan)
    edge_error = fault(0.8, 0, 1.8 if is_cut else 0.3)
    return Acquisition(
        view_mm=between(400, WIDEST_VIEW_MM) if half_fan else between(245, 275),
        half_fan=half_fan,
        arc_degrees=200.0 if is_short else 360.0,
        start_degrees=between(0, 360),
        views=round(between(600, 900) * (200 / 360 if is_short else 1) / severity),
        length_mm=between(160, 260),
        off_centre_mm=(between(-off_centre, off_centre), between(-off_centre, off_centre)),
        couch=between(0.3, 1.5),
        motion_mm=fault(0.6, 0, 1 if is_head else 5),
        motion_cycles=by_factor(0.5, 15),
        kvp=between(100, 120) if is_head else between(110, 140),
        hardening=between(0, 1),
        bone_hardening=between(0.3, 1),
        bowtie_mm=between(10, 28) * (random.random() < 0.8),
        bowtie_sag_mm=fault(0.7, -2, 2),
        flood_bow=fault(0.7, -2 if is_cut else -0.5, 0.5),
        flood_tilt=fault(0.6, -1, 1) * (1 if is_cut else 0.4),
        scatter=severity * by_factor(0.01, 0.08),
        scatter_removed=between(0.6, 1.05) if is_calibrated else between(0, 0.7),
        photons_per_mm2=(by_factor(1e7, 3e8) if is_head else by_factor(1e8, 2e9)) / severity**2,
        saturation=min(fault(0.3, 0, 0.5), 0.8),
        lag=fault(0.5, 0, 0.03),
        rings=fault(0.6, 0, 0.004),
        extrapolation_mm=by_factor(30, 200) * (random.random() < 0.9),
        edge_errors=tuple(random.normal(0, edge_error * np.array([0.3, 1, 1, 0.6, 0.6])).tolist()),
        blur_mm=between(0, 1.2),
        tissue_hu=severity * (between(-60, 60) if is_calibrated else between(-450, 150)),
        air_hu=-1000 + (0 if is_calibrated else fault(0.5, -50, 150)),
        contrast_restored=between(0.7, 1.1) if is_calibrated else between(0, 1),
    )
