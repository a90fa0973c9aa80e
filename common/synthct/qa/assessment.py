"""All the checks of one synthetic CT, and their report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from synthct import qa
from synthct.dicom.origin import Origin
from synthct.geometry import Scan
from synthct.io.formats import DICOM
from synthct.io.scans import write_scan
from synthct.qa import FAIL, NOT_CHECKED, PASS, REVIEW, Finding, anatomy, domain, head, numbers, regions
from synthct.qa.images import Images
from synthct.qa.layers import view_of
from synthct.qa.metal import check_metal
from synthct.qa.planning import check_planning_ct
from synthct.report.files import made_with, write_report
from synthct.report.radiographs import as_png, radiographs
from synthct.tolerances import Tolerances
from synthct.transforms.tensors import Data, as_scan

MOST_UNCERTAINTY_HU = 80
IDENTITY = {
    "PatientName": "name",
    "PatientID": "patient ID",
    "PatientBirthDate": "date of birth",
    "StudyDate": "date of the scan",
    "StudyDescription": "study",
    "SeriesNumber": "series",
}


@dataclass(frozen=True)
class Assessment:
    """``models`` are ``model.json``s, and ``part`` is the one of the body that the source shows."""

    images: Images
    sct: Scan
    findings: list[Finding]
    part: str
    origin: Origin | None
    models: Sequence[Mapping[str, Any]]
    tolerances: Tolerances

    @property
    def verdict(self) -> str:
        return qa.worst(self.findings)

    def __str__(self) -> str:
        lines = [f"  {one.verdict}: {one.text}" for one in qa.concerns(self.findings)]
        if names := qa.not_checked(self.findings):
            lines.append(f"  {NOT_CHECKED}: {', '.join(names)}")
        return "\n".join([f"QA: {self.verdict.upper()}", *lines])

    def write(
        self,
        folder: Path,
        settings: Mapping[str, Any],
        names_patient: bool,
        acceptance: str = "",
        result_format: str | None = None,
    ) -> None:
        """The patient is named only on request, since a result that is a plain file names nobody."""
        images, known = self.images, self.origin.attributes if self.origin and names_patient else {}
        content = {
            "verdict": self.verdict,
            "reasons": qa.reasons(self.findings),
            "not_checked": qa.not_checked(self.findings),
            "result_format": result_format,
            "patient": {name: known[name] for name in IDENTITY if name in known},
            "modality": images.modality,
            "body_part": self.part,
            "acceptance": acceptance or None,
            "findings": [asdict(finding) for finding in self.findings],
            **made_with(self.models, settings),
            "tolerances": self.tolerances.described()[:2],
        }
        rows: list[tuple[object, ...]] = [("check", "verdict", "text", "figure", "value")]
        for one in self.findings:
            figures: list[tuple[str, object]] = [(name, float(value)) for name, value in one.figures.items()]
            rows += [(one.check, one.verdict, one.text, *figure) for figure in figures or [("", "")]]
        if images.uncertainty is not None:
            write_scan(folder / qa.UNCERTAINTY_FILE, Scan(images.uncertainty, images.affine))
        places = [place for one in qa.concerns(self.findings) for place in one.places]
        shadows = radiographs(self.sct) if images.modality == "mr" else {}
        pictures = {title: as_png(picture) for title, picture in shadows.items()}
        facts = {label: _in_words(name, known[name]) for name, label in IDENTITY.items() if name in known}
        facts["source"] = images.modality.upper()
        if result_format:
            facts["result"] = "a DICOM series" if result_format == DICOM else f"a {result_format} file"
        shown = {"view": view_of(images, self.sct, places), "places": list(map(str, places)), "radiographs": pictures}
        write_report(folder, "check.html", content, rows, facts=facts, **shown)


def _in_words(keyword: str, text: str) -> str:
    if keyword.endswith("Date"):
        return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    return text.strip("^").replace("^", ", ", 1).replace("^", " ") if keyword == "PatientName" else text


def assess(
    data: Data,
    modality: str,
    models: Sequence[Mapping[str, Any]],
    tolerances: Tolerances,
    known: Sequence[Finding] = (),
) -> Assessment:
    """``data`` is as ``Images.of`` takes it, and ``known`` is what the caller has found."""
    images, origin = Images.of(data, modality), Origin.from_json(data.get("image_origin"))
    part, sct = domain.body_part(images), as_scan(data["pred"])
    if fault := numbers.check_scale(images):
        return Assessment(images, sct, [*known, fault], part, origin, models, tolerances)
    structure = list(anatomy.check_structure(images, tolerances.shift_mm, is_rigid=part == domain.HEAD))
    findings = [*known, *anatomy.check_outline(images), *structure]
    if qa.worst(findings) == FAIL:
        findings.append(
            Finding("local faults", NOT_CHECKED, "They are not looked for in an image that does not fit its source.")
        )
    elif modality == "cbct":
        findings += regions.check_regions(images, anatomy.is_same_day(structure))
    else:
        findings += head.check_head(images) if part == domain.HEAD else [head.NO_HEAD]
    findings += [
        *numbers.check_tissues(images, part),
        *numbers.check_slices(images),
        check_metal(images),
        *domain.check_scan(images, origin, data["truncation"], data.get("completion", "")),
        *check_planning_ct(images, tolerances.changed_path_mm),
    ]
    own_spacing = as_scan(data["outline"]).oriented(contiguous=False).spacing_mm
    if not models:
        findings.append(
            Finding("model", NOT_CHECKED, "No model is named, so it is not known whether it suits this scan.")
        )
    for model in models:
        findings += [one for one in domain.check_model_fits(images, part, own_spacing, model) if one not in findings]
    if images.uncertainty is not None and images.body.any():
        mean = float(images.uncertainty[images.body].mean())
        text = f"The predictions that the uncertainty map compares differ by {mean:.0f} HU on average."
        findings.append(Finding("uncertainty", REVIEW if mean > MOST_UNCERTAINTY_HU else PASS, text, {"mean_hu": mean}))
    return Assessment(images, sct, findings, part, origin, models, tolerances)
