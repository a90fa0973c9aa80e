"""Rows' answers for one test case, and their scores."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from monai.transforms import Compose

from synthct import jobs
from synthct.errors import plain_errors
from synthct.io.scans import read_counterpart
from synthct.logs import quietly
from synthct.metrics import score
from synthct.profiles import get_profile
from synthct.settings import Config
from synthct.table.rows import Row
from synthct.training.patients import Source
from synthct.transforms.load import LoadCounterpartd
from synthct.transforms.reading import outlining
from synthct.transforms.tensors import as_scan

Scores = dict[str, float]


def score_case(
    case: Source, modality: str, rows: Sequence[Row], runs: Path, profile: str, settings: Config
) -> dict[str, Scores]:
    """By row, inside the case's mask or else its outline. The models are given that mask, as in SynthRAD."""
    with plain_errors(case.place):
        data = Compose([*outlining(modality, settings.get("air_value")), LoadCounterpartd("label")])(dict(case.files))
    scan, ct, mask = (as_scan(data[key]) for key in ("image", "label", "mask"))
    settings = settings | {"mask_file": case.files.get("mask"), "qa": False}

    def answer(row: Row) -> np.ndarray:
        if not (row.network or row.members):
            return {"uncorrected": scan.values, "water": np.zeros_like(scan.values)}[row.name]
        with tempfile.TemporaryDirectory(dir=runs) as scratch, quietly():
            result, models = Path(scratch) / "sct.nii", [runs / name for name in row.members or [row.name]]
            jobs.predict(modality, case.files["image"], result, models, row.method, settings)
            return read_counterpart(result, ct)

    inside, true = mask.values & np.isfinite(ct.values), np.nan_to_num(ct.values)
    return {row.name: score(np.nan_to_num(answer(row)), true, inside, get_profile(profile)) for row in rows}
