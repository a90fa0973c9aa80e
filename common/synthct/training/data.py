"""A run's data: found, split and cached."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthct.checks import check_given, check_number
from synthct.errors import Refusal
from synthct.model import Slicing
from synthct.prediction import Step
from synthct.training.cache import Stack, build_cache
from synthct.training.patients import find_sources
from synthct.training.run_folder import CACHE, RunFolder
from synthct.training.split import Split, describe, divide, read_split, split_by_patient

logger = logging.getLogger(__name__)


@dataclass
class TrainingData:
    """Where the cases are and how they are read.

    Attributes:
        reading: Reads, checks and outlines one case.
        unlabelled_dir: More scans for pretraining, under any names.
        split_file: The user's own split, in place of one drawn by ``seed``.
        anatomy: Recorded in the model. By default it is taken from SynthRAD's folder names.
        source: The data's origin and licence, recorded in the model.
    """

    dataset_dir: Path
    modality: str
    reading: Step
    validation_share: float
    unlabelled_dir: Path | None = None
    split_file: Path | None = None
    anatomy: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        check_given("dataset_dir", self.dataset_dir)
        check_number("validation_share", self.validation_share, 0.001, 0.9)

    def split(self, seed: int, needs_pairs: bool) -> Split:
        sources = find_sources(self.dataset_dir, self.modality, self.unlabelled_dir)
        split = (
            read_split(self.split_file, sources)
            if self.split_file
            else split_by_patient(sources, self.validation_share, seed)
        )
        for side, cases in (("training", split.train), ("validation", split.validation)):
            if needs_pairs and not any(case.is_paired for case in cases):
                raise Refusal(
                    f"{self.dataset_dir} has no pair for {side}: no such case holds both {self.modality}.* and ct.*. "
                    "Add registered CTs, or run pretraining alone."
                )
        return split

    def load(self, split: Split, slicing: Slicing, run: RunFolder) -> tuple[list[Stack], list[Stack]]:
        """The training and validation slices, cached in the run's folder."""
        sources = list({source.name: source for source in split.train + split.validation}.values())
        train, validation = divide(
            split, build_cache(run.path / CACHE, sources, split.validation, self.reading, slicing)
        )
        run.keep_split(describe(split, train, validation))
        counts = [
            f"{_counted(sum(len(s.slices) for s in side), 'slice')} of {_counted(len(side), 'case')}"
            for side in (train, validation)
        ]
        shared = {s.patient for s in split.train} & {s.patient for s in split.validation}
        logger.info(
            f"Training on {counts[0]} ({sum(s.is_paired for s in train)} paired), validating on {counts[1]}."
            + " There is one patient, so validation is on a held-out slab and is patient-specific." * bool(shared)
        )
        return train, validation

    def about(self, split: Split, earlier: dict[str, Any] | None) -> dict[str, Any]:
        """The data's part of ``model.json``, added to that of an earlier model. It holds no names and no paths."""
        sources = split.train + split.validation
        fingerprints = {digest for s in sources for key, digest in s.hashes.items() if key != "mask"}
        anatomy = str(self.anatomy or ", ".join(sorted({s.region or "not stated" for s in sources})))
        origin, patients = str(self.source or "not stated"), len({s.patient for s in split.train})
        if earlier is not None:
            known = set(earlier["data"]["fingerprints"])
            new_patients = {s.patient for s in split.train} - {s.patient for s in sources if s.hashes["image"] in known}
            patients, fingerprints = earlier["data"]["patients"] + len(new_patients), fingerprints | known
            if origin not in earlier["data"]["source"]:
                origin = f"{earlier['data']['source']}; then {origin}"
            else:
                origin = earlier["data"]["source"]
        data = {"source": origin, "patients": patients, "fingerprints": sorted(fingerprints)}
        return {"modality": self.modality, "anatomy": anatomy, "data": data}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
