"""The figures of the CBCT model card.

Usage: python benchmarks/shipped_model.py CASE [--correct CT ...] [--model DIR]

CASE is a folder with cbct, ct, mask and stable, each as .nii.gz. The model is given the CBCT alone.
Each CT after --correct is given to the model as it is, to see how much a correct scan gets spoiled.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from synthct.anatomy.tissues import TISSUES_HU
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan
from synthct.scoring.metrics import score
from synthct.scoring.profiles import DEFAULT_PROFILE, PROFILES
from synthct.simulation.phantom import draw_phantom


def predict(scan: Scan, model: str | None) -> tuple[np.ndarray, float]:
    """The synthetic CT, and the command's seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch) / "cbct.nii.gz", Path(scratch) / "sct.nii.gz"
        write_scan(source, scan)
        command = [sys.executable, "-m", "synthct", "predict", "cbct", str(source), "-o", str(result), "--no-qa"]
        started = time.monotonic()
        subprocess.run(command + (["--model", model] if model else []), check=True, capture_output=True)
        seconds = time.monotonic() - started
        return read_scan(result).values, seconds


def report_case(case: Path, model: str | None) -> None:
    scan = read_scan(case / "cbct.nii.gz")
    ct, mask, stable = (read_scan(case / f"{name}.nii.gz").values for name in ("ct", "mask", "stable"))
    sct, seconds = predict(scan, model)
    print(f"Prediction, with start-up: {seconds:.1f} s")

    for name, values in {"synthetic CT": sct, "uncorrected": scan.values, "all water": np.zeros_like(ct)}.items():
        print(name)
        for region, inside in {"stable": stable, "mask": mask}.items():
            scores = score(values, ct, inside, PROFILES[DEFAULT_PROFILE])
            print(f"  in {region}: MAE {scores['mae']:.1f} HU, PSNR {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}")
        errors = {
            tissue: (values - ct)[(stable > 0) & (low <= ct) & (ct < high)]
            for tissue, (low, high) in TISSUES_HU.items()
        }
        print("  mean error in stable:", ", ".join(f"{tissue} {error.mean():+.0f}" for tissue, error in errors.items()))

    interior = ndimage.binary_erosion(mask, np.ones((21, 21, 1)))
    labels, _ = ndimage.label((scan.values < -800) & (ct > -200) & interior)
    pocket = sct[labels == 1 + np.bincount(labels.ravel())[1:].argmax()]
    print(
        f"Largest gas pocket that the CT lacks ({pocket.size * scan.spacing_mm.prod() / 1000:.0f} ml): mean "
        f"{pocket.mean():.0f} HU, highest {pocket.max():.0f} HU"
    )


def report_phantom(model: str | None) -> None:
    phantom = draw_phantom()
    inside, ct = phantom.mask.values > 0, phantom.ct.values
    answers = {"synthetic CT": predict(phantom.cbct, model)[0], "uncorrected": phantom.cbct.values, "all water": 0}
    print("Phantom MAE:", ", ".join(f"{name} {np.abs(v - ct)[inside].mean():.0f}" for name, v in answers.items()))


def report_correct_ct(path: Path, model: str | None) -> None:
    ct = read_scan(path)
    sct = predict(ct, model)[0]
    inside = sct > -1024
    error, water = np.abs(sct - ct.values)[inside].mean(), np.abs(ct.values[inside]).mean()
    print(f"{path.name}, already correct: MAE {error:.0f} HU in the outline; all water {water:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--correct", type=Path, nargs="+", default=[], metavar="CT")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    report_case(arguments.case, arguments.model)
    report_phantom(arguments.model)
    for path in arguments.correct:
        report_correct_ct(path, arguments.model)


if __name__ == "__main__":
    main()
