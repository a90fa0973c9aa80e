"""Fit the cheap form of the simulator to the simulator, and store it in the package.

Usage: python benchmarks/fit_imitation.py CT ...
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from synthct.io.scans import read_scan
from synthct.simulation import imitation
from synthct.simulation.slabs import SLICES, simulate_slabs
from synthct.simulation.subject import Subject

PIXEL_MM, SLABS = 4.0, 24


def slices(paths: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    for seed, path in enumerate(paths):
        slabs = simulate_slabs(Subject.of(read_scan(Path(path))), SLABS, PIXEL_MM, [seed])
        image, label, body = (slabs[key].values for key in ("image", "label", "body"))
        for k in range(SLICES // 2, body.shape[2], SLICES):
            if body[..., k].sum() > 100:
                yield (1 + image[..., k] / 1000).clip(0), (1 + label[..., k] / 1000).clip(0), body[..., k]


if __name__ == "__main__":
    fitted = imitation.fit(slices(sys.argv[1:] or sys.exit(__doc__)), PIXEL_MM)
    Path(imitation.__file__).with_name(imitation.FITTED).write_text(json.dumps(fitted) + "\n")
    print(f"The simulator changes the CTs by {fitted['error_hu']} HU. The patterns leave {fitted['unexplained_hu']}.")
