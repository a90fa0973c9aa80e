"""A CBCT model on simulated scans of CTs that it was not trained on, from scanners beyond the training ranges.

Usage: python benchmarks/unseen_scanners.py CT ... [--model DIR]

Each CT is scanned four times, over its middle 48 mm. Every fault is up to a quarter larger than in training, and
each scan has one setting that is sure to lie outside the ranges.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shipped_model import predict
from synthct.geometry import cropped
from synthct.io.scans import read_scan
from synthct.simulation.acquisition import HEAD_WIDTH_MM, draw_acquisition
from synthct.simulation.case import simulate
from synthct.simulation.subject import Subject

SEVERITY, LENGTH_MM = 1.25, 48.0


def beyond(is_head: bool) -> dict[str, dict[str, Any]]:
    return {
        "more scatter": {"scatter": 0.1},
        "darker scale": {"tissue_hu": -500.0},
        "half the least dose": {"photons_per_mm2": 5e6 if is_head else 5e7},
        "softer beam": {"kvp": 80.0 if is_head else 100.0},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cts", type=Path, nargs="+")
    parser.add_argument("--model", action="append", help="may be repeated, to score each on the same scans")
    arguments = parser.parse_args()
    models, means = arguments.model or [None], []
    print(
        "MAE in HU, inside the body and the field of view:", *(m or "shipped" for m in models), "uncorrected", "water"
    )
    for number, path in enumerate(arguments.cts):
        ct = read_scan(path).oriented()
        middle, half = int(np.median(Subject.of(ct).filled_slices())), round(LENGTH_MM / 2 / ct.spacing_mm[2])
        ct = cropped(ct, (slice(0, None), slice(0, None), slice(middle - half, middle + half)))
        subject, random, errors = Subject.of(ct), np.random.default_rng([1000, number]), []
        width_mm = subject.extent_at(half)[1]
        for name, change in beyond(width_mm < HEAD_WIDTH_MM).items():
            settings = replace(draw_acquisition(random, width_mm, SEVERITY), **change)
            cbct, seen = simulate(subject, settings, random)
            answers = [*(predict(cbct, model)[0] for model in models), cbct.values, 0]
            errors.append(
                [np.abs(answer - ct.values.clip(-1024, 3071))[subject.body & seen].mean() for answer in answers]
            )
            print(f"  {name}, {settings}:", *np.round(errors[-1], 1), file=sys.stderr)
        means.append(np.mean(errors, axis=0))
        print(f"{path.name}:", *means[-1].round(1), flush=True)
    print("Mean:", *np.mean(means, axis=0).round(1))


if __name__ == "__main__":
    main()
