"""The paper's SwinIR beside the reference, spandrel's, with the same weights: slices of 256², and training steps.

Usage: python benchmarks/speed.py [CASE] [--device cuda]

CASE is a folder with a registered cbct.* and ct.*; by default it is the drawn phantom. The first run installs the
reference and briefly trains the weights, both into .benchmarks/, which takes about ten minutes more.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

import torch
from monai.transforms import ResizeWithPadOrCrop

from contestants import Heat
from measuring import KEPT, processor, run_synthct
from synthct.cohort import find_cases
from synthct.devices import choose_device, has_bfloat16_units
from synthct.shipped import bundle_dir
from synthct.simulation.phantom import draw_phantom
from synthct.slicing import Slicing

SIDE, CROP, SPAN_HU = 256, 160, 4095
RATES = {"matmul_rate": "a @ b", "best_rate": "the best"}
BRIEFLY = {
    "stages": "finetune_l1",
    "l1_steps": 400,
    "l1_learning_rate": 3e-4,
    "schedule": "cosine",
    "warmup_share": 0.1,
    "crop_pixels": 32,
    "batch_size": 4,
    "checkpointing": "false",
    "validation_slices": 1,
}


def reference_python() -> Path:
    """spandrel needs torchvision, which brings a torch of its own."""
    folder = KEPT / "reference"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "spandrel==0.4.2"], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def train(case: Path, run: Path, device: str, settings: dict[str, Any]) -> None:
    options = [f"--set={name}={value}" for name, value in settings.items()] + ["--resume"] * run.exists()
    run_synthct("train", "cbct", "--data", case, "-o", run, "--preset=paper", f"--device={device}", *options)


def slices_of(case: Path, count: int) -> torch.Tensor:
    """``(count, 1, 256, 256)`` from all along the scan, as prediction gives them to the network."""
    sys.path.append(str(bundle_dir("cbct")))
    from scripts.cbct2ct.pipeline import preprocessing

    volume = preprocessing(Slicing(1.0, (-1024, 3071), CROP))({"image": find_cases(case, "cbct")[0].files["cbct"]})
    volume = ResizeWithPadOrCrop((SIDE, SIDE, -1))(volume["image"]).as_subclass(torch.Tensor)
    middle_first = (torch.arange(count) / count + 0.5) % 1
    return volume.permute(3, 0, 1, 2)[(middle_first * volume.shape[-1]).long()].contiguous()


Result = dict[str, Any]


class Race:
    def __init__(self, model: Path, python: Path, device: str, scratch: Path) -> None:
        self.model, self.python, self.device, self.scratch = model, python, device, scratch

    def best_of(self, rounds: int, task: str, entries: list[tuple[bool, bool, torch.Tensor]]) -> list[Result]:
        """The entries take turns, since a machine's load changes. Each keeps its best time, and the best rates."""
        turns = [[self._run(task, *entry) for entry in entries] for _ in range(rounds)]
        return [
            min(own, key=lambda one: one["each"]) | {rate: max(one.get(rate, 0) for one in own) for rate in RATES}
            for own in zip(*turns, strict=True)
        ]

    def _run(self, task: str, is_ours: bool, mixed: bool, images: torch.Tensor) -> Result:
        torch.save(images.clone(), self.scratch / "images.pt")
        heat = Heat(task, is_ours, mixed, str(self.model), str(self.scratch / "images.pt"), self.device)
        script, result = Path(__file__).with_name("contestants.py"), self.scratch / "result.pt"
        python = sys.executable if is_ours else self.python
        subprocess.run([python, "-Wignore", script, json.dumps(heat), result], check=True)
        measured = torch.load(result)
        who = f"{'synthct' if is_ours else 'reference'}, torch {measured['torch']}"
        half = "autocast" if mixed and not is_ours else str(measured.get("half") or "float32").removeprefix("torch.")
        measured |= {"each": measured["seconds"] / len(images), "name": f"{who}, {half}"}
        print(f"{measured['name']}: {measured['each']:.3f} s", file=sys.stderr)
        return measured


def row(measured: Result, plain: Result, flop: float) -> str:
    line = f"  {measured['name']:42}{measured['each']:8.3f} s {plain['each'] / measured['each']:5.1f}×"
    line += f"{measured['peak_gb']:6.2f} GB"
    for key, name in RATES.items():
        if rate := measured[key]:
            line += f", {flop / measured['each'] / rate:.0%} of {name} ({rate / 1e9:.0f} GFLOP/s)"
    return line


def agreement(measured: Result, plain: Result, images: torch.Tensor) -> str:
    count = len(plain["output"])
    error = SPAN_HU * (measured["output"][:count] - plain["output"]).abs()[images[:count] > 0]
    words = f"; off by {error.mean():.3f} HU, and {error.quantile(0.999):.2f} at the 99.9th percentile"
    return words if (slices := measured.get("overflows")) is None else f"{words}; {slices} slices overflow"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path, nargs="?")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", type=Path, help="a SwinIR of the paper preset, in place of the brief training")
    parser.add_argument("--reference-python", type=Path, help="a Python that has spandrel, in place of installing it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-training", action="store_true", help="time the slices alone")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    on_gpu, python = device.type == "cuda", arguments.reference_python or reference_python()
    print(torch.cuda.get_device_name(device) if on_gpu else processor(), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        case = arguments.case or draw_phantom().write(Path(scratch, "phantom"))
        model = arguments.model or KEPT / "models" / case.resolve().name
        if not (arguments.model or (model / "model.json").exists()):
            train(case, model, str(device), BRIEFLY)
        race, images = Race(model, python, str(device), Path(scratch)), slices_of(case, 100 if on_gpu else 8)
        precisions = [False, True] if on_gpu or has_bfloat16_units() else [False]

        entries = [(is_ours, mixed) for is_ours in (False, True) for mixed in precisions]

        # A trial of half precision is part of our time, so that entry gets a volume.
        counts = [len(images) if on_gpu or (is_ours and mixed) else 1 + is_ours for is_ours, mixed in entries]
        plain, *others = race.best_of(
            arguments.rounds, "slices", [(*entry, images[:count]) for entry, count in zip(entries, counts, strict=True)]
        )
        change = SPAN_HU * (plain["output"][0] - images[0]).abs()[images[0] > 0].mean()
        print(f"A slice of {SIDE}² from {case.name}, at {plain['flop'] / 1e6:.1f} MFLOP a pixel.", end=" ")
        print(f"The network changes the body by {change:.0f} HU.", row(plain, plain, 0), sep="\n")
        for measured in others:
            print(row(measured, plain, plain["flop"] * SIDE**2) + agreement(measured, plain, images))
        print(f"  That last took {others[-1]['seconds']:.1f} s for {counts[-1]} slices.", flush=True)
        if arguments.no_training:
            return

        margin = (SIDE - CROP) // 2
        crops = images[: 4 if on_gpu else 1, :, margin:-margin, margin:-margin]
        steps = race.best_of(arguments.rounds, "step", [(*entry, crops) for entry in entries])
        print(f"A crop of {CROP}² in a training step on {len(crops)}, with checkpointing. Recomputing is not counted.")
        for measured in steps:
            print(row(measured, steps[0], 3 * plain["flop"] * CROP**2))


if __name__ == "__main__":
    main()
