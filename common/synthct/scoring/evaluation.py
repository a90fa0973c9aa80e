"""Scoring synthetic CTs against true ones, for a case or a cohort."""

import json
import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from synthct.checks import check_given
from synthct.cohort import Case, find_cases, find_synthetic, is_series
from synthct.errors import CasesRefused, FailedCheck, Refusal, plain_errors
from synthct.files import check_output, csv_text, written_whole
from synthct.io.destinations import written_result
from synthct.io.formats import scan_stem
from synthct.io.scans import locate_scan, read_counterpart, read_mask
from synthct.qa import FAILED_FILE
from synthct.scoring.metrics import mae, score
from synthct.scoring.profiles import DEFAULT_PROFILE, get_profile

logger = logging.getLogger(__name__)

Scores = dict[str, float]


def score_files(sct_file: Path, ct_file: Path, mask_file: Path | None, profile_name: str) -> tuple[Scores, float]:
    """The profile's metrics, in the CT's own voxel order, and the MAE of answering 0 HU everywhere."""
    profile, located = get_profile(profile_name), locate_scan(ct_file, may_be_slice=True)
    if located.is_synthetic:
        logger.warning(
            f"{ct_file} is a synthetic CT, and is taken for the true one. Check that the two are not swapped."
        )
    ct = located.read()
    sct = read_counterpart(sct_file, ct)
    mask = np.ones(sct.shape, dtype=bool) if mask_file is None else read_mask(mask_file, ct)
    for path, values in ((sct_file, sct), (ct_file, ct.values)):
        if count := int((mask & ~np.isfinite(values)).sum()):
            raise Refusal(
                f"{path} has {count} non-finite voxels (NaN or infinite) where it is scored. Export it again."
            )
    if ct.values.min() > -100 and np.median(ct.values[mask]) > 700:
        logger.warning(
            f"{ct_file} seems not to be in HU: it has no air, and its tissue is near 1000. Check its export."
        )
    return score(sct, ct.values, mask, profile), mae(np.zeros_like(sct), ct.values, mask, profile)


@dataclass
class Evaluation:
    """Score a synthetic CT, or a folder of them, and print the result.

    Attributes:
        sct: A file, or a folder that has each case as ``CASE/sct.*``, ``CASE.*`` or ``sct_CASE.*``.
        ct: The true CT, or a folder of cases.
        mask: A mask, or a folder of cases with masks. By default, a cohort's own masks.
        output_dir: Where ``scores.csv`` and ``summary.json`` go, if anywhere.
    """

    sct: Path
    ct: Path
    mask: Path | None = None
    output_dir: Path | None = None
    profile: str = DEFAULT_PROFILE
    as_json: bool = False
    overwrite: bool = False

    def check(self) -> list[Path]:
        """Refuse what can be refused without reading a scan. Returns the files to be written."""
        get_profile(self.profile)
        outputs = [self.output_dir / name for name in ("scores.csv", "summary.json")] if self.output_dir else []
        for path in outputs:
            check_output(path, self.overwrite)
        return outputs

    def __call__(self) -> None:
        outputs = self.check()
        is_cohort = self.sct.is_dir() and not is_series(self.sct)
        files, unscored = self._cohort() if is_cohort else ({scan_stem(self.sct): self._case()}, [])

        rows = {}
        for name, (sct, ct, mask) in tqdm(files.items(), "scoring", unit="case", disable=len(files) == 1):
            with plain_errors(name if is_cohort else None):
                scores, water_mae = score_files(sct, ct, mask, self.profile)
            rows[name] = {**scores, "water_mae": water_mae}
        summary = {"profile": self.profile, **_summarise(rows), "cases": rows, "cases_without_sct": unscored}
        summary["cases_that_failed_qa"] = [name for name, (sct, *_) in files.items() if sct.name == FAILED_FILE]

        for path, text in zip(outputs, (_table(rows), _json(summary, indent=2) + "\n"), strict=False):
            with written_whole(path) as staged:
                staged.write_text(text, encoding="utf-8")
        if self.as_json:
            print(_json(summary if is_cohort else scores))
        else:
            print(_table(rows) if is_cohort else "", _prose(summary), sep="\n" * is_cohort)

    def _case(self) -> tuple[Path, Path, Path | None]:
        """One synthetic CT's files. Its CT and mask may be named by their case's folder."""
        if (sct := written_result(self.sct)) != self.sct:
            logger.warning(f"{self.sct} failed QA, and lies at {sct}. That is scored.")
        if not self.ct.is_dir() or is_series(self.ct):
            return sct, self.ct, self.mask
        cases = find_cases(self.ct, "ct")
        if len(cases) > 1:
            raise Refusal(f"{self.sct} is one scan, but {self.ct} holds {len(cases)} cases. Name one case.")
        return sct, cases[0].files["ct"], self._masks(cases)[cases[0].name]

    def _cohort(self) -> tuple[dict[str, tuple[Path, Path, Path | None]], list[str]]:
        cases = {case.name: case for case in find_cases(self.ct, "ct")}
        found = find_synthetic(self.sct, list(cases.values()))
        masks = self._masks([cases[name] for name in found])
        files = {name: (found[name], case.files["ct"], masks[name]) for name, case in cases.items() if name in found}
        return files, [name for name in cases if name not in found]

    def _masks(self, cases: list[Case]) -> dict[str, Path | None]:
        if self.mask is not None and not self.mask.is_dir():
            if len(cases) > 1:
                raise Refusal(f"{self.mask} is not a folder, and a cohort needs a mask for each case. Name a folder.")
            return {cases[0].name: self.mask}
        owners = cases if self.mask in (None, self.ct) else find_cases(self.mask, "mask")
        known = {case.name: case.files.get("mask") for case in owners}
        masks = {case.name: known.get(case.name) for case in cases}
        if missing := [name for name, mask in masks.items() if mask is None]:
            if self.mask is not None or len(missing) < len(masks):
                raise Refusal(f"There is no mask for {', '.join(missing[:5])}. Give every case a mask.")
            logger.warning("The cases have no masks, so every voxel is scored, air included.")
        return masks


@dataclass
class CohortEvaluation:
    """A bundle's job: score ``prediction_dir``, or else what ``prediction`` first writes to ``output_dir``."""

    dataset_dir: Path
    prediction_dir: Path | None
    output_dir: Path
    profile: str
    overwrite: bool
    prediction: Callable[[], None]

    def __call__(self) -> None:
        from synthct.distributed import by_leader  # plain scoring needs no torch

        check_given("dataset_dir", self.dataset_dir)
        check_given("output_dir", self.output_dir)
        sct_dir = self.prediction_dir or self.output_dir
        evaluation = Evaluation(
            sct_dir, self.dataset_dir, None, self.output_dir, self.profile, overwrite=self.overwrite
        )
        if self.prediction_dir is None:
            evaluation.check()
            find_cases(self.dataset_dir, "ct")
            try:
                self.prediction()
            except CasesRefused as refusal:
                raise Refusal(
                    f"{refusal} Nothing was scored. To score the others, add --prediction_dir {self.output_dir}."
                ) from None
            except FailedCheck:
                by_leader(evaluation)
                raise
        by_leader(evaluation)


def _summarise(rows: dict[str, Scores]) -> dict[str, Any]:
    """Each metric's mean under its own name, and the sample standard deviations under ``sd``."""
    columns = {metric: np.array([row[metric] for row in rows.values()]) for metric in next(iter(rows.values()))}
    with np.errstate(invalid="ignore"):
        sd = {metric: float(values.std(ddof=1)) if len(values) > 1 else math.nan for metric, values in columns.items()}
    return {**{metric: float(values.mean()) for metric, values in columns.items()}, "sd": sd}


def _table(rows: dict[str, Scores]) -> str:
    header = ["case", *next(iter(rows.values()))]
    return csv_text([header, *([name, *map(float, row.values())] for name, row in rows.items())])


def _prose(summary: dict[str, Any]) -> str:
    labels = {
        "mae": "MAE, HU",
        "psnr": "PSNR, dB",
        "ssim": "SSIM",
        "ms_ssim": "MS-SSIM",
        "water_mae": "all-water MAE, HU",
    }
    count = len(summary["cases"])
    lines = [f"Profile {summary['profile']}" + f", mean and SD of {count} cases" * (count > 1)]
    for metric, sd in summary["sd"].items():
        digits = 4 if "ssim" in metric else 2
        lines.append(f"{labels[metric]:<18}{summary[metric]:9.{digits}f}" + f" {sd:9.{digits}f}" * (count > 1))
    if unscored := summary["cases_without_sct"]:
        lines.append(f"Not scored, for lack of a synthetic CT ({len(unscored)}): {', '.join(unscored)}")
    if failed := summary["cases_that_failed_qa"]:
        lines.append(f"Scored, though they failed QA ({len(failed)}): {', '.join(failed)}")
    return "\n".join(lines)


def _json(content: Any, indent: int | None = None) -> str:
    """Strict JSON, which has no words for these: infinity is written 1e999, and NaN null."""
    strict = {"Infinity": "1e999", "NaN": "null"}
    return re.sub(
        r'"(?:\\.|[^"\\])*"|Infinity|NaN', lambda m: strict.get(m[0], m[0]), json.dumps(content, indent=indent)
    )
