"""``synthct.predict``, ``evaluate`` and ``check``: the commands of those names, for one scan, from Python."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from synthct import jobs, qa
from synthct.checks import check_choice
from synthct.errors import FailedCheck, Refusal, plain_errors
from synthct.geometry import Scan
from synthct.io.destinations import check_report
from synthct.io.scans import write_scan
from synthct.model_files import find_model, modality_of
from synthct.qa.assessment import Assessment
from synthct.qa.job import Check
from synthct.scoring.evaluation import score_files
from synthct.scoring.profiles import DEFAULT_PROFILE
from synthct.shipped import BUNDLES
from synthct.site import read_site
from synthct.transforms.tensors import as_scan

AnyPath = str | os.PathLike[str]
Modality = Literal["cbct", "mr"]


@dataclass(frozen=True)
class Quality:
    """``verdict`` is ``pass``, ``review`` or ``fail``, and for a single slice ``unchecked``.

    ``report`` is the page, if one was written.
    """

    verdict: str
    reasons: list[str]
    findings: list[qa.Finding]
    report: Path | None

    def __repr__(self) -> str:
        return f"Quality({self.verdict!r}, {self.reasons})"


@dataclass(frozen=True, eq=False, repr=False)
class SyntheticCT(Scan):
    """``values`` are float32 HU in the scan's own voxel order, and ``affine`` maps their indices to RAS millimetres.

    Attributes:
        truncation: How the scan cuts the body off. Empty if it does not.
        path: Where it was written, if anywhere.
    """

    quality: Quality
    truncation: str
    path: Path | None

    def __repr__(self) -> str:
        return f"SyntheticCT({self.describe_grid()}, {self.quality})"


def predict(
    modality: Modality,
    scan: AnyPath,
    output: AnyPath | None = None,
    *,
    model: AnyPath | Sequence[AnyPath] = (),
    ensemble: Literal["weighted", "mean", "weighted_per_model"] = "weighted",
    series: int | str | None = None,
    mask: AnyPath | None = None,
    planning_ct: AnyPath | None = None,
    ct_series: int | str | None = None,
    air_value: float | None = None,
    site: AnyPath | None = None,
    patient_id: str | None = None,
    patient_name: str | None = None,
    patient_position: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> SyntheticCT:
    """Make and check a synthetic CT. With an ``output``, write it and its report as the command does.

    Raises:
        Refusal: The input cannot be used.
        FailedCheck: The result must not be used. The error has it as its ``result``, to look at.
    """
    check_choice("modality", modality, BUNDLES)
    if modality == "mr" and (planning_ct or ct_series or air_value is not None):
        raise Refusal("planning_ct, ct_series and air_value are for cbct alone. Leave them out.")
    source = _given_path(scan)
    files = {"mask_file": _path(mask), "planning_ct_file": _path(planning_ct), "site_file": _path(site)}
    others = {"series": series, "planning_ct_series": ct_series, "air_value": air_value}
    others |= {"patient_id": patient_id, "patient_name": patient_name, "patient_position": patient_position}
    settings = {name: value for name, value in (files | others).items() if value is not None}
    settings |= {"device": device, "overwrite": overwrite}
    prediction = jobs.component("prediction", modality, _paths(model), ensemble, settings)
    with plain_errors():
        data = prediction.make(source, _path(output))
    pred, quality = as_scan(data["pred"]), Quality(qa.UNCHECKED, [qa.SLICE_UNCHECKED], [], None)
    if "qa" in data:
        quality = _quality(data["qa"], data.get("report_dir"))
    result = SyntheticCT(pred.values, pred.affine, quality, data["truncation"], data.get("output"))
    if quality.verdict == qa.FAIL:
        raise FailedCheck(f"The result failed QA, and must not be used. {' '.join(quality.reasons)}", result)
    return result


def evaluate(
    sct: AnyPath | Scan, ct: AnyPath, mask: AnyPath | None = None, *, profile: str = DEFAULT_PROFILE
) -> dict[str, float]:
    """The profile's scores against a true CT, and ``water_mae`` for doing nothing. Without a mask, air counts too."""
    with _on_disk(sct) as path, plain_errors():
        scores, water_mae = score_files(path, _given_path(ct), _path(mask), profile)
    return {**scores, "water_mae": water_mae}


def check(
    sct: AnyPath | Scan,
    source: AnyPath,
    output: AnyPath | None = None,
    *,
    modality: Modality | None = None,
    model: AnyPath | Sequence[AnyPath] = (),
    series: int | str | None = None,
    mask: AnyPath | None = None,
    planning_ct: AnyPath | None = None,
    ct_series: int | str | None = None,
    air_value: float | None = None,
    site: AnyPath | None = None,
    overwrite: bool = False,
) -> Quality:
    """Judge any tool's synthetic CT against its source. A failure is a verdict, and raises nothing."""
    check_choice("modality", modality, [*BUNDLES, None])
    models = [find_model(path, modality_of(path))[1] for path in _paths(model)]
    checking, folder = Check(modality, models, read_site(_path(site)).tolerances, air_value), _path(output)
    files = {"image": _path(source), "mask": _path(mask), "planning_ct": _path(planning_ct)}
    given = files | {"image_series": series, "planning_ct_series": ct_series}
    with _on_disk(sct) as path, plain_errors():
        if folder:
            check_report(folder, "check", overwrite, [path, *files.values()])
        inputs = {name: value for name, value in given.items() if value is not None}
        return _quality(checking.one(dict([("pred", path), *inputs.items()]), folder), folder)


def _quality(assessment: Assessment, folder: Path | None) -> Quality:
    report = folder and folder / qa.PAGE_FILE
    return Quality(assessment.verdict, qa.reasons(assessment.findings), assessment.findings, report)


def _given_path(path: AnyPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Refusal(
            f"A {type(path).__name__} is no path. Save the scan, with its place in the patient, and give that file."
        )
    return Path(path).expanduser()


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else _given_path(path)


def _paths(paths: AnyPath | Sequence[AnyPath]) -> list[Path]:
    return [_given_path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


@contextmanager
def _on_disk(sct: AnyPath | Scan) -> Iterator[Path]:
    if not isinstance(sct, Scan):
        yield _given_path(sct)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_scan(path := Path(folder) / "sct.nii", sct)
        yield path
