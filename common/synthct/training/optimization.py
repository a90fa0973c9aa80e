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
        schedule: ``constant``, ``cosine`` down to zero, or ``linear``: constant for half, and then down to zero.
        warmup_share: The part of a stage over which the rate rises.
        momentum: The decay of the gradient's average, if not the optimiser's usual one. Adversaries need a low one.
        weight_decay: Adam's. SOAP has its own.
    """

    optimizer: str = "adam"
    schedule: str = "constant"
    warmup_share: float = 0.0
    momentum: float | None = None
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, ("adam", "soap"))
        check_choice("schedule", self.schedule, ("constant", "cosine", "linear"))
        check_number("warmup_share", self.warmup_share, 0, 0.5)
        check_number("momentum", self.momentum or 0, 0, 0.999)
        check_number("weight_decay", self.weight_decay, 0, 1)

    def new_optimizer(self, module: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        if self.optimizer == "adam":
            betas = (0.9 if self.momentum is None else self.momentum, 0.999)
            return torch.optim.Adam(
                module.parameters(), learning_rate, betas, weight_decay=self.weight_decay, fused=True
            )
        from pytorch_optimizer import SOAP  # slow to import

        betas = (0.95 if self.momentum is None else self.momentum, 0.99)
        return SOAP(module.parameters(), learning_rate, betas, weight_decay=0.01, precondition_frequency=20)

    def rate_factor(self, progress: float) -> float:
        """The share of the full rate, at a ``progress`` from 0 to 1."""
        warm = min(1.0, 0.05 + progress / self.warmup_share) if self.warmup_share else 1.0
        if self.schedule == "cosine":
            return warm * (0.5 + 0.5 * math.cos(math.pi * progress))
        return warm * (min(1.0, 2 - 2 * progress) if self.schedule == "linear" else 1.0)


def gradient_norm(module: torch.nn.Module) -> torch.Tensor:
    gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    return torch.nn.utils.get_total_norm(gradients, foreach=True)
