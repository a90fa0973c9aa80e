"""A real step of the MR paper's networks, and large slices through its translator, with their time and memory.

Usage: python benchmarks/mr_paper_size.py MRS CTS [--network full]

MRS and CTS are folders of scans. Peak memory is the process's resident size, so this needs Linux.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

from paper_size import measured
from synthct.model import load_model
from synthct.shipped import bundle_dir


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mrs", type=Path)
    parser.add_argument("cts", type=Path)
    parser.add_argument("--network", default="full")
    arguments = parser.parse_args()
    sys.path.append(str(bundle_dir("mr")))
    from scripts.mr2ct.networks import build_network

    with tempfile.TemporaryDirectory() as run:
        data = ("--mr-data", arguments.mrs, "--ct-data", arguments.cts, "-o", run)
        options = ("--preset=paper", f"--network={arguments.network}", "--max-steps=3", "--device=cpu")
        settings = (f"--set={setting}" for setting in ("stages=unpaired", "validation_slices=1", "keep_failed=true"))
        print("Three steps and a validation:", measured("train", "mr", *data, *options, *settings))
        print("Of those, the stage:", json.loads(Path(run, "unpaired/result.json").read_text())["seconds"], "s")
        network = load_model(run, build_network, "mr", purpose=None).network

    for side in (128, 256, 512):
        started = time.monotonic()
        with torch.no_grad():
            network(torch.rand(1, 1, side, side))
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"A slice of {side}²: {time.monotonic() - started:.1f} s, peak memory {peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
