"""Fitting a recipe into a given time."""

import logging
import math
import time
from dataclasses import dataclass, field

import torch

from synthct.errors import Refusal

SLACK = 0.05  # the clock may lead the steps by this share of a stage before it sets the pace
STEP_PER_FORWARD = 4.0  # a training step's cost in forward passes, with checkpointing
VALIDATION_SHARE = 0.02  # of the whole time, for one validation
OVERHEAD_SECONDS = 12.0  # starting Python, and writing the model

logger = logging.getLogger(__name__)


@dataclass
class Budget:
    """The time that a whole recipe has left. With no ``minutes`` it is endless."""

    minutes: float | None
    spent_before: float = 0.0
    started: float = field(default_factory=lambda: time.perf_counter())

    def seconds_left(self) -> float:
        if self.minutes is None:
            return math.inf
        total = 60 * self.minutes
        return total - min(OVERHEAD_SECONDS, 0.2 * total) - self.spent_before - (time.perf_counter() - self.started)

    def require(self, batch_forward_seconds: list[float], slice_seconds: float) -> None:
        """Refuse a limit that has no room for one step and one validation slice in each stage."""
        least = sum(STEP_PER_FORWARD * seconds + slice_seconds for seconds in batch_forward_seconds)
        if self.minutes is not None and least > max(60 * self.minutes, 30):
            raise Refusal(
                f"One step of each stage takes about {least / 60:.1f} minutes on this machine, and minutes is "
                f"{self.minutes:g}. Allow more, or use the small preset."
            )

    def validation_slices(self, slice_seconds: float) -> int:
        """How many slices a validation can afford."""
        return max(1, int(VALIDATION_SHARE * 60 * (self.minutes or 0) / slice_seconds))


@dataclass(frozen=True)
class Pace:
    """A stage ends after its steps or its seconds, whichever come first."""

    steps: int
    seconds: float

    def progress(self, step: int, seconds: float) -> float:
        """From 0 to 1. On a machine that is quick enough it depends on the step alone, so runs repeat exactly."""
        by_clock = (seconds / max(self.seconds, 1e-3) - SLACK) / (1 - SLACK) if step else 0.0
        return min(1.0, max(step / self.steps, by_clock))

    def seconds_left(self, step: int, seconds: float) -> float:
        return max(0.0, min(self.seconds, seconds * self.steps / step) - seconds)


def seconds_per_pixel(network: torch.nn.Module, side: int, device: torch.device) -> float:
    """The measured cost of a forward pass in training."""
    network.train()
    with torch.no_grad():
        network(torch.zeros(1, 1, 16, 16, device=device)).sum().item()  # the first call sets libraries up
        started = time.perf_counter()  # monotonic() ticks every 16 ms on Windows, which is longer than a small pass
        network(torch.zeros(1, 1, side, side, device=device)).sum().item()
    return (time.perf_counter() - started) / side**2


def warn_if_slow(network: torch.nn.Module, pixels: int) -> None:
    """Tell of a stage that will take hours on this CPU, before its first step has shown that."""
    hours = STEP_PER_FORWARD * seconds_per_pixel(network, 32, torch.device("cpu")) * pixels / 3600
    if hours > 3:
        logger.warning(
            f"This stage will take roughly {hours:.0f} hours. Consider a GPU, the small preset or --minutes."
        )
