"""The Ignite engine that trains one stage."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from torch.utils.data import DataLoader

from synthct.checks import check_number
from synthct.devices import half_precision
from synthct.errors import SynthctError
from synthct.inferer import NonFiniteOutput
from synthct.training.budget import Pace
from synthct.training.checkpoint import CHECKPOINT, Checkpoint
from synthct.training.crops import Crop, Crops
from synthct.training.optimization import Optimization
from synthct.training.report import Report
from synthct.training.stage import Stage
from synthct.training.validation import Validator


@dataclass(frozen=True)
class EngineOptions:
    """What all stages share.

    Attributes:
        micro_batch_size: The most crops in memory at once. Gradients add up over a batch, to the same result.
        validate_every: Steps between validations. A stage's last step is validated too.
        checkpoint_seconds: The most work that a kill can lose.
        workers: Processes that make crops; by default 4 beside a GPU and none on a CPU.
    """

    device: torch.device
    optimization: Optimization
    micro_batch_size: int
    mixed_precision: bool
    validate_every: int
    checkpoint_seconds: float
    workers: int | None = None

    def __post_init__(self) -> None:
        check_number("micro_batch_size", self.micro_batch_size, 1, whole=True)
        check_number("validate_every", self.validate_every, 1, whole=True)
        check_number("checkpoint_seconds", self.checkpoint_seconds, 0)
        check_number("workers", self.workers or 0, 0, 256, whole=True)


class StageTrainer(SupervisedTrainer):
    """Trains ``module`` from where ``checkpoint`` stands, and keeps the best weights of the ``network`` in it.

    Args:
        on_best: Called whenever validation finds better weights.
    """

    def __init__(
        self,
        stage: Stage,
        module: torch.nn.Module,
        network: torch.nn.Module,
        crops: Crops,
        validator: Validator,
        pace: Pace,
        options: EngineOptions,
        folder: Path,
        checkpoint: Checkpoint,
        report: Report,
        on_best: Callable[[], object],
    ) -> None:
        micro = max(n for n in range(1, options.micro_batch_size + 1) if stage.batch_size % n == 0)
        workers = (4 * (options.device.type == "cuda")) if options.workers is None else options.workers
        remaining = range(checkpoint.step * stage.batch_size, len(crops))
        half = half_precision(options.device) if options.mixed_precision else None
        super().__init__(
            device=options.device,
            max_epochs=1,
            train_data_loader=DataLoader(crops, micro, sampler=remaining, num_workers=workers),
            network=module,
            optimizer=options.optimization.new_optimizer(module, stage.learning_rate),
            loss_function=stage.loss,
            prepare_batch=_prepare_batch,
            amp=half is not None,
            amp_kwargs={"dtype": half},
            decollate=False,
            optim_set_to_none=True,
            accumulation_steps=stage.batch_size // micro,
        )
        self.stage, self.kept_network, self.validator = stage, network, validator
        self.pace, self.options = pace, options
        self.folder, self.checkpoint, self.report, self.on_best = folder, checkpoint, report, on_best
        if checkpoint.step:
            module.load_state_dict(checkpoint.module)
            self.optimizer.load_state_dict(checkpoint.optimizer)
        self.seed, self.losses = crops.seed, list[float]()
        self.saved_at = time.monotonic()
        self.started = self.saved_at - checkpoint.seconds

        self.add_event_handler(Events.ITERATION_STARTED, self._begin_step)
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, self._check_loss)
        self.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._check_gradients)
        self.add_event_handler(Events.ITERATION_COMPLETED(every=self.accumulation_steps), self._end_step)

    def run(self) -> None:  # type: ignore[override]
        validated = self.checkpoint.history and self.checkpoint.history[-1]["step"] == self.checkpoint.step
        if not (validated and self._progress() >= 1):
            super().run()

    def _progress(self) -> float:
        return self.pace.progress(self.checkpoint.step, time.monotonic() - self.started)

    def _begin_step(self) -> None:
        if not self.losses:
            torch.manual_seed(int(np.random.default_rng([*self.seed, self.checkpoint.step, 1]).integers(2**62)))
            self.optimizer.param_groups[0]["lr"] = self.stage.learning_rate * self.options.optimization.rate_factor(
                self._progress()
            )

    def _check_loss(self) -> None:
        self.losses.append(self.state.output["loss"].item())
        if not math.isfinite(self.losses[-1]):
            self._stop("loss")
        # Saved here, between two updates, because only a finite loss shows that the last update did no harm.
        if self.checkpoint.step and time.monotonic() - self.saved_at >= self.options.checkpoint_seconds:
            self._save()

    def _check_gradients(self) -> None:
        # Under mixed precision an overflow is routine, and the scaler skips that update.
        if len(self.losses) == self.accumulation_steps and not self.amp:
            gradients = [parameter.grad for parameter in self.network.parameters() if parameter.grad is not None]
            if not torch.nn.utils.get_total_norm(gradients, foreach=True).isfinite():
                self._stop("gradient")

    def _end_step(self) -> None:
        self.checkpoint.step += 1
        progress = self._progress()
        self.report.step_done(
            self.checkpoint.step, progress, float(np.mean(self.losses)), self.optimizer.param_groups[0]["lr"]
        )
        self.losses.clear()
        if progress >= 1 or self.checkpoint.step % self.options.validate_every == 0:
            self._validate()
        if progress >= 1:
            self.terminate()

    def _validate(self) -> None:
        self.network.eval()
        try:
            scores = self.validator.scores()
        except NonFiniteOutput:
            scores = {"mae": math.nan}
        if not math.isfinite(scores["mae"]):
            self._stop("validation output")
        self.report.validated(self.checkpoint.step, scores, self.validator.picture)
        self.checkpoint.history.append({"step": self.checkpoint.step, **scores})
        improved = scores["mae"] < self.checkpoint.best.get("mae", math.inf)
        if improved:
            self.checkpoint.best = self.checkpoint.history[-1]
            self.checkpoint.best_weights = {
                k: v.detach().cpu().clone() for k, v in self.kept_network.state_dict().items()
            }
        self._save()
        if improved:
            self.on_best()

    def _save(self) -> None:
        self.checkpoint.module, self.checkpoint.optimizer = self.network.state_dict(), self.optimizer.state_dict()
        self.checkpoint.seconds = time.monotonic() - self.started
        self.checkpoint.save(self.folder)
        self.saved_at = time.monotonic()

    def _stop(self, what: str) -> None:
        path = self.folder / CHECKPOINT
        kept = f"The last good checkpoint is {path}." if path.exists() else "Earlier stages' checkpoints are kept."
        raise SynthctError(
            f"{self.stage.name} stopped after {self.checkpoint.step} steps: the {what} is non-finite. {kept} "
            "Start a new run with a lower learning rate; init_dir can name a stage's folder to start from."
        )


def _prepare_batch(batch: Crop, device: torch.device, non_blocking: bool = False) -> tuple[Any, ...]:
    """The network's input, the target stacked with the pixels that count, and pretraining's hidden pixels."""
    batch = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items()}
    target = torch.cat([batch["label"], batch["counted"]], dim=1)
    return batch["image"], target, (batch["hidden"],) if "hidden" in batch else (), {}
