"""What the SynthRAD winners use, each tried on the shipped CBCT network for the same time.

Usage: python benchmarks/cbct_ideas.py RUNS/simulations [--seconds 60]

The folder is that of train_shipped_cbct.py. Each row trains on its training slabs, with mirroring as the only
augmentation, and gives the MAE on its validation slabs at the model's pixel size.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from measuring import processor
from synthct.devices import half_precision
from synthct.memory import reusing_memory
from synthct.shipped import bundle_dir
from synthct.simulation.slabs import SLICES
from synthct.training.cache import FULL_SCALE
from synthct.training.optimization import Optimization

sys.path.append(str(bundle_dir("cbct")))
from scripts.cbct2ct.levelled import LevelledUNet, tissue_level
from scripts.cbct2ct.swinir import SwinIR

CROP, SPAN_HU, RATE = 96, 4095, 1.5e-3
OPTIMIZATION = Optimization("soap", "cosine", 0.05)

Network = Callable[[torch.Tensor], torch.Tensor]  # takes a slice between its two neighbours


class Single(nn.Module):
    def __init__(self, network: LevelledUNet | SwinIR) -> None:
        super().__init__()
        self.network = network
        network.start_as_identity()

    def forward(self, slices: torch.Tensor) -> torch.Tensor:
        return self.network(slices[:, 1:2])


class Neighbours(Single):
    """The stem also sees how the two neighbours differ from the slice."""

    def __init__(self) -> None:
        super().__init__(network := LevelledUNet())
        self.stem = nn.Conv2d(2, network.stem.out_channels, 3, padding=1)
        network.stem.register_forward_hook(lambda _, __, features: features + self.stem(self.differences))

    def forward(self, slices: torch.Tensor) -> torch.Tensor:
        middle = slices[:, 1:2]
        self.differences = self.network.pad((slices[:, ::2] - middle) / tissue_level(middle).clamp(min=1e-3))
        return super().forward(slices)


class Unlevelled(LevelledUNet):
    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        relative = padded / self.water
        seen = torch.cat([relative, (4 * relative).clamp(max=1) * torch.tanh(4 * (relative - 1))], 1)
        factor, offset = self.head(self.levels(self.stem(seen))).split(1, 1)
        return 0.2 * self.water * (relative * factor + offset)


def with_neighbours(planes: np.ndarray, index: int) -> np.ndarray:
    """Three slices of the CBCT, the CT, and the pixels that count."""
    first = index - index % SLICES
    around = np.clip([index - 1, index, index + 1], first, first + SLICES - 1)
    return np.concatenate([planes[around, 0], planes[index, 1:]]) / np.float32(FULL_SCALE)


def batches(stacks: list[np.ndarray], size: int, seed: int) -> Iterator[torch.Tensor]:
    random, slices = np.random.default_rng(seed), [(planes, k) for planes in stacks for k in range(len(planes))]
    while True:
        crops = []
        for number in random.integers(len(slices), size=size):
            whole = with_neighbours(*slices[number])
            middle = (np.array(whole.shape[1:]) - CROP) // 2
            top, left = (middle + random.integers(-20, 21, 2)).clip(0, 2 * middle)
            crops.append(whole[:, top : top + CROP, left : left + CROP][:, :: random.choice([-1, 1])])
        yield torch.from_numpy(np.stack(crops))


def hidden(batch: torch.Tensor) -> torch.Tensor:
    """The task of masked pretraining: the CT from a quarter of its patches."""
    shown = F.interpolate((torch.rand(len(batch), 1, CROP // 4, CROP // 4) > 0.75).float(), scale_factor=4)
    return torch.cat([(batch[:, 3:4] * shown).expand(-1, 3, -1, -1), batch[:, 3:4], 1 - shown], 1)


def train(network: nn.Module, data: Iterator[torch.Tensor], seconds: float) -> nn.Module:
    """Returns the average of the recent weights."""
    optimizer, half = OPTIMIZATION.new_optimizer(network, RATE), half_precision(torch.device("cpu"), network)
    average, started = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.97)), time.monotonic()
    while (progress := (time.monotonic() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = RATE * OPTIMIZATION.rate_factor(progress)
        slices, ct, counted = next(data).split([3, 1, 1], 1)
        with torch.autocast("cpu", half, enabled=half is not None):
            output = network(slices)
        (((output - ct).abs() * counted).sum() / counted.sum().clamp(min=1)).backward()
        optimizer.step()
        optimizer.zero_grad()
        average.update_parameters(network)
    return average


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("simulations", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    seconds, paths = arguments.seconds, sorted(arguments.simulations.glob("*/planes.npy"))
    stacks = [np.load(path) for path in paths if not path.with_name("label.npy").exists()]
    held_out = [np.load(path) for path in paths if path.with_name("label.npy").exists()]

    @torch.no_grad()
    def report(name: str, network: Network) -> None:
        errors = []
        for planes in held_out:
            for index in range(1, len(planes), 2):
                slices, ct, counted = torch.from_numpy(with_neighbours(planes, index))[None].split([3, 1, 1], 1)
                errors.append((network(slices) - ct).abs()[(counted > 0) & (slices[:, 1:2] > 0)])
        print(f"{name}: {SPAN_HU * torch.cat(errors).mean():.1f} HU", flush=True)

    def trained(network: nn.Module, share: float = 1.0, seed: int = 0, batch_size: int = 8) -> nn.Module:
        train(network, batches(stacks, batch_size, seed), share * seconds)
        return network.eval()

    print(processor())
    torch.manual_seed(0)
    report("Uncorrected", lambda slices: slices[:, 1:2])
    average = train(plain := Single(LevelledUNet()), batches(stacks, 8, 0), seconds)
    report("The U-Net", plain)
    report("With its weights averaged", average)
    report("With a mirrored prediction", lambda slices: (plain(slices) + plain(slices.flip(2)).flip(2)) / 2)
    report("The U-Net again, with another seed", trained(Single(LevelledUNet()), seed=1))
    report("With neighbouring slices", trained(Neighbours()))
    report("Without its tissue level", trained(Single(Unlevelled())))
    train(pretrained := Single(LevelledUNet()), map(hidden, batches(stacks, 8, 0)), 0.2 * seconds)
    report("Pretrained for a fifth of the time", trained(Single(pretrained.network), 0.8))
    first, second = (trained(Single(LevelledUNet()), 0.5, seed) for seed in (0, 1))
    report("An ensemble of two, each in half the time", lambda slices: (first(slices) + second(slices)) / 2)
    swin = SwinIR(32, [2, 2, 2], 2, global_branch=True, group_tokens=[16, 16, 0], drop_path=0.0, gain=8.0)
    report("The small SwinIR", trained(Single(swin), batch_size=2))


if __name__ == "__main__":
    with reusing_memory():
        main()
