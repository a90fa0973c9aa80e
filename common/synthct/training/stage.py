"""One stage of a recipe. A bundle subclasses ``Stage`` for each kind that it has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from monai.inferers import Inferer

from synthct.checks import check_number
from synthct.model_files import SYNTHESIS

if TYPE_CHECKING:
    from synthct.training.monitor import Monitor
    from synthct.training.trainer import EngineOptions

Scores = dict[str, float]


@dataclass(frozen=True)
class Task:
    """What a stage is given to work on.

    Attributes:
        network: The one whose best weights become the model.
        module: What the stage's ``begin`` made of it.
        train: Cached cases, of the kind that the recipe's data gives. So is ``validation``.
        seed: Whole numbers that tell this stage's random draws from others.
    """

    network: Any
    module: Any
    train: Sequence[Any]
    validation: Sequence[Any]
    slicing: Any
    inferer: Inferer
    profile: str
    options: EngineOptions
    seed: tuple[int, int]
    steps: int


@dataclass
class Stage:
    """What a stage minimises, for how long, and how it is judged.

    Attributes:
        name: Also the stage's folder in a run.
        epochs: Its length, unless ``steps`` is given.
        time_share: Its part of a time limit, relative to the other stages'.
        paired: It needs registered pairs.
        purpose: That of the model which it makes.
        passes: Roughly how many times a step runs the network for each crop.
        tie: Errors that differ by no more are equally good, and the later checkpoint is taken.
    """

    name: str
    learning_rate: float
    batch_size: int
    epochs: int
    steps: int | None
    time_share: float

    paired: ClassVar[bool] = True
    purpose: ClassVar[str] = SYNTHESIS
    passes: ClassVar[int] = 1
    tie: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        check_number(f"The learning rate of {self.name}", self.learning_rate, 0)
        check_number(f"The batch size of {self.name}", self.batch_size, 1, whole=True)
        check_number(f"The number of epochs of {self.name}", self.epochs, 1, whole=True)
        check_number(f"The time share of {self.name}", self.time_share, 0.001)
        if self.steps is not None:
            check_number(f"The number of steps of {self.name}", self.steps, 1, whole=True)

    def prepare(self, network: torch.nn.Module) -> None:
        """Fetch what the stage needs, or refuse the network. Called before any stage trains."""

    def begin(self, network: torch.nn.Module, makes_ct: bool) -> torch.nn.Module:
        """The module to train: the network, or something around it.

        Args:
            makes_ct: The network's weights were trained to make a CT, and do not come from pretraining or nowhere.
        """
        return network

    def crops_per_epoch(self, train: Sequence[Any]) -> int:
        raise NotImplementedError

    def intensities(self, train: Sequence[Any]) -> list[Any]:
        """The quartiles of the scans that the stage teaches the network to take."""
        return [one for case in train for one in case.intensities()]

    def validator(self, task: Task) -> Any:
        """Its ``scores()`` validates the task's network, and leaves a ``picture``."""
        raise NotImplementedError

    def train(self, task: Task, monitor: Monitor) -> None:
        """Run an engine from where the monitor's checkpoint stands until the monitor ends it."""
        raise NotImplementedError

    def error(self, scores: Scores) -> float:
        """What the best checkpoint has least of, among those with the fewest ``faults``."""
        return scores["mae"]

    def faults(self, scores: Scores) -> list[str]:
        """Why a model with these scores must not be used."""
        return []

    def note(self, scores: Scores) -> str:
        """A few words for the progress bar."""
        return f"validation MAE {scores['mae']:.1f} HU"

    def outcome(self, best: Scores) -> str:
        """The best scores in words, beside those of doing nothing."""
        raise NotImplementedError
