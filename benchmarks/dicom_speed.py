"""How long a DICOM series of 512×512 slices takes to write and to read.

Usage: python benchmarks/dicom_speed.py [SLICES ...]

The series is written as one derived from DICOM is, and synced to the disk. It is read from the file cache. Each time
is the median of three, and stands beside that for the same bytes in as many plain files.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from synthct.dicom.header import Derivation, series_header
from synthct.dicom.identity import Patient
from synthct.dicom.writer import write_series
from synthct.geometry import Scan
from synthct.io.scans import locate_scan, read_scan
from synthct.site import read_site


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def report(count: int, folder: Path) -> None:
    one = np.random.default_rng(0).integers(-1000, 2000, (512, 512)).astype(np.float32)
    scan, series = Scan(np.repeat(one[..., None], count, axis=2), np.diag([-1.0, -1.0, 1.25, 1.0])), folder / "series"
    identity, payload = Patient("0").attributes(None, scan), one.astype(np.int16).tobytes()
    write_series(series, scan, series_header(identity, read_site(None).attributes, Derivation("benchmark")))
    origin = locate_scan(series).origin

    def write() -> None:
        write_series(series, scan, series_header(identity, read_site(None).attributes, Derivation("benchmark")), origin)

    def write_plain() -> None:
        for k in range(count):
            with (folder / f"{k}.raw").open("wb") as file:
                file.write(payload)
                os.fsync(file.fileno())

    written, plainly_written = seconds(write), seconds(write_plain)
    read = seconds(lambda: read_scan(series))
    plainly_read = seconds(lambda: [path.read_bytes() for path in folder.glob("*.raw")])
    print(
        f"{count} slices: read {read:.2f} s (plain {plainly_read:.2f}), "
        f"written {written:.2f} s (plain {plainly_written:.2f})",
        flush=True,
    )


if __name__ == "__main__":
    for slices in map(int, sys.argv[1:] or (30, 300, 190, 1900)):
        with tempfile.TemporaryDirectory() as scratch:
            report(slices, Path(scratch))
