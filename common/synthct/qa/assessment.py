"""All the checks of one synthetic CT, and their report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from synthct import qa
from synthct.anatomy.tissues import METAL_HU
from synthct.dicom.origin import Origin
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.qa import PASS, REVIEW, Finding, anatomy, domain, numbers
from synthct.qa.images import Images
from synthct.qa.planning import check_planning_ct
from synthct.report.files import made_with, write_report
from synthct.report.radiographs import as_png, radiographs
from synthct.report.viewer import Layer, viewer
from synthct.slabs import slabs
from synthct.tolerances import Tolerances
from synthct.transforms.tensors import Data, as_scan

MOST_UNCERTAINTY_HU = 80
IDENTITY = ("PatientName", "PatientID", "PatientBirthDate", "StudyDate", "StudyDescription", "SeriesNumber")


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
        lines = (f"  {one.verdict}: {one.text}" for one in qa.concerns(self.findings))
        return "\n".join([f"QA: {self.verdict.upper()}", *lines])

    def write(self, folder: Path, settings: Mapping[str, Any], names_patient: bool, acceptance: str = "") -> None:
        """The patient is named only on request, since a result that is a plain file names nobody."""
        images, known = self.images, self.origin.attributes if self.origin and names_patient else {}
        content = {
            "verdict": self.verdict,
            "reasons": qa.reasons(self.findings),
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
        view = viewer(self._layers(), images.outline, images.spacing_mm)
        shadows = radiographs(self.sct) if images.modality == "mr" else {}
        pictures = {title: as_png(picture) for title, picture in shadows.items()}
        write_report(folder, "check.html", content, rows, view=view, radiographs=pictures)

    def _layers(self) -> list[Layer]:
        images, is_mr = self.images, self.images.modality == "mr"
        layers = [
            Layer(images.modality.upper(), images.source, "mr" if is_mr else "hu"),
            Layer("Synthetic CT", images.sct),
        ]
        if not is_mr:
            layers.append(
                Layer("Synthetic CT − CBCT", (images.sct - images.source.clip(-1024)) * images.seen, "difference")
            )
        if images.planning is not None:
            layers.append(Layer("Planning CT", np.nan_to_num(images.planning, nan=-1024)))
            layers.append(
                Layer("Synthetic CT − planning CT", np.nan_to_num(images.sct - images.planning), "difference")
            )
        if images.uncertainty is not None:
            layers.append(Layer("Uncertainty", images.uncertainty, "uncertainty"))
        return layers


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
    metal = sum(int((sct.values[..., slab] >= METAL_HU).sum()) for slab in slabs(sct.values.shape))
    findings = [
        *known,
        *anatomy.check_outline(images),
        *anatomy.check_structure(images, tolerances.shift_mm, is_rigid=part == domain.HEAD),
        *numbers.check_tissues(images),
        *numbers.check_slices(images),
        *numbers.check_metal(images, max(metal * sct.spacing_mm.prod() / 1000, data["metal_ml"])),
        *domain.check_scan(images, origin, data["truncation"], data.get("completion", "")),
        *check_planning_ct(images, tolerances.changed_path_mm),
    ]
    own_spacing = as_scan(data["outline"]).oriented(contiguous=False).spacing_mm
    for model in models:
        findings += [one for one in domain.check_model_fits(images, part, own_spacing, model) if one not in findings]
    if images.uncertainty is not None and images.body.any():
        mean = float(images.uncertainty[images.body].mean())
        text = f"The predictions that the uncertainty map compares differ by {mean:.0f} HU on average."
        findings.append(Finding("uncertainty", REVIEW if mean > MOST_UNCERTAINTY_HU else PASS, text, {"mean_hu": mean}))
    return Assessment(images, sct, findings, part, origin, models, tolerances)
