"""A real training step and a real slice through the paper's network, with their time and memory.

Usage: python benchmarks/paper_size.py CASE [--network swinv2_gp] [--batch-size 4]

CASE is a folder with a registered cbct.* and ct.*. Both commands run as a user would run them, each in
a process of its own. Peak memory is the process's resident size, so this needs Linux.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from synthct.cohort import find_cases
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan


def measured(*arguments: object) -> str:
    started = time.monotonic()
    command = [sys.executable, "-m", "synthct", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return f"{time.monotonic() - started:.0f} s in all, peak memory {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path)
    parser.add_argument("--network", default="swinir")
    parser.add_argument("--batch-size", type=int, default=16)
    arguments = parser.parse_args()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[1] if processor else 'Unknown processor'}, {len(os.sched_getaffinity(0))} cores")

    with tempfile.TemporaryDirectory() as scratch:
        run, one_slice, result = (Path(scratch) / name for name in ("run", "slice.nii", "sct.nii"))
        settings = ("stages=finetune_l1", "validation_slices=1", f"batch_size={arguments.batch_size}")
        options = ("--preset=paper", f"--network={arguments.network}", "--max-steps=1", "--device=cpu")
        cost = measured(
            "train", "cbct", "--data", arguments.case, "-o", run, *options, *(f"--set={s}" for s in settings)
        )
        best = json.loads((run / "finetune_l1/result.json").read_text())["best"]
        print(f"One step on {arguments.batch_size} crops of 160², and one validation slice: {cost}")
        print(f"That slice's MAE: {best['mae']:.1f} HU, and {best['input_mae']:.1f} HU uncorrected")

        # A volume needs two slices. The second is air, which prediction leaves out.
        cbct = read_scan(find_cases(arguments.case, "cbct")[0].files["cbct"]).oriented()
        middle = cbct.values[..., cbct.values.shape[2] // 2]
        write_scan(one_slice, Scan(np.stack([middle, np.full_like(middle, middle.min())], -1), cbct.affine))
        cost = measured("predict", "cbct", one_slice, "-o", result, "--model", run, "--device=cpu")
        sct = read_scan(result).values[..., 0]
        change = np.abs(sct - middle)[sct > -1024].mean()
        print(f"Predicting one slice of {'×'.join(map(str, middle.shape))}: {cost}; it changed by {change:.1f} HU")


if __name__ == "__main__":
    main()
