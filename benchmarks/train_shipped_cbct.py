"""Train the shipped CBCT model again.

Usage: python benchmarks/train_shipped_cbct.py DATA -o RUNS

DATA has ct-body/, ct-head/ and cbct-ct-abdomen/fraction02/. RUNS/simulated learns from simulated CBCTs alone, and so
has seen no scan of the abdominal patient. RUNS/shipped goes on from it, with the real pair added. After a stop, the
same command resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

TRAIN = {
    "ct-body": ["pelvis002", "pelvis003", "thorax", "1PA009"],
    "ct-head": ["1BA012", "1BA058", "1BA091", "1BB002", "1BB007", "1BC039"],
}
VALIDATION = {"ct-body": ["1PA038"], "ct-head": ["1BB026"]}  # 1PA022 and 1BC047 are kept for tests
CT_SOURCE = (
    "CBCTs simulated from CTs of TCIA Pelvic-Reference-Data (CC BY 3.0), TCIA NSCLC-Radiomics (CC BY-NC 3.0) "
    "and SynthRAD2023 (CC BY-NC 4.0)"
)
PAIR_SOURCE = "TCIA Pancreatic-CT-CBCT-SEG, patient 001, fraction 2 (Hong et al. 2022), CC BY 4.0"


def linked(data: Path, folder: Path, *groups: dict[str, list[str]]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for path in (data / part / f"{name}.nii.gz" for group in groups for part in group for name in group[part]):
        if not (folder / path.name).is_symlink():
            (folder / path.name).symlink_to(path.resolve(strict=True))
    return folder


def train(run: Path, *options: object, **settings: object) -> None:
    settings |= {"simulation_dir": run.with_name("simulations"), "anatomy": "head, thorax, abdomen and pelvis"}
    arguments = [*options, *(f"--set={name}={value}" for name, value in settings.items()), *["--resume"] * run.exists()]
    command = [sys.executable, "-m", "synthct", "train", "cbct", "--preset=general", "-o", run, *arguments]
    subprocess.run(list(map(str, command)), check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    data, runs = arguments.data, arguments.output

    cts, split = linked(data, runs / "all-cts", TRAIN, VALIDATION), runs / "split.json"
    split.write_text(json.dumps({"validation": [name for names in VALIDATION.values() for name in names]}))
    train(runs / "simulated", "--data", cts, split_file=split, data_source=CT_SOURCE)

    both = ("--data", data / "cbct-ct-abdomen/fraction02", "--ct-data", linked(data, runs / "training-cts", TRAIN))
    further = {"init_dir": runs / "simulated", "l1_steps": 1500, "l1_learning_rate": 1e-3}
    train(runs / "shipped", *both, data_source=PAIR_SOURCE, **further)


if __name__ == "__main__":
    main()
