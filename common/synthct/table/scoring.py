"""Rows' answers for the test cases, and their scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from monai.transforms import Compose
from tqdm import tqdm

from synthct import jobs
from synthct.errors import plain_errors
from synthct.logs import quietly
from synthct.predicting.predictor import Step
from synthct.scoring.metrics import score
from synthct.scoring.profiles import get_profile
from synthct.settings import Config
from synthct.table.rows import Row
from synthct.training.patients import Source
from synthct.transforms.load import LoadCounterpartd
from synthct.transforms.reading import outlining
from synthct.transforms.tensors import as_scan

Scores = dict[str, float]


def score_cases(
    cases: Sequence[Source], modality: str, rows: Sequence[Row], runs: Path, profile: str, settings: Config
) -> dict[str, dict[str, Scores]]:
    """By case and row, inside the case's mask or else its outline. The models are given that mask, as in SynthRAD."""
    reading = Compose([*outlining(modality, settings.get("air_value"), modality == "mr"), LoadCounterpartd("label")])
    with quietly():
        predictors = {
            row.name: jobs.component(
                "predictor",
                modality,
                [runs / name for name in row.members or [row.name]],
                row.method,
                settings | {"qa": False},
            )
            for row in rows
            if row.network or row.members
        }
    scores = {}
    for case in tqdm(cases, "scoring", unit="case"):
        with plain_errors(case.place):
            scores[case.name] = _score_case(case, reading, rows, predictors, profile)
    return scores


def _score_case(
    case: Source, reading: Step, rows: Sequence[Row], predictors: Mapping[str, Step], profile: str
) -> dict[str, Scores]:
    data = reading(dict(case.files))
    scan, ct, mask = (as_scan(data[key]).values for key in ("image", "label", "mask"))

    def answer(row: Row) -> np.ndarray:
        if row.name not in predictors:
            return {"uncorrected": scan, "water": np.zeros_like(scan)}[row.name]
        with quietly():
            made = predictors[row.name]({key: path for key, path in case.files.items() if key != "label"})
        return as_scan(made["pred"]).values

    inside, true = mask & np.isfinite(ct), np.nan_to_num(ct)
    return {row.name: score(np.nan_to_num(answer(row)), true, inside, get_profile(profile)) for row in rows}
