"""Pairs for the CTs that have no CBCT."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from synthct import __version__
from synthct.checks import check_number
from synthct.simulation.slabs import nominal_seconds, simulate_slabs
from synthct.simulation.subject import Subject
from synthct.slicing import Slicing
from synthct.training.cache import Prepared, build_cache
from synthct.training.patients import Source
from synthct.training.run_folder import CACHE, RunFolder
from synthct.training.split import Split
from synthct.training.stacks import Stack, prepare_stack
from synthct.transforms.load import LoadScand
from synthct.transforms.tensors import Data, as_scan, as_tensor

TIME_SHARE = 0.25
FOR_VALIDATION = 12

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Simulations:
    """How many short CBCTs are simulated from each CT, and how much they count.

    Attributes:
        count: For each CT. With 0, a CT alone serves only pretraining.
        share: Of the training crops, where there are real pairs too.
        folder: Keeps the simulations for other runs. By default they go with the run's cache.
        minutes: The run's limit, of which the simulations take about a quarter at most.
        max_steps: A stage's limit. More simulations than steps are of no use.
    """

    count: int = 0
    share: float = 0.5
    seed: int = 0
    folder: Path | None = None
    minutes: float | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        check_number("simulations", self.count, 0, 1000, whole=True)
        check_number("simulated_share", self.share, 0, 1)

    def stacks(self, sources: Sequence[Source], split: Split, slicing: Slicing, run: RunFolder) -> dict[str, Stack]:
        if not sources:
            return {}
        count = run.record.setdefault("simulations", self._affordable(len(sources), slicing))
        logger.info(f"Simulating up to {count} short CBCTs from each CT that has none.")

        def count_for(source: Source) -> int:
            return int(count if source in split.train else min(count, FOR_VALIDATION))

        def prepare(source: Source) -> Prepared:
            subject = Subject.of(as_scan(LoadScand("image", "ct")({"image": source.files["image"]})["image"]))
            seed = (self.seed, int(source.hashes["image"][:8], 16))
            slabs = simulate_slabs(subject, count_for(source), slicing.spacing_mm, seed)
            data: Data = {key: as_tensor(scan) for key, scan in slabs.items()}
            data |= {"mask": data["body"], "comparable": data["body"]}
            return prepare_stack(data, slicing, source in split.validation)

        entries = build_cache(
            self.folder or run.path / CACHE,
            sources,
            lambda source: [__version__, asdict(slicing), source in split.validation, count_for(source), self.seed],
            prepare,
        )
        return {s.name: Stack(s.name, path, True, **facts) for s, (path, facts) in zip(sources, entries, strict=True)}

    def weighted(self, stacks: Sequence[Stack], sources: Sequence[Source]) -> list[Stack]:
        """Real cases count equally, and simulated ones by their slices."""
        names = {source.name for source in sources if source.is_simulated}
        slices = sum(len(stack.slices) for stack in stacks if stack.name in names)
        real = sum(stack.is_paired and stack.name not in names for stack in stacks)
        if not slices:
            return list(stacks)
        share = self.share if real else 1.0
        return [
            replace(
                stack, weight=share * len(stack.slices) / slices if stack.name in names else (1 - share) / max(real, 1)
            )
            if stack.is_paired
            else replace(stack, weight=1 / len(stacks))
            for stack in stacks
        ]

    def _affordable(self, cts: int, slicing: Slicing) -> int:
        limits = [self.count, (self.max_steps or self.count * cts) / cts]
        if self.minutes:
            limits.append(TIME_SHARE * 60 * self.minutes / nominal_seconds(slicing.spacing_mm) / cts)
        return max(1, int(min(limits)))
