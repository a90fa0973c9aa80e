"""What the simulators need in order to work on many scans at once, on any device."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch


def side_by_side(settings: Sequence[Any], device: torch.device | str = "cpu") -> SimpleNamespace:
    """Dataclasses of one kind as one, with a ``(B, 1, 1, 1)`` tensor for each number. None becomes NaN."""
    columns = {name: np.array([vars(one)[name] for one in settings], np.float32).T for name in vars(settings[0])}
    table = torch.from_numpy(np.vstack(list(columns.values()))).to(device)[..., None, None, None]
    parts = table.split([len(np.atleast_2d(column)) for column in columns.values()])
    return SimpleNamespace(**{name: part.squeeze(0) for name, part in zip(columns, parts, strict=True)})


@contextmanager
def seeded(random: np.random.Generator) -> Iterator[None]:
    """Within it, torch's draws on the CPU follow from ``random``."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(random.integers(2**62)))
        yield


def bell(places: torch.Tensor, sigma: torch.Tensor | float) -> torch.Tensor:
    """The Gaussian of each distance between the ``(..., 1, N)`` places, as ``(..., N, N)`` with a diagonal of 1."""
    # Further out it would give denormal numbers, with which a CPU multiplies many times slower.
    return torch.exp(-0.5 * (((places.mT - places) / sigma) ** 2).clamp(max=60))


def blurred(images: torch.Tensor, sigma_pixels: torch.Tensor | float) -> torch.Tensor:
    """``(B, K, H, W)`` images, each slice by itself."""
    sigma = sigma_pixels + 1e-3
    down, across = (bell(torch.arange(n, device=images.device)[None], sigma) for n in images.shape[2:])
    return (down / down.sum(-1, keepdim=True)) @ images @ (across / across.sum(-2, keepdim=True))


def waves(angle: torch.Tensor, weights: Iterable[torch.Tensor | float]) -> torch.Tensor:
    """The weighted sum of a constant, and of the cosine and sine of once and twice the angle."""
    terms = (torch.ones_like(angle), angle.cos(), angle.sin(), (2 * angle).cos(), (2 * angle).sin())
    return torch.as_tensor(sum(weight * term for weight, term in zip(weights, terms, strict=True)))


def total(images: torch.Tensor) -> torch.Tensor:
    """The sum over each scan."""
    return images.sum((1, 2, 3), keepdim=True)
