"""Which patients, or which slices of a single patient, are kept out of training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from synthct.errors import Refusal
from synthct.files import read_json
from synthct.training.patients import Source
from synthct.training.stacks import Stack

SLAB_SHARE = 0.12
SLAB_GAP_MM = 3.0  # left unused on each side, since neighbouring slices are nearly the same picture


@dataclass(frozen=True)
class Split:
    """With one patient, that patient's cases are on both sides, and ``divide`` parts their slices."""

    train: list[Source]
    validation: list[Source]


def split_by_patient(sources: Sequence[Source], validation_share: float, seed: int) -> Split:
    """Hold out a share of the patients that have real pairs; if none has, simulated ones; or else, of all."""
    paired = [source for source in sources if source.is_paired]
    eligible = [source for source in paired if not source.is_simulated] or paired or list(sources)
    patients = sorted({source.patient for source in eligible})
    if len(patients) == 1:
        return Split(list(sources), eligible)
    count = min(max(1, round(validation_share * len(patients))), len(patients) - 1)
    held_out = set(np.random.default_rng(seed).permutation(patients)[:count])
    return Split([s for s in sources if s.patient not in held_out], [s for s in eligible if s.patient in held_out])


def read_split(path: Path, sources: Sequence[Source]) -> Split:
    """A user's split: JSON with case names under ``validation``, and under ``train`` unless all others train."""
    content, by_name = read_json(path), {source.name: source for source in sources}
    if (
        not isinstance(content, dict)
        or not content.get("validation")
        or content.keys() - {"train", "validation", "cases"}
    ):
        raise Refusal(f'{path} is not a split. Write it as {{"train": ["case1", "case2"], "validation": ["case3"]}}.')

    def named(side: str) -> list[Source]:
        names = [str(name) for name in (content[side] if isinstance(content[side], list) else [content[side]])]
        if unknown := [name for name in names if name not in by_name]:
            raise Refusal(f"{path} names cases that the data lacks: {', '.join(unknown[:5])}. Correct the names.")
        return [source for source in sources if source.name in names]

    validation = named("validation")
    held_out = {source.patient for source in validation}
    train = named("train") if "train" in content else [source for source in sources if source.patient not in held_out]
    if not train:
        raise Refusal(f"{path} leaves no case to train on. List some under train.")
    if leaked := [source.name for source in train if source.patient in held_out]:
        raise Refusal(
            f"{path} trains on {', '.join(leaked[:5])}, whose patient is in validation too. "
            "Keep each patient on one side."
        )
    return Split(train, validation)


def divide(split: Split, stacks: dict[str, Stack]) -> tuple[list[Stack], list[Stack]]:
    """The slices for training and for validation. A patient on both sides gives a slab from the middle."""
    train, validation = [], [stacks[source.name] for source in split.validation]
    held_out = {source.patient for source in split.validation}
    if not any(source.patient in held_out for source in split.train):
        return [stacks[source.name] for source in split.train], validation

    shared_slab, slabs = _middle_slab(validation[0]), {}
    for source in split.train:
        stack = stacks[source.name]
        if source.patient in held_out:
            # One slab in the patient's coordinates, unless this scan has an origin of its own.
            heights = stack.heights_mm
            low, high = (
                shared_slab
                if heights.min() < shared_slab[0] and shared_slab[1] < heights.max()
                else _middle_slab(stack)
            )
            slabs[source.name] = stack.only((low <= heights) & (heights <= high))
            stack = stack.only((heights < low - SLAB_GAP_MM) | (heights > high + SLAB_GAP_MM))
            if not stack.slices:
                raise Refusal(
                    f"{source.name} has too few slices to hold some out for validation. Add a second patient."
                )
        train.append(stack)
    return train, [slabs[source.name] for source in split.validation if slabs[source.name].slices]


def _middle_slab(stack: Stack) -> tuple[float, float]:
    heights = np.sort(stack.heights_mm)
    count = max(1, round(SLAB_SHARE * len(heights)))
    first = (len(heights) - count) // 2
    return heights[first] - 0.01, heights[first + count - 1] + 0.01


def describe(split: Split, train: Sequence[Stack] = (), validation: Sequence[Stack] = ()) -> dict[str, Any]:
    """The contents of ``split.json``. Heights are the patient's superior coordinate of each slice of a stack."""
    cases: dict[str, dict[str, Any]] = {
        s.name: {"patient": s.patient, "sha256": s.hashes} for s in split.train + split.validation
    }
    for side, stacks in (("train", train), ("validation", validation)):
        for stack in stacks:
            cases[stack.name][f"{side}_heights_mm"] = stack.heights_mm.round(2).tolist()
    names = [s.name for s in validation or split.validation]
    return {"train": [s.name for s in split.train], "validation": names, "cases": cases}
