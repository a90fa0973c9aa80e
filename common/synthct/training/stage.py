"""One stage of a recipe: what it minimises, and for how long."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from monai.transforms import Compose

from synthct.checks import check_number

CROPS_PER_VOLUME = 16  # in an epoch


@dataclass
class Stage:
    """A bundle subclasses this for each kind of stage that it has.

    Attributes:
        name: Also the stage's folder in a run.
        loss: Takes the output, and the target stacked with the pixels that count. Gives one value for each crop.
        augmentation: Applied to each crop.
        epochs: Its length, unless ``steps`` is given.
        time_share: Its part of a time limit, relative to the other stages'.
    """

    name: str
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    augmentation: Compose
    learning_rate: float
    batch_size: int
    epochs: int
    steps: int | None
    time_share: float

    paired: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number(f"The learning rate of {self.name}", self.learning_rate, 0)
        check_number(f"The batch size of {self.name}", self.batch_size, 1, whole=True)
        check_number(f"The number of epochs of {self.name}", self.epochs, 1, whole=True)
        check_number(f"The time share of {self.name}", self.time_share, 0.001)
        if self.steps is not None:
            check_number(f"The number of steps of {self.name}", self.steps, 1, whole=True)

    def length(self, volumes: int) -> int:
        return self.steps or math.ceil(self.epochs * volumes * CROPS_PER_VOLUME / self.batch_size)

    def prepare(self, network: torch.nn.Module) -> None:
        """Fetch what the stage needs, or refuse the network. Called before any stage trains."""

    def begin(self, network: torch.nn.Module, makes_ct: bool) -> torch.nn.Module:
        """The module to train: the network, or something around it.

        Args:
            makes_ct: The network's weights come from a paired stage, and not from pretraining or nowhere.
        """
        return network
