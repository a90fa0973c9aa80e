"""What happens around the steps of any stage's engine: pacing, validation, checkpoints and stopping."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.handlers import Timer

from synthct.distributed import by_leader, follow_leader, is_leader
from synthct.errors import SynthctError
from synthct.inferer import NonFiniteOutput
from synthct.training.budget import Pace
from synthct.training.checkpoint import CHECKPOINT, Checkpoint
from synthct.training.report import Report
from synthct.training.stage import Scores, Stage, Task

logger = logging.getLogger(__name__)


@dataclass
class Monitor:
    """An engine calls ``attach`` once, and then ``begin_step``, ``check_loss`` and ``end_step`` for each step.

    Among several processes, the losses must be the mean over all. The leader keeps the time, and alone writes.

    Attributes:
        report: The leader's.
        on_best: Called whenever validation finds better weights.
    """

    stage: Stage
    task: Task
    validator: Any
    pace: Pace
    folder: Path
    checkpoint: Checkpoint
    report: Report | None
    on_best: Callable[[], object]

    def __post_init__(self) -> None:
        self.saved_at = time.perf_counter()
        self.started = self.saved_at - self.checkpoint.seconds
        self.first_step, self.waited, self.stepped = self.checkpoint.step, 0.0, 0.0

    def attach(self, engine: Engine, optimizer: Any) -> None:
        """Restore the task's module and the ``optimizer``, or anything with its two state methods, and save both."""
        self.step_timer, self.batch_timer = Timer().attach(engine), Timer().attach(engine, Events.GET_BATCH_STARTED)
        engine.add_event_handler(Events.GET_BATCH_COMPLETED, self._count_waiting)
        self.optimizer = optimizer
        if self.checkpoint.step:
            self.task.module.load_state_dict(self.checkpoint.module)
            optimizer.load_state_dict(self.checkpoint.optimizer)

    @property
    def is_done(self) -> bool:
        history = self.checkpoint.history
        return bool(history) and history[-1]["step"] == self.checkpoint.step and self._progress() >= 1

    @property
    def speed(self) -> dict[str, float]:
        """A step's mean time in this process, without validations, and the share of it that went on getting crops."""
        if not (steps := self.checkpoint.step - self.first_step):
            return {}
        return {"step_seconds": round(self.stepped / steps, 4), "data_wait_share": round(self.waited / self.stepped, 4)}

    def begin_step(self) -> float:
        """Returns the share of the full learning rate."""
        self.seed()
        return self.task.options.optimization.rate_factor(self._progress())

    def seed(self, crop: int = 0) -> None:
        """Seed the step from that crop of its batch on, so that a resumed run repeats it."""
        torch.manual_seed(int(np.random.default_rng([*self.task.seed, self.checkpoint.step, 1 + crop]).integers(2**62)))

    def check_loss(self, loss: float, before_updates: bool = True) -> None:
        if not math.isfinite(loss):
            self.stop("loss")
        # Saved here, between two steps' updates, because only a finite loss shows that the last one did no harm.
        is_due = time.perf_counter() - self.saved_at >= self.task.options.checkpoint_seconds
        if before_updates and self.checkpoint.step and is_due:
            self._save()

    def end_step(self, losses: Mapping[str, float], learning_rate: float) -> bool:
        """Whether that step was the last. ``losses`` has the whole ``loss``, and any of its terms."""
        self.checkpoint.step += 1
        self.stepped += self.step_timer.value()
        progress = self._progress()
        if self.report:
            left = self.pace.seconds_left(self.checkpoint.step, time.perf_counter() - self.started)
            self.report.step_done(self.checkpoint.step, progress, left, losses, learning_rate)
        if progress >= 1 or self.checkpoint.step % self.task.options.validate_every == 0:
            self._validate()
        self.step_timer.reset()
        return progress >= 1

    def stop(self, what: str) -> NoReturn:
        path = self.folder / CHECKPOINT
        kept = f"The last good checkpoint is {path}." if path.exists() else "Earlier stages' checkpoints are kept."
        raise SynthctError(
            f"{self.stage.name} stopped after {self.checkpoint.step} steps: the {what} is non-finite. {kept} "
            "Start a new run with a lower learning rate; init_dir can name a stage's folder to start from."
        )

    def _count_waiting(self) -> None:
        self.waited += self.batch_timer.value()

    def _progress(self) -> float:
        return by_leader(lambda: self.pace.progress(self.checkpoint.step, time.perf_counter() - self.started))

    def _rank(self, scores: Scores) -> tuple[int, float]:
        return len(self.stage.faults(scores)), self.stage.error(scores)

    def _validate(self) -> None:
        checkpoint = self.checkpoint
        if follow_leader(self.task.module.eval()):
            logger.warning("A process's weights had drifted from the first's, and were reset. Use alike machines.")
        try:
            scores = self.validator.scores()
        except NonFiniteOutput:
            self.stop("validation output")
        if not math.isfinite(self.stage.error(scores)):
            self.stop("validation output")
        if self.report:
            self.report.validated(checkpoint.step, scores, self.validator.picture, self.stage.note(scores))
        checkpoint.history.append({"step": checkpoint.step, **scores})
        fewest_faults, least_error = min(map(self._rank, checkpoint.history))
        improved = self._rank(scores) <= (fewest_faults, least_error + self.stage.tie)
        if improved:
            checkpoint.best = checkpoint.history[-1]
            checkpoint.best_weights = {k: v.detach().cpu().clone() for k, v in self.task.network.state_dict().items()}
        self._save()
        if improved and is_leader():
            self.on_best()

    def _save(self) -> None:
        if not is_leader():
            return
        self.checkpoint.module, self.checkpoint.optimizer = self.task.module.state_dict(), self.optimizer.state_dict()
        self.checkpoint.seconds = time.perf_counter() - self.started
        self.checkpoint.save(self.folder)
        self.saved_at = time.perf_counter()
