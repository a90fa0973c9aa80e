"""The optimiser, and how its learning rate moves within each stage."""

import math
from dataclasses import dataclass

import torch

from synthct.checks import check_choice, check_number


@dataclass(frozen=True)
class Optimization:
    """The choices that all stages share.

    Attributes:
        optimizer: ``adam``, or ``soap``: Adam in the eigenbasis of each layer's gradients. That costs
            little for a small network, and needs several times fewer steps.
        schedule: ``constant``, or ``cosine`` down to zero.
        warmup_share: The part of a stage over which the rate rises.
    """

    optimizer: str = "adam"
    schedule: str = "constant"
    warmup_share: float = 0.0

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, ("adam", "soap"))
        check_choice("schedule", self.schedule, ("constant", "cosine"))
        check_number("warmup_share", self.warmup_share, 0, 0.5)

    def new_optimizer(self, module: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            return torch.optim.Adam(module.parameters(), learning_rate)
        from pytorch_optimizer import SOAP  # slow to import

        return SOAP(module.parameters(), learning_rate, (0.95, 0.99), weight_decay=0.01, precondition_frequency=20)

    def rate_factor(self, progress: float) -> float:
        """The share of the full rate, at a ``progress`` from 0 to 1."""
        warm = min(1.0, 0.05 + progress / self.warmup_share) if self.warmup_share else 1.0
        return warm * (0.5 + 0.5 * math.cos(math.pi * progress) if self.schedule == "cosine" else 1.0)
