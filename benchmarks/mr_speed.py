"""The MR paper's translator through the inferer, beside the same weights called plainly in float32.

Usage: python benchmarks/mr_speed.py MRS CTS [--steps 30]

MRS and CTS are folders of scans, on which the weights are trained for a few steps.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from torch.nn import functional as F

from measuring import least_seconds, peak_gb, processor, run_synthct
from synthct.cohort import scans_below
from synthct.inferer import ONE_HU, WholeSliceInferer
from synthct.model import load_model
from synthct.shipped import bundle_dir

SLICES = 16


def compare(network: torch.nn.Module, plain: torch.nn.Module, slices: torch.Tensor) -> str:
    inferer, ours, theirs, times = WholeSliceInferer(), [], [], []
    for _ in range(3):
        with torch.no_grad():
            before = least_seconds(lambda: theirs.append(torch.cat([plain(one[None]) for one in slices])), 1)
        after = least_seconds(lambda: ours.append(inferer(slices.permute(1, 2, 3, 0)[None], network)), 1)
        times.append((before / len(slices), after / len(slices)))
    before, after = map(min, zip(*times, strict=True))
    error = (ours[0][0].permute(3, 0, 1, 2) - theirs[0]).abs()[slices > 0] / ONE_HU
    return (
        f"{after:.2f} s in {inferer.half or 'float32'}, {before / after:.1f}× the plain {before:.2f} s; off by "
        f"{error.mean():.3f} HU, and {error.quantile(0.999):.2f} at the 99.9th percentile"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mrs", type=Path)
    parser.add_argument("cts", type=Path)
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    sys.path.append(str(bundle_dir("mr")))
    from scripts.mr2ct.networks import build_network
    from scripts.mr2ct.pipeline import preprocessing

    print(processor())
    with tempfile.TemporaryDirectory() as run:
        data = ("--mr-data", arguments.mrs, "--ct-data", arguments.cts, "-o", run)
        settings = (f"--set={setting}" for setting in ("stages=unpaired", "validation_slices=1", "keep_failed=true"))
        run_synthct("train", "mr", *data, "--preset=paper", f"--max-steps={arguments.steps}", "--device=cpu", *settings)
        model, plain = (load_model(run, build_network, "mr", purpose=None) for _ in range(2))
    plain.network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    first = next(scan for _, scans in scans_below(arguments.mrs) for scan in scans)
    volume = preprocessing(model.slicing)({"image": first})["image"].as_tensor().movedim(1, 0)
    slices = volume[torch.linspace(0.2, 0.8, SLICES).mul(len(volume)).long()]
    for side in (256, 512):
        line = compare(model.network, plain.network, F.interpolate(slices, (side, side), mode="bilinear"))
        print(f"A slice of {side}²: {line}; peak memory {peak_gb():.1f} GB", flush=True)


if __name__ == "__main__":
    main()
