"""A drawn abdomen with its CBCT, and a drawn head with its MR. Neither is symmetric, so a flip shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from synthct.geometry import Scan
from synthct.io.scans import SIMULATED, write_scan

Point = tuple[float, float, float]

# Ellipsoids, drawn in this order: centre and radii in LPS millimetres, and HU.
ORGANS: dict[str, tuple[Point, Point, float]] = {
    "fat": ((0, 0, 0), (118, 98, 900), -95),
    "muscle": ((0, 3, 0), (106, 82, 900), 50),
    "inner fat": ((0, -3, 0), (95, 66, 900), -80),
    "liver": ((-45, -12, 25), (48, 50, 110), 90),
    "stomach": ((42, -24, 0), (40, 32, 70), 30),
    "gas": ((44, -32, 4), (24, 15, 26), -1000),
    "kidney": ((54, 32, -20), (21, 19, 50), 120),
    "aorta": ((11, 10, 0), (9, 9, 900), 140),
    "vertebra": ((0, 42, 0), (21, 18, 900), 650),
    "marrow": ((0, 42, 0), (17, 14, 900), 230),
    "spinous process": ((0, 70, 0), (5, 12, 900), 550),
    "right rib": ((-94, 26, 0), (5, 11, 900), 600),
    "left rib": ((95, 22, 0), (5, 11, 900), 600),
}

# The same, and then the signal in a T1-weighted MR. Bone and air are equally dark.
HEAD: dict[str, tuple[Point, Point, float, float]] = {
    "neck's fat": ((0, 22, -80), (55, 55, 110), -80, 0.8),
    "face's fat": ((0, -34, -48), (63, 60, 62), -80, 0.8),
    "neck": ((0, 22, -80), (50, 50, 110), 45, 0.42),
    "face": ((0, -33, -48), (58, 55, 57), 45, 0.42),
    "spine": ((0, 34, -100), (12, 11, 48), 600, 0.15),
    "scalp": ((0, 0, 15), (76, 96, 74), -20, 0.75),
    "skull": ((0, 0, 15), (71, 91, 69), 1100, 0.06),
    "outer fluid": ((0, 0, 15), (64, 84, 62), 12, 0.25),
    "grey matter": ((0, 0, 15), (63, 83, 61), 36, 0.48),
    "white matter": ((0, 0, 17), (55, 74, 52), 28, 0.68),
    "right ventricle": ((-9, 0, 24), (5, 26, 8), 10, 0.2),
    "left ventricle": ((10, 3, 24), (7, 30, 10), 10, 0.2),
    "right sinus": ((-25, -62, -51), (14, 17, 16), -1000, 0.06),
    "left sinus": ((25, -61, -52), (12, 16, 14), -1000, 0.06),
    "middle sinus": ((0, -36, -61), (12, 14, 10), -1000, 0.06),
}


@dataclass(frozen=True)
class Phantom:
    ct: Scan
    mask: Scan

    def write(self, folder: Path, suffix: str = ".nii.gz") -> Path:
        """Write it as a case."""
        for role, scan in vars(self).items():
            write_scan(folder / f"{role}{suffix}", scan, SIMULATED)
        return folder


@dataclass(frozen=True)
class Abdomen(Phantom):
    cbct: Scan


@dataclass(frozen=True)
class Head(Phantom):
    mr: Scan


def draw_phantom(
    shape: tuple[int, int, int] = (176, 152, 24), spacing_mm: Point = (1.5, 1.5, 3.0), seed: int = 0
) -> Abdomen:
    """The abdomen on a grid with LPS axes that is centred on it.

    Its CBCT is the CT with shading, lifted air and noise applied in the image; no beam is simulated.
    ``seed`` draws the noise and varies the shading.
    """
    random = np.random.default_rng(seed)
    (x, y, z), affine = _grid(shape, spacing_mm)
    ct, body = np.full(shape, -1000.0), np.zeros(shape, dtype=bool)
    for centre, radii, hu in ORGANS.values():
        inside = _ellipsoid((x, y, z), centre, radii)
        ct[inside] = hu
        body |= inside
    ct = ndimage.gaussian_filter(ct, (0.6 / spacing_mm[0], 0.6 / spacing_mm[1], 0))

    # Dark in front and at the sides, bright behind, as under a half-fan bowtie that is not accounted for.
    shading = 0.80 + random.uniform(0.2, 0.3) * y / 100 - random.uniform(0.1, 0.16) * (x / 120) ** 2
    scatter = 60 * ndimage.gaussian_filter(body.astype(float), (10 / spacing_mm[0], 10 / spacing_mm[1], 0)) ** 4
    signal = (ct + 1000) * shading * 0.93 + scatter
    cbct = np.maximum(signal + random.normal(0, 18, shape) * (signal > 30), 0) - 1000
    cbct_scan, ct_scan = (Scan(np.rint(values).astype(np.int16), affine) for values in (cbct, ct))
    return Abdomen(ct_scan, Scan(body.astype(np.uint8), affine), cbct_scan)


def draw_head(shape: tuple[int, int, int] = (90, 112, 104), spacing_mm: Point = (2.0, 2.0, 2.0), seed: int = 0) -> Head:
    """The head on a grid with LPS axes that is centred on it.

    ``seed`` draws the MR's noise and bias field. Any but 0 also stretches the head, as if it were another person's.
    """
    random = np.random.default_rng(seed)
    axes, affine = _grid(shape, spacing_mm)
    stretched = [axis / random.uniform(0.9, 1.05) if seed else axis for axis in axes]
    ct, signal, body = np.full(shape, -1000.0), np.zeros(shape), np.zeros(shape, dtype=bool)
    for centre, radii, hu, brightness in HEAD.values():
        inside = _ellipsoid(stretched, centre, radii)
        ct[inside], signal[inside] = hu, brightness
        body |= inside
    ct, signal = (ndimage.gaussian_filter(values, 0.9 / np.array(spacing_mm)) for values in (ct, signal))
    signal *= np.exp(sum(random.uniform(-0.1, 0.1) * axis / 100 for axis in axes))
    mr = 600 * np.hypot(signal + random.normal(0, 0.02, shape), random.normal(0, 0.02, shape))
    mr_scan, ct_scan = (Scan(np.rint(values).astype(np.int16), affine) for values in (mr, ct))
    return Head(ct_scan, Scan(body.astype(np.uint8), affine), mr_scan)


def _grid(shape: tuple[int, int, int], spacing_mm: Point) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """The voxels' LPS coordinates along each axis, and the affine."""
    x, y, z = np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * s for n, s in zip(shape, spacing_mm, strict=True)), indexing="ij", sparse=True
    )
    affine = np.diag([-spacing_mm[0], -spacing_mm[1], spacing_mm[2], 1.0])
    affine[:3, 3] = -x.min(), -y.min(), z.min()
    return (x, y, z), affine


def _ellipsoid(axes: Sequence[np.ndarray], centre: Point, radii: Point) -> np.ndarray:
    return np.asarray(sum(((axis - c) / r) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True))) <= 1
