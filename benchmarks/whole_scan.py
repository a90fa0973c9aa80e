"""A CBCT from DICOM to DICOM with the shipped model, and how fast the command starts.

Usage: python benchmarks/whole_scan.py CBCT [SLICES ...]

The slices of CBCT that hold data are repeated, there and back, to make a series of each length, 2 mm apart.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from measuring import least_seconds, processor, run_synthct
from synthct.dicom.header import Derivation, series_header
from synthct.dicom.identity import Patient
from synthct.dicom.writer import write_series
from synthct.geometry import Scan
from synthct.io.scans import read_scan
from synthct.site import read_site

VOLUME_BYTES = 8  # a voxel of the scan and of the result, in float32


def write_longer(folder: Path, cbct: Scan, count: int) -> None:
    filled = np.flatnonzero(np.ptp(cbct.values, axis=(0, 1)))
    values = cbct.values[..., np.resize(np.concatenate([filled, filled[::-1]]), count)]
    scan = Scan(values, cbct.affine * (1, 1, 2 / cbct.spacing_mm[2], 1))
    header = series_header(Patient("0").attributes(None, scan), read_site(None).attributes, Derivation("none"))
    for keyword in ("SeriesDescription", "DerivationDescription", "SoftwareVersions"):  # it is no synthetic CT
        del header[keyword]
    write_series(folder, scan, header)


def start_seconds(*arguments: str) -> float:
    return least_seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True), 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cbct", type=Path)
    parser.add_argument("slices", type=int, nargs="*", default=[100, 1000])
    arguments = parser.parse_args()
    cbct = read_scan(arguments.cbct).oriented()
    print(processor())
    refused = ("predict", "cbct", str(arguments.cbct), "-o", "unwritten", "--model", "missing")
    print(
        f"--help {start_seconds('-m', 'synthct', '--help'):.2f} s, a wrong --model "
        f"{start_seconds('-m', 'synthct', *refused):.2f} s; Python alone {start_seconds('-c', ''):.2f} s",
        flush=True,
    )

    first = None
    for count in arguments.slices:
        with tempfile.TemporaryDirectory() as scratch:
            write_longer(Path(scratch, "cbct"), cbct, count)
            command = ("predict", "cbct", Path(scratch, "cbct"), "--device=cpu", "-o")
            cost = run_synthct(*command, Path(scratch, "sct"))
            if not first:
                print(f"Without QA: {run_synthct(*command, Path(scratch, 'unchecked'), '--no-qa')}")
        voxels = cbct.values[..., 0].size * count
        line = f"{'×'.join(map(str, cbct.values.shape[:2]))}×{count}: {cost}"
        line += f"; the scan and its result take {VOLUME_BYTES * voxels / 1e9:.2f} GB"
        first = first or (cost, voxels)
        if voxels != first[1]:
            growth = (cost.peak_gb - first[0].peak_gb) * 1e9 / (voxels - first[1])
            line += f"; {cost.seconds / first[0].seconds:.1f} times the time, {growth:.1f} bytes a further voxel"
        print(line, flush=True)


if __name__ == "__main__":
    main()
