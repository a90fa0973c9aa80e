"""The figures of the CBCT model card.

Usage: python benchmarks/shipped_model.py CASE [--model DIR]

CASE is a folder with cbct, ct, mask and stable, each as .nii.gz. The model is given the CBCT alone.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from synthct.io.scans import read_scan
from synthct.metrics import score
from synthct.profiles import DEFAULT_PROFILE, PROFILES

TISSUES_HU = {"lung and gas": (-np.inf, -300), "fat": (-300, -30), "soft tissue": (-30, 220), "bone": (220, np.inf)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        command = ["predict", "cbct", arguments.case / "cbct.nii.gz", "-o", Path(scratch) / "sct.nii.gz"]
        started = time.monotonic()
        model = ["--model", arguments.model] if arguments.model else []
        subprocess.run([sys.executable, "-m", "synthct", *command, *model], check=True, capture_output=True)
        print(f"Prediction, with start-up: {time.monotonic() - started:.1f} s")
        sct = read_scan(Path(scratch) / "sct.nii.gz")
    cbct, ct, mask, stable = (
        read_scan(arguments.case / f"{n}.nii.gz").values for n in ("cbct", "ct", "mask", "stable")
    )

    for name, values in {"synthetic CT": sct.values, "uncorrected": cbct, "all water": np.zeros_like(ct)}.items():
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
    labels, _ = ndimage.label((cbct < -800) & (ct > -200) & interior)
    pocket = sct.values[labels == 1 + np.bincount(labels.ravel())[1:].argmax()]
    print(
        f"Largest gas pocket that the CT lacks ({pocket.size * sct.spacing_mm.prod() / 1000:.0f} ml): mean "
        f"{pocket.mean():.0f} HU, {(pocket < -500).mean():.1%} of it below −500 HU"
    )


if __name__ == "__main__":
    main()
