"""All that a stage needs to go on after a kill, in one file."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from synthct.checks import check_format_version
from synthct.errors import Refusal
from synthct.files import written_whole

FORMAT_VERSION = 1
CHECKPOINT = "last.pt"


@dataclass
class Checkpoint:
    """``module`` and ``optimizer`` are state dictionaries; ``best_weights`` is the network's at ``best``.

    ``history`` and ``best`` hold validation scores, each with its ``step``.
    """

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    module: dict[str, torch.Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        with written_whole(folder / CHECKPOINT) as staged:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, staged)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        """The stage's checkpoint, or an empty one if it has none yet."""
        path = folder / CHECKPOINT
        if not path.exists():
            return cls()
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            raise Refusal(f"{path} is damaged. Restore it, or delete it to start that stage again.") from None
        check_format_version(path, stored.pop("format_version", None), FORMAT_VERSION)
        return cls(**stored)
