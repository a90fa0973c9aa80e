"""How well ``synthct prepare`` recovers known offsets, and how long it takes.

Usage: python benchmarks/registration.py CASE ... [--offsets N] [--deformable]

CASE is a folder with ct, and cbct or mr. No true alignment of a real pair is known, so the reference is the result
for the pair as it is. The CT is then moved by 30 mm and turned by 10°, in directions drawn from a fixed seed: by
turns in its header, and by resampling onto a larger grid. Doing nothing would leave those 30 mm and 10°.
With --deformable, each case's mean HU difference is given for its rigid and its deformed CT instead.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from synthct.cli import main as synthct
from synthct.cohort import find_cases
from synthct.files import read_json
from synthct.geometry import LPS_TO_RAS, Scan
from synthct.io.scans import read_scan, write_scan
from synthct.warp import Mapping, warp

SHIFT_MM, TURN_DEG = 30.0, 10.0


def offset(random: np.random.Generator, centre: np.ndarray) -> np.ndarray:
    """A matrix on RAS points that turns about ``centre`` and shifts."""
    axis, direction = (vector / np.linalg.norm(vector) for vector in random.normal(size=(2, 3)))
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(axis * TURN_DEG, degrees=True).as_matrix()
    matrix[:3, 3] = centre[:3] - matrix[:3, :3] @ centre[:3] + direction * SHIFT_MM
    return matrix


def found_in(case: Path) -> np.ndarray:
    """The matrix that took the CT's RAS points to the other scan's."""
    return LPS_TO_RAS @ np.array(read_json(case / "case.json")["registration"]["ct_to_scan_lps"]) @ LPS_TO_RAS


def errors(found: np.ndarray, true: np.ndarray, centre: np.ndarray) -> tuple[float, float]:
    """In millimetres at ``centre``, and in degrees."""
    left = found @ np.linalg.inv(true)
    return float(np.linalg.norm(left @ centre - centre)), float(
        np.degrees(Rotation.from_matrix(left[:3, :3]).magnitude())
    )


def centre_of(case: Path) -> np.ndarray:
    mask = read_scan(case / "mask.nii.gz")
    return mask.affine @ (*np.argwhere(mask.values).mean(axis=0), 1)


def quietly(*arguments: object) -> None:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        synthct([str(argument) for argument in arguments])


def recover(modality: str, scan: Path, ct_path: Path, count: int, scratch: Path) -> str:
    command = ["prepare", modality, str(scan), "--overwrite", "-o", str(scratch / "case"), "--ct"]
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "synthct", *command, str(ct_path)], check=False, capture_output=True)
    seconds, record = time.monotonic() - started, read_json(scratch / "case/case.json")
    verdict = "".join(f"; set aside, since {fault}" for fault in record["set_aside"])
    if verdict:
        quietly(*command, ct_path, "--min-quality", 0)
    reference, centre, ct = found_in(scratch / "case"), centre_of(scratch / "case"), read_scan(ct_path)

    random, results = np.random.default_rng(4), []
    for number in range(count):
        matrix = offset(random, centre)
        moved = Scan(ct.values, matrix @ ct.affine)
        if number % 2:
            border, affine = np.ceil(60 / ct.spacing_mm).astype(int), ct.affine.copy()
            affine[:, 3] = ct.affine @ (*-border, 1)
            moved = warp(ct, affine, ct.values.shape + 2 * border, -1000, Mapping(np.linalg.inv(matrix)))
        write_scan(scratch / "moved.nii", moved)
        quietly(*command, scratch / "moved.nii")
        mm, degrees = errors(found_in(scratch / "case") @ matrix, reference, centre)
        results.append(f"{mm:.2f} mm {degrees:.2f}°" + " (set aside)" * (not (scratch / "case/ct.nii.gz").exists()))
    return f"{seconds:.0f} s with start-up; {record['registration']['summary']}{verdict}; errors {', '.join(results)}"


def deform(modality: str, scan: Path, ct_path: Path, scratch: Path) -> str:
    quietly("predict", modality, scan, "-o", scratch / "sct.nii")
    results = []
    for name, options in {"rigid": [], "deformable": ["--deformable"]}.items():
        quietly("prepare", modality, scan, "--ct", ct_path, "-o", scratch / name, *options)
        ct, mask = (read_scan(scratch / name / f"{role}.nii.gz") for role in ("ct", "mask"))
        sct = warp(read_scan(scratch / "sct.nii"), ct.affine, ct.values.shape, -1024).values
        quality = read_json(scratch / name / "case.json")["registration"]["quality"]["detail"]
        results.append(f"{name} quality {quality:.2f}, MAE {np.abs(sct - ct.values)[mask.values > 0].mean():.1f} HU")
    return "; ".join(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path, nargs="+", metavar="CASE")
    parser.add_argument("--offsets", type=int, default=4)
    parser.add_argument("--deformable", action="store_true")
    arguments = parser.parse_args()
    for case in (case for folder in arguments.cases for case in find_cases(folder, "ct")):
        modality = "cbct" if "cbct" in case.files else "mr"
        pair = modality, case.files[modality], case.files["ct"]
        with tempfile.TemporaryDirectory() as name:
            result = (
                deform(*pair, Path(name)) if arguments.deformable else recover(*pair, arguments.offsets, Path(name))
            )
        print(f"{case.name}: {result}", flush=True)


if __name__ == "__main__":
    main()
