"""A drawn abdomen, as a CT and as a CBCT. It is not symmetric about any plane, so a flip shows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from synthct.geometry import Scan
from synthct.io.scans import write_scan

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


@dataclass(frozen=True)
class Phantom:
    cbct: Scan
    ct: Scan
    mask: Scan

    def write(self, folder: Path, suffix: str = ".nii.gz") -> Path:
        """Write it as a case."""
        for role, scan in vars(self).items():
            write_scan(folder / f"{role}{suffix}", scan)
        return folder


def draw_phantom(
    shape: tuple[int, int, int] = (176, 152, 24), spacing_mm: Point = (1.5, 1.5, 3.0), seed: int = 0
) -> Phantom:
    """The phantom on a grid with LPS axes that is centred on it.

    Its CBCT is the CT with shading, lifted air and noise applied in the image; no beam is simulated.
    ``seed`` draws the noise and varies the shading.
    """
    random = np.random.default_rng(seed)
    x, y, z = np.meshgrid(
        *((np.arange(n) - (n - 1) / 2) * s for n, s in zip(shape, spacing_mm, strict=True)), indexing="ij", sparse=True
    )
    affine = np.diag([-spacing_mm[0], -spacing_mm[1], spacing_mm[2], 1.0])
    affine[:3, 3] = -x.min(), -y.min(), z.min()

    ct, body = np.full(shape, -1000.0), np.zeros(shape, dtype=bool)
    for centre, radii, hu in ORGANS.values():
        inside = sum(((axis - c) / r) ** 2 for axis, c, r in zip((x, y, z), centre, radii, strict=True)) <= 1
        ct[inside] = hu
        body |= inside
    ct = ndimage.gaussian_filter(ct, (0.6 / spacing_mm[0], 0.6 / spacing_mm[1], 0))

    # Dark in front and at the sides, bright behind, as under a half-fan bowtie that is not accounted for.
    shading = 0.80 + random.uniform(0.2, 0.3) * y / 100 - random.uniform(0.1, 0.16) * (x / 120) ** 2
    scatter = 60 * ndimage.gaussian_filter(body.astype(float), (10 / spacing_mm[0], 10 / spacing_mm[1], 0)) ** 4
    signal = (ct + 1000) * shading * 0.93 + scatter
    cbct = np.maximum(signal + random.normal(0, 18, shape) * (signal > 30), 0) - 1000
    cbct_scan, ct_scan = (Scan(np.rint(values).astype(np.int16), affine) for values in (cbct, ct))
    return Phantom(cbct_scan, ct_scan, Scan(body.astype(np.uint8), affine))
