"""A run's data: found, split and cached."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from synthct.checks import check_given, check_number
from synthct.distributed import by_leader
from synthct.errors import Refusal
from synthct.predicting.predictor import Step
from synthct.slicing import Slicing
from synthct.training.patients import find_sources
from synthct.training.run_folder import CACHE, RunFolder
from synthct.training.simulated import Simulations
from synthct.training.split import Split, describe, divide, read_split, split_by_patient
from synthct.training.stacks import Stack, cache_stacks
from synthct.training.traces import kept_marks

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Cohort:
    """What a recipe asks of its data.

    Attributes:
        split_file: The user's own split, in place of one drawn by the seed.
        anatomy: Recorded in the model. By default it is taken from SynthRAD's folder names.
        source: The data's origin and licence, recorded in the model.
    """

    modality: str
    validation_share: float
    split_file: Path | None = None
    anatomy: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        check_number("validation_share", self.validation_share, 0.001, 0.9)

    def split(self, seed: int, needs_pairs: bool) -> Split:
        raise NotImplementedError

    def load(self, split: Split, slicing: Any, run: RunFolder, needs_pairs: bool) -> tuple[list[Any], list[Any]]:
        """The training and validation slices, cached in the run's folder."""
        raise NotImplementedError

    def require_pairs(self, split: Split, remedy: str) -> None:
        for side, cases in (("training", split.train), ("validation", split.validation)):
            if not any(case.is_paired for case in cases):
                raise Refusal(
                    f"The data has no pair for {side}: no such case holds both {self.modality}.* and ct.*. "
                    f"Add registered CTs, or {remedy}."
                )

    def about(self, split: Split, earlier: dict[str, Any] | None) -> dict[str, Any]:
        """The data's part of ``model.json``, added to that of an earlier model. It holds no names and no paths."""
        sources = split.train + split.validation
        fingerprints = {digest for s in sources for key, digest in s.hashes.items() if key != "mask"}
        anatomy = str(self.anatomy or ", ".join(sorted({s.region or "not stated" for s in sources})))
        origin, patients = str(self.source or "not stated"), len({s.patient for s in split.train})
        if earlier is not None:
            anatomy = earlier["anatomy"] if anatomy == "not stated" else anatomy  # or QA would take any body part
            known = set(earlier["data"]["fingerprints"])
            new_patients = {s.patient for s in split.train} - {s.patient for s in sources if s.hashes["image"] in known}
            patients, fingerprints = earlier["data"]["patients"] + len(new_patients), fingerprints | known
            if origin not in earlier["data"]["source"]:
                origin = f"{earlier['data']['source']}; then {origin}"
            else:
                origin = earlier["data"]["source"]
        data = {"source": origin, "patients": patients, "fingerprints": sorted(fingerprints)}
        data["marks"] = sorted(kept_marks(sources) | set(earlier["data"].get("marks", []) if earlier else []))
        data["trained_on_simulations"] = any(s.is_simulated for s in split.train) or bool(
            earlier and earlier["data"].get("trained_on_simulations")
        )
        data["validated_on_simulations"] = any(s.is_simulated for s in split.validation)
        return {"modality": self.modality, "anatomy": anatomy, "data": data}


@dataclass(kw_only=True)
class TrainingData(Cohort):
    """Cases whose scans are in HU, as stacks of axial slices.

    Attributes:
        reading: Reads, checks and outlines one case.
        unlabelled_dir: More scans for pretraining, under any names.
        ct_dir: More CTs to simulate CBCTs from, under any names.
    """

    dataset_dir: Path | None
    reading: Step
    unlabelled_dir: Path | None = None
    ct_dir: Path | None = None
    simulations: Simulations = field(default_factory=Simulations)

    def split(self, seed: int, needs_pairs: bool) -> Split:
        check_given("dataset_dir", self.dataset_dir or self.ct_dir)
        sources = find_sources(self.dataset_dir, self.modality, self.unlabelled_dir, self.ct_dir)
        if self.simulations.count and any(source.is_ct for source in sources):
            sources = [replace(source, needs_cbct=source.is_ct) for source in sources]
        split = (
            read_split(self.split_file, sources)
            if self.split_file
            else split_by_patient(sources, self.validation_share, seed)
        )
        if needs_pairs:
            self.require_pairs(split, "run pretraining alone")
        return split

    def load(
        self, split: Split, slicing: Slicing, run: RunFolder, needs_pairs: bool
    ) -> tuple[list[Stack], list[Stack]]:
        sources = list({source.name: source for source in split.train + split.validation}.values())
        given = [source for source in sources if not source.needs_cbct]
        stacks = cache_stacks(run.path / CACHE, given, split.validation, self.reading, slicing)
        stacks |= self.simulations.stacks([source for source in sources if source.needs_cbct], slicing, run)
        train, validation = divide(split, stacks)
        validation = self.simulations.for_validation(validation, run)
        by_leader(lambda: run.keep_split(describe(split, train, validation)))
        counts = [
            f"{counted(sum(len(s.slices) for s in side), 'slice')} of {counted(len(side), 'case')}"
            for side in (train, validation)
        ]
        shared = {s.patient for s in split.train} & {s.patient for s in split.validation}
        logger.info(
            f"Training on {counts[0]} ({sum(s.is_paired for s in train)} paired), validating on {counts[1]}."
            + " There is one patient to validate on, so validation is on a held-out slab and is patient-specific."
            * bool(shared)
            + " Validation is on simulated CBCTs, and flatters the model."
            * any(s.is_simulated for s in split.validation)
        )
        return self.simulations.weighted(train, sources), validation


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
