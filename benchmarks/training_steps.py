"""A few real steps of each preset, with their time, their wait for data and their peak memory.

Usage: python benchmarks/training_steps.py [--cbct CASES] [--mr MRS CTS] [--device cuda] [--set NAME=VALUE ...]

Without scans, the drawn phantoms are used. On a GPU, memory is what torch allocated there. On a CPU, the
CBCT paper's batch of 16 is cut to the 4 crops that are in memory at once.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch

from measuring import processor, run_synthct
from synthct.devices import choose_device
from synthct.simulation.phantom import draw_head, draw_phantom

# Modality, preset, network, stage, and steps on a CPU.
RUNS = [
    ("cbct", "small", "swinir", "finetune_l1", 100),
    ("cbct", "general", "two_stage", "finetune_l1", 20),
    ("mr", "small", "full", "unpaired", 100),
    ("cbct", "paper", "swinir", "finetune_l1", 1),
    ("cbct", "paper", "swinv2_gp", "finetune_l1", 1),
    ("mr", "paper", "full", "unpaired", 5),
]
GPU_STEPS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cbct", type=Path)
    parser.add_argument("--mr", type=Path, nargs=2)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else processor())

    with tempfile.TemporaryDirectory() as scratch:
        data = {
            "cbct": [f"--data={arguments.cbct or draw_phantom().write(Path(scratch, 'cbct'))}"],
            "mr": [f"--{role}-data={path}" for role, path in zip(("mr", "ct"), arguments.mr or (), strict=False)]
            or [f"--data={draw_head().write(Path(scratch, 'mr'))}"],
        }
        for number, (modality, preset, network, stage, steps) in enumerate(RUNS):
            run, steps = Path(scratch, str(number)), GPU_STEPS if device.type == "cuda" else steps
            settings = [f"stages={stage}", "validation_slices=1", *["keep_failed=true"] * (modality == "mr")]
            settings += ["batch_size=4"] * ((modality, preset, device.type) == ("cbct", "paper", "cpu"))
            options = [f"--preset={preset}", f"--max-steps={steps}", f"--device={device}"]
            options += [f"--network={network}"] * (preset == "paper")
            options += [f"--set={setting}" for setting in settings + arguments.set]
            cost = run_synthct("train", modality, *data[modality], "-o", run, *options)
            result = json.loads((run / stage / "result.json").read_text())
            print(
                f"{modality}, {preset}, {network}: {result['step_seconds']:.2f} s a step, "
                f"{result['data_wait_share']:.1%} of it waiting for data; peak memory {cost.peak_gb:.1f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
