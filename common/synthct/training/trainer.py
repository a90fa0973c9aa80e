"""A stage with one loss against a target, on axial crops, and the Ignite engine that trains it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from monai.transforms import Compose
from torch.utils.data import DataLoader, Dataset

from synthct import distributed
from synthct.checks import check_number
from synthct.devices import half_precision
from synthct.training.batch import Batch
from synthct.training.crops import Crops
from synthct.training.monitor import Monitor
from synthct.training.optimization import Optimization, gradient_norm
from synthct.training.stacks import Stack
from synthct.training.stage import Scores, Stage, Task
from synthct.training.validation import Validator, crop_validator, pair_validator

CROPS_PER_VOLUME = 16  # in an epoch


@dataclass(frozen=True)
class EngineOptions:
    """What all stages share.

    Attributes:
        validate_every: Steps between validations. A stage's last step is validated too.
        checkpoint_seconds: The most work that a kill can lose.
        micro_batch_size: The most crops in a supervised stage's memory at once. The gradient stays the same.
        workers: Processes that make crops; by default up to 8 beside a GPU, and none on a CPU.
    """

    device: torch.device
    optimization: Optimization
    mixed_precision: bool
    validate_every: int
    checkpoint_seconds: float
    micro_batch_size: int = 1
    workers: int | None = None

    def __post_init__(self) -> None:
        check_number("micro_batch_size", self.micro_batch_size, 1, whole=True)
        check_number("validate_every", self.validate_every, 1, whole=True)
        check_number("checkpoint_seconds", self.checkpoint_seconds, 0)
        check_number("workers", self.workers or 0, 0, 256, whole=True)

    def half(self, network: torch.nn.Module) -> torch.dtype | None:
        return half_precision(self.device, network) if self.mixed_precision else None

    def loader(
        self,
        crops: Dataset[Any],
        steps: range,
        batch_size: int,
        at_once: int,
        collate: Callable[..., Any] | None = None,
    ) -> DataLoader[Any]:
        """This process's part of each of the ``steps``' batches, ``at_once`` crops at a time."""
        on_gpu, cores = self.device.type == "cuda", distributed.share_of_cores(joblib.cpu_count())
        workers = min(8, cores - 1) * on_gpu if self.workers is None else self.workers
        places = range(batch_size)[distributed.own_part(batch_size)]
        indices = [step * batch_size + place for step in steps for place in places]
        return DataLoader(crops, at_once, sampler=indices, num_workers=workers, collate_fn=collate, pin_memory=on_gpu)


@dataclass
class SupervisedStage(Stage):
    """The target is the CT, or for a stage that is not ``paired``, the crop's own hidden pixels.

    Attributes:
        loss: Takes the output, and the target stacked with the pixels that count. Gives one value for each crop.
        augmentation: Applied to each crop.
    """

    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    augmentation: Compose

    def crops_per_epoch(self, train: Sequence[Stack]) -> int:
        return CROPS_PER_VOLUME * sum(stack.is_paired + (not self.paired) for stack in train)

    def crops(self, task: Task, stacks: Sequence[Stack], count: int) -> Crops:
        stacks = [stack for stack in stacks if stack.is_paired or not self.paired]
        return Crops(stacks, self.paired, task.slicing.crop_pixels, self.augmentation, task.seed, count)

    def validator(self, task: Task) -> Validator:
        if self.paired:
            return pair_validator(task.network, task.validation, task.slicing, task.inferer, task.profile)
        fixed = self.crops(task, task.validation, sum(len(stack.slices) for stack in task.validation))
        return crop_validator(task.module, fixed, task.slicing, task.options.device, task.profile)

    def train(self, task: Task, monitor: Monitor) -> None:
        StageTrainer(self, task, monitor).run()

    def outcome(self, best: Scores) -> str:
        where, nothing = ("", "uncorrected") if self.paired else (" in the hidden patches", "left blank")
        return (
            f"best validation MAE{where} {best['mae']:.1f} HU at step {best['step']}; "
            f"{best['input_mae']:.1f} {nothing}."
        )


class MixedPrecisionInferer(Inferer):
    """MONAI's trainer mixes precisions on a GPU alone, and in the loss too. This leaves the loss in float32."""

    def __init__(self, half: torch.dtype | None) -> None:
        self.half = half

    def __call__(self, inputs: torch.Tensor, network: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(inputs.device.type, self.half, enabled=self.half is not None):
            return network(inputs, *args, **kwargs)


class StageTrainer(SupervisedTrainer):
    def __init__(self, stage: SupervisedStage, task: Task, monitor: Monitor) -> None:
        options, crops = task.options, stage.crops(task, task.train, task.steps * stage.batch_size)
        own = range(stage.batch_size)[distributed.own_part(stage.batch_size)]
        micro = max(n for n in range(1, options.micro_batch_size + 1) if len(own) % n == 0)
        half = options.half(task.network)
        super().__init__(
            device=options.device,
            max_epochs=1,
            train_data_loader=options.loader(
                crops,
                range(monitor.checkpoint.step, task.steps),
                stage.batch_size,
                micro,
                functools.partial(Batch.of, task.slicing, options.device),
            ),
            network=task.module,
            optimizer=options.optimization.new_optimizer(task.module, stage.learning_rate),
            loss_function=stage.loss,
            prepare_batch=_prepare_batch,
            inferer=MixedPrecisionInferer(half),
            amp=half == torch.float16,  # for its scaling of the loss
            amp_kwargs={"enabled": False},
            decollate=False,
            optim_set_to_none=True,
            accumulation_steps=len(own) // micro,
        )
        self.stage, self.monitor, self.losses, self.first_crops = stage, monitor, list[float](), own[::micro]
        monitor.attach(self, self.optimizer)

        self.add_event_handler(Events.ITERATION_STARTED, self._begin_step)
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, self._check_loss)
        self.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._finish_gradients)
        self.add_event_handler(Events.ITERATION_COMPLETED(every=self.accumulation_steps), self._end_step)

    def _begin_step(self) -> None:
        if not self.losses:
            self.optimizer.param_groups[0]["lr"] = self.stage.learning_rate * self.monitor.begin_step()
        self.monitor.seed(self.first_crops[len(self.losses)])

    def _check_loss(self) -> None:
        self.losses.append(distributed.averaged(self.state.output["loss"]).item())
        self.monitor.check_loss(self.losses[-1])

    def _finish_gradients(self) -> None:
        if len(self.losses) < self.accumulation_steps:
            return
        distributed.average_gradients(self.network)
        # In float16 an overflow is routine, and the scaler skips that update.
        if not self.amp and not gradient_norm(self.network).isfinite():
            self.monitor.stop("gradient")

    def _end_step(self) -> None:
        loss = float(np.mean(self.losses))
        self.losses.clear()
        if self.monitor.end_step({"loss": loss}, self.optimizer.param_groups[0]["lr"]):
            self.terminate()


def _prepare_batch(crops: Batch, device: torch.device, non_blocking: bool = False) -> tuple[Any, ...]:
    """The network's input, the target stacked with the pixels that count, and pretraining's hidden pixels."""
    batch = crops.on(device)
    target = torch.cat([batch["label"], batch["counted"]], dim=1)
    return batch["image"], target, (batch["hidden"],) if "hidden" in batch else (), {}
