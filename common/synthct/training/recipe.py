"""Stages in a row, each from the best weights of the one before."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from monai.inferers import Inferer

from synthct import distributed
from synthct.checks import check_choice, check_given, check_number
from synthct.distributed import by_leader, is_leader
from synthct.errors import FailedCheck, Refusal
from synthct.files import write_json
from synthct.memory import reusing_memory
from synthct.model import Model, NetworkBuilder, load_model, save_model
from synthct.model_files import SYNTHESIS, refuse_foreign
from synthct.scoring.profiles import DEFAULT_PROFILE, get_profile
from synthct.settings import PATH_ID
from synthct.slicing import AnySlicing
from synthct.training.budget import Budget, Pace, seconds_per_pixel, warn_if_slow
from synthct.training.checkpoint import Checkpoint
from synthct.training.data import Cohort
from synthct.training.monitor import Monitor
from synthct.training.report import Report
from synthct.training.run_folder import RESULT, RunFolder
from synthct.training.split import Split
from synthct.training.stage import Stage, Task
from synthct.training.traces import intensity_ranges
from synthct.training.trainer import EngineOptions
from synthct.training.validation import thinned

FREE_BETWEEN_STAGES = ("drop_path", "crop_pixels", "planes", "window", "frozen", "fine_share")

logger = logging.getLogger(__name__)


@runtime_checkable
class Heir(Protocol):
    """A network that can start from a part of another, which may differ from it in ``own_arguments``."""

    def own_arguments(self) -> list[str]: ...

    def inherit(self, earlier: Any, is_alike: bool) -> None: ...


@dataclass
class Recipe:
    """The training job.

    Attributes:
        network: With its initial weights.
        network_description: What ``build_network`` makes that network from. It goes into ``model.json``.
        stages: The names of the ``known_stages`` to run, in order.
        skipped_stages: Left out of those, unless nothing would remain.
        settings: The config, which the run records and a resumed run must repeat.
        init_dir: A model for the first stage to start from.
        minutes: A limit on the whole recipe's time, over all of its resumptions.
        max_steps: A limit on each stage's steps.
        keep_failed: Finish even with a model that failed validation, so that it can be scored.
    """

    data: Cohort
    output_dir: Path
    network: torch.nn.Module
    network_description: dict[str, Any]
    build_network: NetworkBuilder
    slicing: AnySlicing
    inferer: Inferer
    known_stages: Sequence[Stage]
    stages: Sequence[str]
    options: EngineOptions
    settings: dict[str, Any]
    seed: int
    validation_slices: int
    profile: str = DEFAULT_PROFILE
    init_dir: Path | None = None
    minutes: float | None = None
    max_steps: int | None = None
    resume: bool = False
    keep_failed: bool = False
    skipped_stages: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_given("output_dir", self.output_dir)
        check_number("seed", self.seed, 0, 2**32 - 1, whole=True)
        check_number("validation_slices", self.validation_slices, 1, whole=True)
        get_profile(self.profile)
        if self.minutes is not None:
            check_number("minutes", self.minutes, 0.01)
        if self.max_steps is not None:
            check_number("max_steps", self.max_steps, 1, whole=True)
        self.by_name: Mapping[str, Stage] = {stage.name: stage for stage in self.known_stages}
        for name in self.stages or [""]:
            check_choice("A stage", name, self.by_name)
        if list(self.stages) != [name for name in self.by_name if name in self.stages]:
            raise Refusal(f"stages is {self.stages}. Name each at most once, in the order {', '.join(self.by_name)}.")
        self.stages = [name for name in self.stages if name not in self.skipped_stages] or self.stages
        self.run, self.processes = RunFolder(self.output_dir), distributed.size()
        for stage in map(self.by_name.__getitem__, self.stages):
            if stage.batch_size % self.processes:
                raise Refusal(
                    f"The batch size of {stage.name} is {stage.batch_size}, which {self.processes} processes cannot "
                    f"share equally. It is the total over all of them: set it to a multiple of {self.processes}."
                )

    def __call__(self) -> None:
        budget = Budget(self.minutes)
        split = self.data.split(self.seed, needs_pairs=any(self.by_name[name].paired for name in self.stages))
        with ExitStack() as held:
            claim = self.run.claimed(self.stages, self.settings, self.resume)
            self.run.record = by_leader(lambda: held.enter_context(claim))
            results = by_leader(lambda: {name: self.run.result(name) for name in self.stages})
            budget.spent_before += sum(result["seconds"] for result in results.values() if result)
            if pending := [self.by_name[name] for name, result in results.items() if result is None]:
                self._train_all(pending, split, budget)
            by_leader(self._finish)

    def _finish(self) -> None:
        final = self._load(self.output_dir / self.stages[-1])
        self.run.drop_cache()
        if final.faults and not self.keep_failed:
            raise FailedCheck(
                f"Training failed, and gave no model: {'; '.join(final.faults)}.\nTrain for longer, on one part of the "
                "body. To score this model anyway, add --resume --set keep_failed=true."
            )
        kept = {"kept_despite_faults": True} if final.faults else {}
        save_model(self.output_dir, final.network.state_dict(), final.slicing, final.description | kept)
        print(self.output_dir)

    def _train_all(self, pending: list[Stage], split: Split, budget: Budget) -> None:
        self._predecessor(pending[0])  # refused now, if at all
        fetching = time.perf_counter()
        self.network.to(self.options.device).eval()
        for stage in pending:
            stage.prepare(self.network)
        budget.spent_before += fetching - time.perf_counter()  # a download is not training time

        train, validation = self.data.load(split, self.slicing, self.run, any(stage.paired for stage in pending))
        validation, reserve = by_leader(lambda: self._fit_validation(validation, pending, budget))
        for index, stage in enumerate(pending):
            checkpoint = Checkpoint.load(self.output_dir / stage.name)
            share = stage.time_share / sum(later.time_share for later in pending[index:])
            seconds = (budget.seconds_left() - reserve * len(pending[index:])) * share
            budget.spent_before += checkpoint.seconds
            self._train(stage, split, train, validation, checkpoint, seconds)

    def _load(self, folder: Path) -> Model:
        return load_model(folder, self.build_network, self.data.modality, purpose=None)

    def _predecessor(self, stage: Stage) -> Model | None:
        """The model that a stage starts from, which must have the network and slicing that are configured."""
        position = list(self.stages).index(stage.name)
        before = self.stages[position - 1] if position else self.run.record["follows"]
        if before and not position and list(self.by_name).index(before) > list(self.by_name).index(stage.name):
            raise Refusal(f"{self.output_dir} holds a run that is past {stage.name}. Choose a new folder.")
        folder = self.output_dir / before if before else self.init_dir
        if folder is None and self.network_description.get("frozen"):
            raise Refusal("The network has a frozen part, which must come from an earlier model. Set init_dir.")
        if folder is None:
            return None
        model = self._load(folder)
        refuse_foreign(folder, model.description, "trained further")
        theirs = model.description["network"] | asdict(model.slicing)
        ours = self.network_description | asdict(self.slicing)
        free = [*FREE_BETWEEN_STAGES, *(self.network.own_arguments() if isinstance(self.network, Heir) else [])]
        for key in ours:
            if key not in free and theirs.get(key) != ours[key]:
                raise Refusal(
                    f"The model in {folder} has {key} = {theirs.get(key)}, but this config has {ours[key]}. "
                    "Use the preset and overlays that it was trained with."
                )
        return model

    def _fit_validation(self, stacks: list[Any], pending: list[Stage], budget: Budget) -> tuple[list[Any], float]:
        """The slices to validate on, fewer under a time limit, and the seconds that one validation takes."""
        stacks = [stack for stack in stacks if stack.is_paired] or stacks
        count, per_slice = self.validation_slices, 0.0
        if self.minutes is not None:
            area = self.slicing.crop_area
            per_pixel = seconds_per_pixel(self.network, math.isqrt(area), self.options.device)
            per_slice = per_pixel * max(stack.slice_area for stack in stacks)
            crops = [stage.batch_size * stage.passes / self.processes for stage in pending]
            budget.require([per_pixel * area * count for count in crops], per_slice)
            count = min(count, budget.validation_slices(per_slice))
        stacks = thinned(stacks, self.run.record.setdefault("validation_slices", count))
        self.run.save_record()
        return stacks, per_slice * sum(len(stack.slices) for stack in stacks)

    def _train(
        self,
        stage: Stage,
        split: Split,
        train: list[Any],
        validation: list[Any],
        checkpoint: Checkpoint,
        seconds: float,
    ) -> None:
        folder, earlier = self.output_dir / stage.name, self._predecessor(stage)
        origin = f"weights {earlier.description['weights_sha256'][:12]}" if earlier else "random weights"
        logger.info(
            f"{stage.name} resumes at step {checkpoint.step}."
            if checkpoint.step
            else f"{stage.name} starts from {origin}, on {self.options.device}"
            + (f" in {self.processes} processes." if self.processes > 1 else ".")
        )
        task = self._task(stage, earlier, train, validation)
        about = self.data.about(split, earlier.description if earlier else None)
        known = earlier.description["data"].get("intensities", []) if earlier else []
        if quartiles := [*zip(*known, strict=True), *stage.intensities(train)]:
            about["data"]["intensities"] = intensity_ranges(quartiles)
        about |= {"purpose": stage.purpose, "network": self.network_description}

        def summary() -> dict[str, Any]:
            return {
                "stage": stage.name,
                "started_from": earlier and earlier.description["weights_sha256"],
                "steps": checkpoint.step,
                "seconds": round(checkpoint.seconds, 1),
                "seed": self.seed,
                "best": checkpoint.best,
            }

        def save_best() -> None:
            history = [*(earlier.description["training"] if earlier else []), summary()]
            verdict = {"training": history, "faults": stage.faults(checkpoint.best)}
            save_model(folder, checkpoint.best_weights, self.slicing, about | verdict)

        task.module.eval()
        validator, began = stage.validator(task), time.perf_counter()
        start_mae = self._start_mae(stage, earlier, validator)
        pace = Pace(task.steps, seconds - (time.perf_counter() - began))

        by_leader(lambda: folder.mkdir(exist_ok=True))
        title = f"{stage.name} ({list(self.stages).index(stage.name) + 1}/{len(self.stages)})"
        progress = pace.progress(checkpoint.step, checkpoint.seconds)
        curves = self.output_dir / "tensorboard" / stage.name
        with closing(Report(curves, title, checkpoint.step, progress)) if is_leader() else nullcontext() as report:
            monitor = Monitor(stage, task, validator, pace, folder, checkpoint, report, save_best)
            if not monitor.is_done:
                with reusing_memory():
                    stage.train(task, monitor)
        by_leader(save_best)
        # A stage's folder is passed on as a model, and paths may name patients.
        settings = {name: value for name, value in self.settings.items() if not PATH_ID.fullmatch(name)}
        details = {"start_mae": start_mae, "history": checkpoint.history, "settings": settings}
        by_leader(lambda: write_json(folder / RESULT, summary() | details | monitor.speed))
        logger.info(f"{stage.name}: {stage.outcome(checkpoint.best)}")
        if start_mae is not None:
            verdict = "better" if round(start_mae, 1) < round(checkpoint.best["mae"], 1) else "no better"
            logger.info(f"The weights that it started from score {start_mae:.1f} HU, which is {verdict}.")

    def _task(self, stage: Stage, earlier: Model | None, train: list[Any], validation: list[Any]) -> Task:
        if earlier is not None and isinstance(self.network, Heir):
            theirs, ours = earlier.description["network"], self.network_description
            self.network.inherit(earlier.network, all(theirs[key] == ours[key] for key in self.network.own_arguments()))
        elif earlier is not None:
            self.network.load_state_dict(earlier.network.state_dict())
        torch.manual_seed(self.seed)
        makes_ct = earlier is not None and earlier.description["purpose"] == SYNTHESIS
        module = stage.begin(self.network, makes_ct).to(self.options.device)
        steps = stage.steps or math.ceil(stage.epochs * stage.crops_per_epoch(train) / stage.batch_size)
        steps = min(steps, self.max_steps or steps)
        if self.minutes is None and self.options.device.type == "cpu" and is_leader():
            crops = steps * stage.batch_size * stage.passes // self.processes
            warn_if_slow(self.network, self.slicing.crop_area * crops)
        seed = (self.seed, list(self.by_name).index(stage.name))
        return Task(
            self.network, module, train, validation, self.slicing, self.inferer, self.profile, self.options, seed, steps
        )

    def _start_mae(self, stage: Stage, earlier: Model | None, validator: Any) -> float | None:
        """The score that a paired stage has to beat."""
        if earlier is None or earlier.description["purpose"] != SYNTHESIS or not stage.paired:
            return None
        if stage.name != self.stages[0] and "mae" in (best := earlier.description["training"][-1]["best"]):
            return float(best["mae"])  # on these very slices
        return float(validator.scores()["mae"])
