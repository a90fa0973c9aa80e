"""Which of a cohort's pairs are trained on, validated on and scored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from synthct.errors import Refusal
from synthct.training.patients import Source, find_sources

SHARE = 0.2  # of the patients for the test, and of the others for validation


def divide_cohort(folder: Path, modality: str, test_cases: Sequence[str], seed: int) -> dict[str, list[Source]]:
    """The pairs under ``train``, ``validation`` and ``test``. A patient is on one side."""
    pairs = {source.name: source for source in find_sources(folder, modality) if source.is_paired}
    if unknown := [name for name in test_cases if name not in pairs]:
        raise Refusal(f"{folder} has no pair named {', '.join(unknown[:5])}. Correct --test.")
    patients = np.random.default_rng(seed).permutation(sorted({pair.patient for pair in pairs.values()})).tolist()
    test = {pairs[name].patient for name in test_cases} or set(patients[: max(2, round(SHARE * len(patients)))])
    others = [patient for patient in patients if patient not in test]
    if min(len(test), len(others)) < 2:
        raise Refusal(
            f"A table needs pairs of two patients to test on and of two others, and has {len(test)} and "
            f"{len(others)}. Add cases that hold both {modality}.* and ct.*{', or change --test' * bool(test_cases)}."
        )
    count = max(1, round(SHARE * len(others)))
    sides = {"train": set(others[count:]), "validation": set(others[:count]), "test": test}
    return {side: [pair for pair in pairs.values() if pair.patient in chosen] for side, chosen in sides.items()}
