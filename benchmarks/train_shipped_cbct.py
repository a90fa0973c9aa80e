"""Train the shipped CBCT models again.

Usage: python benchmarks/train_shipped_cbct.py DATA -o RUNS [--only default|swinir] [--set NAME=VALUE ...]

DATA has ct-body/, ct-head/ and ct-head-neck/. RUNS/default and RUNS/swinir learn from CBCTs that are simulated from
those CTs, and see no real one. The second takes over the coarse stage of the first.
After a stop, the same command resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from synthct.geometry import cropped
from synthct.io.scans import read_scan, write_scan

TRAIN = {
    "ct-body": [
        *("pelvis002", "pelvis003", "1PA009", "abdomen-kits", "abdomen-flt001"),
        *("thorax", "thorax-rods", "thorax-breast"),
    ],
    "ct-head": ["1BA012", "1BA058", "1BA091", "1BB002", "1BB007", "1BC039"],
    "ct-head-neck": ["visible-male", "visible-female", "flt001"],
}
VALIDATION = {"ct-body": ["1PA038"], "ct-head": ["1BB026"]}  # 1PA022, 1BC047 and breast-flt013 are kept for tests
SOURCE = (
    "CBCTs simulated from CTs of TCIA Pelvic-Reference-Data, 4D-Lung, NSCLC Radiogenomics, C4KC-KiTS and "
    "ACRIN-FLT-Breast (CC BY 3.0), TCIA NSCLC-Radiomics (CC BY-NC 3.0), SynthRAD2023 (CC BY-NC 4.0) and the "
    "Visible Human Project"
)
SLICE_MM = 3.0  # thinner slices repeat each other, so only some of those are used
OPTIONS = {
    "default": ["--minutes=143", "--set=l1_steps=12000"],
    "swinir": [
        "--minutes=19",
        "--set=validation_slices=8",
        "--network=two_stage_swinir",
        "--set=freeze_coarse=true",
        "--set=init_dir={runs}/default",
    ],
}


def gather(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in (
        data / part / f"{name}.nii.gz" for side in (TRAIN, VALIDATION) for part in side for name in side[part]
    ):
        if (folder / path.name).exists():
            continue
        ct = read_scan(path)
        if (step := int(SLICE_MM / ct.spacing_mm[2] + 0.01)) > 1:
            write_scan(folder / path.name, cropped(ct, (slice(0, None), slice(0, None), slice(0, None, step))))
        else:
            (folder / path.name).symlink_to(path.resolve())


def arguments_for(name: str, runs: Path) -> list[str]:
    """Those of ``synthct``."""
    (runs / "split.json").write_text(
        json.dumps({"validation": [one for names in VALIDATION.values() for one in names]})
    )
    settings = {
        "split_file": runs / "split.json",
        "simulation_dir": runs / "outlined",
        "anatomy": "head, neck, thorax, abdomen and pelvis",
        "data_source": SOURCE,
    }
    options = [f"--data={runs / 'cts'}", f"--output={runs / name}", *["--resume"] * (runs / name).exists()]
    return [
        "train",
        "cbct",
        "--preset=general",
        *(option.format(runs=runs) for option in OPTIONS[name]),
        *options,
        *(f"--set={k}={v}" for k, v in settings.items()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--only", choices=list(OPTIONS))
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    gather(arguments.data, arguments.output / "cts")
    for name in [arguments.only] if arguments.only else OPTIONS:
        own = [*arguments_for(name, arguments.output), *(f"--set={setting}" for setting in arguments.set)]
        subprocess.run([sys.executable, "-m", "synthct", *own], check=True)


if __name__ == "__main__":
    main()
