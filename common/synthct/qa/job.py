"""``synthct check``: the checks of a prediction, for a synthetic CT from anywhere, or a folder of them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import Compose

from synthct.anatomy.calibration import looks_like_ct
from synthct.cohort import find_cases, find_synthetic, is_series
from synthct.devices import respect_cpu_quota
from synthct.dicom.origin import Origin
from synthct.errors import FailedCheck, Refusal, plain_errors
from synthct.files import check_output, csv_text, written_whole
from synthct.io.destinations import check_report
from synthct.io.scans import locate_scan
from synthct.qa import FAIL, PAGE_FILE, Finding, reasons
from synthct.qa.assessment import IDENTITY, Assessment, assess
from synthct.tolerances import Tolerances
from synthct.transforms.load import locate
from synthct.transforms.reading import source_reading
from synthct.transforms.register import RegisterCTd
from synthct.transforms.tensors import Data, as_tensor

SHOWN = {"cbct": "a CBCT", "mr": "an MR"}

logger = logging.getLogger(__name__)


@dataclass
class Check:
    """``modality`` is what the user takes the source for, and ``models`` are the ``model.json``s that made it."""

    modality: str | None
    models: Sequence[Mapping[str, Any]]
    tolerances: Tolerances
    air_value: float | None = None
    min_quality: float | None = None
    overwrite: bool = False

    def __call__(self, sct: Path, inputs: Data, folder: Path) -> None:
        """``inputs`` has the source's path at ``image``, and what else ``source_reading`` and ``RegisterCTd`` take."""
        if not sct.is_dir() or is_series(sct) or "pred_series" in inputs:
            if self._told(inputs | {"pred": sct}, folder).verdict == FAIL:
                raise FailedCheck(f"The synthetic CT failed its check. See {folder / PAGE_FILE}.")
            return
        if inputs.keys() - {"image"}:
            raise Refusal(f"{sct} is a folder of synthetic CTs. Leave out the options that are about one scan.")
        cases = find_cases(inputs["image"], *([self.modality] if self.modality else SHOWN))
        found = find_synthetic(sct, cases)
        check_output(folder / "summary.csv", self.overwrite)
        for name in found:
            check_report(folder / name, "check", self.overwrite)
        rows = []
        for case in cases:
            source = case.files.get(self.modality or "cbct") or case.files["mr"]
            try:
                if case.name not in found:
                    raise Refusal(f"{sct} has no synthetic CT of {case.name}.")
                done = self._told({"image": source, "pred": found[case.name]}, folder / case.name)
                rows.append([case.name, done.verdict, " ".join(reasons(done.findings))])
            except Refusal as refusal:
                logger.warning(refusal)
                rows.append([case.name, "refused" if case.name in found else "missing", str(refusal)])
        with written_whole(folder / "summary.csv") as staged:
            staged.write_text(csv_text([["case", "verdict", "reasons"], *rows]), encoding="utf-8-sig")
        outcomes = (
            ("refused", Refusal, "could not be read"),
            (FAIL, FailedCheck, "failed"),
            ("missing", Refusal, "have no synthetic CT"),
        )
        for verdict, error, told in outcomes:
            if names := [name for name, own, _ in rows if own == verdict]:
                raise error(
                    f"{len(names)} of {len(cases)} cases {told}: {', '.join(names)}. See {folder / 'summary.csv'}."
                )

    def _told(self, inputs: Data, folder: Path) -> Assessment:
        assessment = self.one(inputs, folder)
        print(folder / PAGE_FILE, assessment, sep="\n", flush=True)
        return assessment

    def one(self, inputs: Data, folder: Path | None) -> Assessment:
        """Of the synthetic CT at the path at ``pred``. Its report goes to ``folder``, if there is one."""
        respect_cpu_quota()
        with plain_errors(inputs["image"]):
            source = locate(inputs, "image")
            is_cbct = source.origin.modality == "CT" if source.origin else looks_like_ct(source.read().oriented())
            modality = "cbct" if is_cbct else "mr"
            registration = RegisterCTd("planning_ct", modality, min_quality=self.min_quality)
            paths = {key: value for key, value in inputs.items() if key != "pred"}
            data = Compose([*source_reading(modality, self.air_value), registration])(paths)
        data["pred"], known, is_dicom = read_sct(inputs, source.origin)
        fitting = [model for model in self.models if model["modality"] == modality]
        assessment = assess(data, modality, fitting, self.tolerances, self._mismatches(modality) + known)
        if folder:
            settings = {"mask": "mask" in inputs, "air_value": self.air_value, "registration": data.get("registration")}
            assessment.write(folder, settings, names_patient=is_dicom)
        return assessment

    def _mismatches(self, modality: str) -> list[Finding]:
        stated = {self.modality or modality, *(model["modality"] for model in self.models)} - {modality}
        return [
            Finding("modality", FAIL, f"The source is {SHOWN[modality]}, and not {SHOWN[other]}.") for other in stated
        ]


def read_sct(inputs: Data, source: Origin | None) -> tuple[MetaTensor, list[Finding], bool]:
    """The synthetic CT at the path at ``pred``, the faults of its file, and whether it is DICOM."""
    located = locate_scan(inputs["pred"], inputs.get("pred_series"), "--sct-series")
    scan, own, faults = located.read(), located.origin, []
    if own and own.modality != "CT":
        faults.append("The synthetic CT is an MR, by its header.")
    if own and source and (differences := own.differences_from(source)):
        words = " and ".join(IDENTITY[keyword] for keyword in differences)
        faults.append(f"It is another patient's than the source: they differ in {words}.")
    if count := int((~np.isfinite(scan.values)).sum()):
        faults.append(f"{count} voxels are not numbers (NaN or infinite).")
    return as_tensor(scan), [Finding("file", FAIL, text) for text in faults], own is not None
