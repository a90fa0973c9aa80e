"""The kinds of stage: self-reconstruction, the unpaired game, hardening a head model, and finetuning on pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from scripts.mr2ct import plausibility
from scripts.mr2ct.adversarial import Judges, Weights
from scripts.mr2ct.cyclegan import CycleGan
from scripts.mr2ct.cycling import Cycling
from scripts.mr2ct.data import only_cts, only_mrs, only_pairs
from scripts.mr2ct.disentangled import Disentangled
from scripts.mr2ct.disentangling import Disentangling
from scripts.mr2ct.engine import GameTrainer
from scripts.mr2ct.game import Game, PairedL1, Reconstruction, RescannedL1
from scripts.mr2ct.heads import head_pairs
from scripts.mr2ct.physics import Physics
from scripts.mr2ct.sampling import Samples, Sampling
from scripts.mr2ct.sequences import Rescanning
from scripts.mr2ct.translator import Translator
from scripts.mr2ct.validation import PairValidator, PlausibilityValidator, ReconstructionValidator, Validator
from scripts.mr2ct.volumes import Volume
from synthct.checks import check_number
from synthct.errors import Refusal
from synthct.model_files import PRETRAINING
from synthct.slicing import CubicSlicing
from synthct.training.monitor import Monitor
from synthct.training.stage import Scores, Stage, Task
from synthct.training.traces import QUANTILES


@dataclass
class GameStage(Stage):
    """An epoch has as many crops as there are MR slices to train on.

    Attributes:
        averaging: The model is the average of about so many recent steps' weights.
    """

    sampling: Sampling
    averaging: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("averaging_steps", self.averaging, 1, whole=True)

    def game(self, network: Translator) -> Game:
        raise NotImplementedError

    def begin(self, network: nn.Module, makes_ct: bool) -> nn.Module:
        assert isinstance(network, Translator)
        return self.game(network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def crops_per_epoch(self, train: Sequence[Volume]) -> int:
        return sum(len(volume.slices) for volume in (only_pairs if self.paired else only_mrs)(train))

    def train(self, task: Task, monitor: Monitor) -> None:
        mrs, cts = (only_pairs(task.train), []) if self.paired else (only_mrs(task.train), only_cts(task.train))
        samples = Samples(mrs, cts, task.slicing, self.sampling, task.seed, task.steps * self.batch_size)
        GameTrainer(samples, monitor).run()


@dataclass
class Pretraining(GameStage):
    paired: ClassVar[bool] = False
    purpose: ClassVar[str] = PRETRAINING
    passes: ClassVar[int] = 2

    def prepare(self, network: nn.Module) -> None:
        if not isinstance(network, Disentangled):
            raise Refusal("CycleGAN has no way from a slice back to itself. Leave pretrain out of the stages.")

    def game(self, network: Translator) -> Game:
        return Reconstruction(network, self.averaging)

    def validator(self, task: Task) -> Validator:
        return ReconstructionValidator(task)

    def error(self, scores: Scores) -> float:
        return scores["mr_error"]

    def note(self, scores: Scores) -> str:
        return f"validation error {scores['mr_error']:.1%}"

    def outcome(self, best: Scores) -> str:
        return (
            f"best error in redrawing the validation MRs {best['mr_error']:.1%} of their range at step {best['step']}; "
            f"{best['flat_error']:.1%} for a flat grey."
        )


@dataclass
class JudgedWithoutPairs(GameStage):
    slicing: CubicSlicing

    paired: ClassVar[bool] = False

    def validator(self, task: Task) -> Validator:
        return PlausibilityValidator(task)

    def error(self, scores: Scores) -> float:
        return plausibility.implausibility(scores)

    def faults(self, scores: Scores) -> list[str]:
        return plausibility.faults(scores)

    def note(self, scores: Scores) -> str:
        return "validation fails" if self.faults(scores) else f"validation passes at {self.error(scores):.3f}"

    def outcome(self, best: Scores) -> str:
        shares = ", ".join(
            f"{tissue.replace('_', ' ')} {best[tissue]:.1%} (CTs {best[f'ct_{tissue}']:.1%})"
            for tissue in plausibility.TISSUES
        )
        return (
            f"the best checkpoint, at step {best['step']}, {'fails' if self.faults(best) else 'passes'}: outline Dice "
            f"{best['outline_dice']:.3f}, edge correlation {best['structure']:.2f}; {shares}."
        )


@dataclass
class UnpairedTraining(JudgedWithoutPairs):
    weights: Weights
    physics: Physics
    judges: Judges

    passes: ClassVar[int] = 5
    tie: ClassVar[float] = 0.02  # the measures are too coarse to see what further training improves

    def prepare(self, network: nn.Module) -> None:
        if min(self.slicing.crop_pixels) < (least := self.judges.smallest_crop(network)):
            raise Refusal(
                f"crop_pixels is {list(self.slicing.crop_pixels)}, but the discriminators need {least} a side. "
                "Give larger crops, or fewer discriminator layers."
            )

    def game(self, network: Translator) -> Game:
        shared = (self.averaging, self.weights, self.physics, self.judges)
        if isinstance(network, CycleGan):
            return Cycling(network, *shared, self.slicing.crop_pixels)
        assert isinstance(network, Disentangled)
        return Disentangling(network, *shared)


@dataclass
class Hardening(JudgedWithoutPairs):
    tie: ClassVar[float] = math.inf  # validation has the cohort's own sequence alone, and can only find faults

    def begin(self, network: nn.Module, makes_ct: bool) -> nn.Module:
        if not makes_ct:
            raise Refusal("harden needs a model that makes CTs. Put unpaired before it, or give init_dir.")
        return super().begin(network, makes_ct)

    def intensities(self, train: Sequence[Volume]) -> list[list[float]]:
        return [[0.0] * len(QUANTILES), [1.0] * len(QUANTILES)]

    def game(self, network: Translator) -> Game:
        return RescannedL1(network, self.averaging, Rescanning(self.slicing.spacing_mm))

    def train(self, task: Task, monitor: Monitor) -> None:
        def translate(mr: np.ndarray) -> np.ndarray:  # with the first weights: a checkpoint is loaded later
            return np.asarray(task.inferer(torch.from_numpy(mr)[None, None], task.network)[0, 0].cpu())

        pairs = head_pairs(task.train, translate, self.slicing.spacing_mm)
        samples = Samples(
            pairs, [], task.slicing, replace(self.sampling, shading=0), task.seed, task.steps * self.batch_size
        )
        GameTrainer(samples, monitor).run()


@dataclass
class Finetuning(GameStage):
    def game(self, network: Translator) -> Game:
        return PairedL1(network, self.averaging)

    def validator(self, task: Task) -> Validator:
        validator = PairValidator(task)
        if isinstance(task.network, Disentangled) and not task.network.code_count:
            validator.store_codes()
        return validator

    def faults(self, scores: Scores) -> list[str]:
        if scores["mae"] < scores["water_mae"]:
            return []
        return [f"its MAE of {scores['mae']:.0f} HU is no better than all water's {scores['water_mae']:.0f}"]

    def outcome(self, best: Scores) -> str:
        return f"best validation MAE {best['mae']:.1f} HU at step {best['step']}; {best['water_mae']:.1f} for water."
