"""Unpaired training scored against true CTs, on three groups of patients, and again after finetuning.

Usage: python benchmarks/mr_limbs.py CASES -o DIR [--minutes 10] [--finetune-minutes 4] [--network full]

CASES is a folder of registered cases, each with mr, ct and mask. In order of name, the patients are dealt into
three groups: one gives its MRs, one its CTs, and the third is scored. Finetuning uses the first two groups' pairs.
A second call with the same DIR trains only what is missing.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from synthct.cohort import Case, find_cases
from synthct.io.scans import read_scan
from synthct.scoring.metrics import score
from synthct.scoring.profiles import PROFILES


def synthct(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "synthct", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def copied(cases: list[Case], roles: tuple[str, ...], folder: Path) -> Path:
    for case in cases:
        (folder / case.name).mkdir(parents=True, exist_ok=True)
        for role in roles:
            shutil.copyfile(case.files[role], folder / case.name / case.files[role].name)
    return folder


def report(name: str, cases: list[Case], answers: list[np.ndarray]) -> None:
    truths = [[read_scan(case.files[role]).values for role in ("ct", "mask")] for case in cases]
    rows = [score(sct, ct, mask > 0, PROFILES["mr-paper"]) for sct, (ct, mask) in zip(answers, truths, strict=True)]
    mae, psnr, ssim = (np.mean([row[metric] for row in rows]) for metric in ("mae", "psnr", "ssim"))
    each = ", ".join(f"{row['mae']:.0f}" for row in rows)
    print(f"{name}: MAE {mae:.1f} HU ({each}), PSNR {psnr:.2f} dB, SSIM {ssim:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--finetune-minutes", type=float, default=4)
    parser.add_argument("--network", default="full")
    arguments = parser.parse_args()
    cases, folder = find_cases(arguments.cases, "mr"), arguments.output
    for_mr, for_ct, scored = cases[0::3], cases[1::3], cases[2::3]

    mrs, cts = copied(for_mr, ("mr",), folder / "mr"), copied(for_ct, ("ct",), folder / "ct")
    pairs = copied(for_mr + for_ct, ("mr", "ct", "mask"), folder / "pairs")
    runs = {
        "unpaired": ("--mr-data", mrs, "--ct-data", cts, "--minutes", arguments.minutes),
        "finetuned": (
            *("--data", pairs, "--minutes", arguments.finetune_minutes),
            *("--set", "stages=finetune", "--set", f"init_dir={folder / 'unpaired'}"),
        ),
    }
    for name, options in runs.items():
        resume = ["--resume"] * (folder / name).exists()
        common = ("--preset", "small", "--network", arguments.network, "--set", "validate_every=400")
        synthct("train", "mr", "-o", folder / name, *common, *options, *resume)

    print("Scored:", ", ".join(case.name for case in scored))
    report("all water", scored, [np.zeros_like(read_scan(case.files["ct"]).values) for case in scored])
    for name in runs:
        for with_mask in (False, True):
            answers = []
            for case in scored:
                mask = ("--mask", case.files["mask"]) * with_mask
                result = folder / "sct.nii"
                synthct(
                    "predict",
                    "mr",
                    case.files["mr"],
                    "-o",
                    result,
                    "--model",
                    folder / name,
                    "--overwrite",
                    "--no-qa",
                    *mask,
                )
                answers.append(read_scan(result).values)
            report(f"{name}, {'given the mask' if with_mask else 'from the MR alone'}", scored, answers)


if __name__ == "__main__":
    main()
