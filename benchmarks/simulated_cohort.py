"""A small cohort of simulated CBCTs, for the paper's table where there are no real pairs.

Usage: python benchmarks/simulated_cohort.py CT ... -o COHORT [--visits 4]

Each CT is one patient. Each visit is another 36 mm of it at 3 mm voxels, in another scanner.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from synthct.cli import main as synthct
from synthct.geometry import Scan, cropped, cubic_grid, resample
from synthct.io.formats import scan_stem
from synthct.io.scans import read_scan, write_scan
from synthct.simulation.subject import Subject

VOXEL_MM, SLICES = 3.0, 12


def visits(path: Path, count: int) -> list[Scan]:
    ct = read_scan(path).oriented()
    affine, shape = cubic_grid(Scan(np.ones_like(ct.values, bool), ct.affine), VOXEL_MM)
    ct = Scan(resample(Scan(ct.values + np.float32(1000), ct.affine), affine, shape).values - 1000, affine)
    filled = Subject.of(ct).filled_slices()
    firsts = np.linspace(filled[0], filled[-1] - SLICES, count + 2, dtype=int)[1:-1]
    return [cropped(ct, (slice(0, None), slice(0, None), slice(first, first + SLICES))) for first in firsts]


def write_visit(ct: Scan, case: Path, seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_scan(Path(scratch) / "ct.nii", ct)
        synthct(["simulate", f"{scratch}/ct.nii", "-o", str(case), f"--seed={seed}", "--overwrite"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cts", type=Path, nargs="+", metavar="CT")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--visits", type=int, default=4)
    arguments = parser.parse_args()
    for number, path in enumerate(arguments.cts):
        for visit, ct in enumerate(visits(path, arguments.visits)):
            write_visit(ct, arguments.output / scan_stem(path) / f"visit{visit + 1}", number * arguments.visits + visit)


if __name__ == "__main__":
    main()
