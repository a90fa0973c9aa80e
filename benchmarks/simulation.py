"""Simulated CBCTs beside real ones: shading, HU by tissue, and the spectrum of the noise.

Usage: python benchmarks/simulation.py CASE PLANNING_CT CATPHAN [--draws 24]

CASE has a real full-fan cbct.nii.gz and its stable.nii.gz. PLANNING_CT is its whole CT, in the same frame of reference.
Each figure of the real scans stands beside the 5th, 50th and 95th percentile of full-fan scanners drawn at random.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from catphan import centre_of
from synthct.anatomy.masks import enclosing_circle
from synthct.anatomy.tissues import TISSUES_HU
from synthct.geometry import Scan, cropped, resample
from synthct.io.scans import read_scan
from synthct.simulation.acquisition import Acquisition, draw_acquisition
from synthct.simulation.case import simulate
from synthct.simulation.subject import Subject

SLICES = 12
BANDS_PER_MM = ((0.02, 0.1), (0.1, 0.25), (0.25, 0.5))
CATPHAN_MM, CATPHAN_HU = 200.0, 15.0

Figures = dict[str, float]


def full_fans(width_mm: float) -> Iterator[tuple[Acquisition, np.random.Generator]]:
    random = np.random.default_rng(0)
    while True:
        if not (settings := draw_acquisition(random, width_mm)).half_fan:
            yield settings, random


def shading(cbct: np.ndarray, ct: Scan, inside: np.ndarray, centre: np.ndarray) -> Figures:
    x, y = (np.moveaxis(np.indices(cbct.shape)[:2], 0, -1) - centre).transpose(3, 0, 1, 2) * ct.spacing_mm[0]
    radius, soft = np.hypot(x, y), inside & (np.abs(ct.values) < 150)
    places = {"centre": radius < 40, "at 40 to 90 mm": (radius >= 40) & (radius < 90)}
    rim = {"front": y < -np.abs(x), "sides": np.abs(y) <= np.abs(x), "back": y > np.abs(x)}
    places |= {f"rim, {name}": (radius >= 90) & side for name, side in rim.items()}
    figures = {f"Error of soft tissue, {name}": np.median((cbct - ct.values)[soft & at]) for name, at in places.items()}
    for tissue, (low, high) in TISSUES_HU.items():
        lower, middle, upper = np.percentile(cbct[inside & (low <= ct.values) & (ct.values < high)], (25, 50, 75))
        figures |= {f"Median of {tissue}": middle, f"Interquartile range of {tissue}": upper - lower}
    return figures


def noise(scan: Scan, index: int) -> Figures:
    """The deviation in each band of frequency, in the middle 64 mm. Two slices' difference has no shading."""
    pixel, centre = scan.spacing_mm[0], centre_of(scan.values[..., index]).round().astype(int)
    rows, columns = (slice(c - round(32 / pixel), c + round(32 / pixel)) for c in centre)
    difference = (scan.values[rows, columns, index + 1] - scan.values[rows, columns, index - 1]) / np.sqrt(2)
    power = np.abs(np.fft.fft2(difference) / difference.size) ** 2
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(len(difference), pixel)] * 2))
    return {
        f"Noise at {low} to {high} per mm": np.sqrt(power[(low <= frequency) & (frequency < high)].sum())
        for low, high in BANDS_PER_MM
    }


def abdomen(case: Path, planning_ct: Path, draws: int) -> tuple[Figures, list[Figures]]:
    ct = read_scan(planning_ct).oriented()
    first = (ct.values.shape[2] - SLICES) // 2
    grid = cropped(ct, (slice(0, None, 2), slice(0, None, 2), slice(first, first + SLICES)))
    ct, cbct, stable = (
        Scan(resample(Scan(scan.values + air, scan.affine), grid.affine, grid.values.shape).values - air, grid.affine)
        for scan, air in ((ct, 1000), (read_scan(case / "cbct.nii.gz"), 1000), (read_scan(case / "stable.nii.gz"), 0))
    )
    centre, radius = enclosing_circle(np.argwhere((cbct.values > -990).any(axis=2)).astype(float))
    subject, inside, pixel = Subject.of(ct), stable.values > 0.99, ct.spacing_mm[0]
    aim = {
        "off_centre_mm": tuple((centre - subject.extent_at(SLICES // 2)[0][:2]) * pixel),
        "view_mm": 2 * radius * pixel,
    }
    scans = (
        simulate(subject, replace(s, **aim), r)[0] for _, (s, r) in zip(range(draws), full_fans(400), strict=False)
    )
    return shading(cbct.values, ct, inside, centre), [shading(scan.values, ct, inside, centre) for scan in scans]


def phantom(catphan: Path, draws: int) -> tuple[Figures, list[Figures]]:
    real = read_scan(catphan).oriented()
    middle = real.values[tuple(slice(n // 4, -n // 4) for n in real.values.shape[:2])]
    uniform = int(
        np.argmin(ndimage.maximum_filter1d(middle.std(axis=(0, 1)) + 1e3 * (middle.min(axis=(0, 1)) < -300), 5))
    )
    x, y, _ = np.indices((256, 256, 5)) - 127.5
    cylinder = np.where(np.hypot(x, y) * 0.9 < CATPHAN_MM / 2, CATPHAN_HU, -1000.0)
    subject = Subject(Scan((1 + cylinder / 1000).astype(np.float32), np.diag([-0.9, -0.9, 2.5, 1])), cylinder > -500)
    scans = (simulate(subject, s, r)[0] for _, (s, r) in zip(range(draws), full_fans(CATPHAN_MM), strict=False))
    return noise(real, uniform), [noise(scan, 2) for scan in scans]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("case", "planning_ct", "catphan"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--draws", type=int, default=24)
    arguments = parser.parse_args()
    for real, simulated in (
        abdomen(arguments.case, arguments.planning_ct, arguments.draws),
        phantom(arguments.catphan, arguments.draws // 2),
    ):
        for name, value in real.items():
            low, middle, high = np.percentile([figures[name] for figures in simulated], (5, 50, 95))
            print(f"{name:40} real {value:7.1f} HU; simulated {middle:7.1f} ({low:.1f} to {high:.1f})", flush=True)


if __name__ == "__main__":
    main()
