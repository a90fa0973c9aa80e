"""``synthct commission``."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Compose

from synthct import jobs, qa
from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.cohort import find_cases, find_synthetic
from synthct.commissioning import judging
from synthct.commissioning.acceptance import obstacles, recipe_of
from synthct.commissioning.arms import ARMS, Arms
from synthct.commissioning.cohort import find_pairs, refuse_trained_on
from synthct.commissioning.doses import PLANS, Doses
from synthct.commissioning.images import image_figures, uncertainty_correlation
from synthct.devices import respect_cpu_quota
from synthct.dicom.origin import Origin
from synthct.dose.comparing import POINTS
from synthct.dose.rt import RtFiles
from synthct.dose.tables import Table
from synthct.errors import FailedCheck, Refusal, plain_errors
from synthct.geometry import LPS_TO_RAS, Scan
from synthct.model_files import find_model
from synthct.preparation.case import read_record
from synthct.qa.assessment import Assessment, assess
from synthct.qa.domain import HEAD
from synthct.qa.job import read_sct
from synthct.report.files import made_with, write_report
from synthct.report.viewer import viewer
from synthct.settings import Config
from synthct.tolerances import Tolerances
from synthct.training.patients import Source
from synthct.transforms.reading import source_reading
from synthct.transforms.tensors import Data

PICTURED_CASES = 3
GRID_MM, HEAD_GRID_MM = 3.0, 2.0
PICTURED_VOXELS = 700_000  # of each of their layers

logger = logging.getLogger(__name__)


@dataclass
class Commissioning:
    """Of the ``models``, or else of the synthetic CTs in ``sct_dir``.

    Attributes:
        settings: For the bundle's prediction.
        grid_mm: Of the dose. By default it suits the part of the body.
    """

    data_dir: Path
    folder: Path
    modality: str | None
    models: Sequence[Path]
    method: str
    sct_dir: Path | None
    tolerances: Tolerances
    density: Table
    stopping_power: Table
    settings: Config
    with_dose: bool = True
    grid_mm: float | None = None

    def __call__(self) -> None:
        respect_cpu_quota()
        cases, self.kind = find_pairs(self.data_dir, self.modality)
        self.descriptions = [find_model(model, self.kind)[1] for model in self.models]
        refuse_trained_on(cases, self.descriptions)
        files = {case.name: RtFiles.of(case.files["image"].parent) for case in cases}
        self.given = find_synthetic(self.sct_dir, find_cases(self.data_dir, self.kind)) if self.sct_dir else {}
        if self.sct_dir and (lacking := [case.name for case in cases if case.name not in self.given]):
            raise Refusal(f"{self.sct_dir} has no synthetic CT of {', '.join(lacking[:5])}. Give one for every case.")
        self.predictor = (
            jobs.component("predictor", self.kind, self.models, self.method, self.settings) if self.models else None
        )

        results: list[dict[str, Any]] = []
        views = {}
        for number, case in enumerate(cases, 1):
            logger.info(f"Case {number} of {len(cases)}.")
            with plain_errors(case.place):
                result, views[case.name] = self._case(case, files[case.name])
            results = sorted(
                [*results, result], key=lambda r: (-len(r["faults"]), -r["figures"]["sct"]["path_error_percent"])
            )
            views = {one["name"]: views[one["name"]] for one in results[:PICTURED_CASES]}
        self._report(results, len({case.patient for case in cases if not case.is_simulated}), views)

    def _case(self, case: Source, files: RtFiles) -> tuple[dict[str, Any], dict[str, Any]]:
        inputs: Data = {key: path for key, path in case.files.items() if key != "label"}
        reading = Compose(source_reading(self.kind, self.settings.get("air_value")))
        data = reading(inputs | {"planning_ct": case.files["label"]})
        known: list[qa.Finding] = []
        if self.predictor:  # as on any day: without the CT, and without a mask that was drawn with its help
            made = self.predictor({"image": case.files["image"]})
            data |= {key: made[key] for key in ("pred", "uncertainty") if key in made}
        else:
            data["pred"], known, _ = read_sct(
                {"pred": self.given[case.name]}, Origin.from_json(data.get("image_origin"))
            )
        daily = assess(data, self.kind, self.descriptions, self.tolerances, known)

        arms = Arms.of(data, self.kind, "mask" in inputs, self.kind == "cbct" and not case.is_simulated)
        if not arms.scored.any():
            raise Refusal("The scan and its CT share no body. Give this patient's CT.")
        figures = image_figures(arms, self.stopping_power)
        if daily.images.uncertainty is not None:
            spread = Scan(daily.images.uncertainty, daily.images.affine)
            figures["sct"]["uncertainty_correlation"] = uncertainty_correlation(arms, spread)
        doses = self._doses(case, arms, files, data, daily)
        for arm, more in doses.figures.items():
            figures[arm] |= more

        beyond = judging.beyond_limits(figures["sct"], self.tolerances)
        faults = [f"{judging.FIGURES[name].label} = {figures['sct'][name]:.4g}" for name in beyond]
        faults += ["its daily check failed"] * (daily.verdict == qa.FAIL)
        result = {
            "name": case.name,
            "is_simulated": case.is_simulated,
            "verdict": qa.FAIL if faults else qa.PASS,
            "faults": faults,
            "beyond_limits": beyond,
            "notes": arms.notes + doses.notes,
            "qa": {"verdict": daily.verdict, "reasons": qa.reasons(daily.findings), "body_part": daily.part},
            "figures": figures,
            "dvhs": doses.dvhs,
        }
        return result, _view(doses, daily)

    def _doses(self, case: Source, arms: Arms, files: RtFiles, data: Data, daily: Assessment) -> Doses:
        record = read_record(case.files["image"].parent)  # a prepared CT has been moved from where it was planned on
        registration = record["registration"] if record else arms.registration
        to_scan = LPS_TO_RAS @ np.array(registration["ct_to_scan_lps"]) @ LPS_TO_RAS
        origin = Origin.from_json(data.get("planning_ct_origin"))
        grid_mm = self.grid_mm or (HEAD_GRID_MM if daily.part == HEAD else GRID_MM)
        doses = Doses(arms, to_scan, grid_mm, files, origin.attributes.get("FrameOfReferenceUID") if origin else None)
        if self.with_dose:
            doses.calculate(self.density, self.stopping_power)
        return doses

    def _report(self, cases: list[dict[str, Any]], real_patients: int, views: dict[str, Any]) -> None:
        failed = [case["name"] for case in cases if case["faults"]]
        tables = {"density": str(self.density), "stopping_power": str(self.stopping_power)}
        ensemble = self.method if len(self.models) > 1 else None
        settings = self.settings | tables | {"ensemble": ensemble, "dose": self.with_dose, "dose_grid_mm": self.grid_mm}
        content = {
            "verdict": qa.FAIL if failed else qa.PASS,
            "reasons": [f"{len(failed)} of {len(cases)} cases are beyond a tolerance: {', '.join(failed)}."]
            * bool(failed),
            "modality": self.kind,
            "recipe": recipe_of([model["weights_sha256"] for model in self.descriptions], ensemble),
            "real_patients": real_patients,
            "summary": judging.summary(cases),
            "cases": cases,
            **made_with(self.descriptions, settings, *("pyRadPlan", "pymedphys") * self.with_dose),
            "tolerances": self.tolerances.described(),
        }
        content["obstacles"] = obstacles(content)
        names = {
            "arms": ARMS,
            "plans": PLANS,
            "points": [*POINTS, "Dmean"],
            "limits": judging.limits_in_words(self.tolerances),
        }
        labels = {name: figure.label for name, figure in judging.FIGURES.items()}
        write_report(self.folder, "commission.html", content, _rows(cases), views=views, labels=labels, **names)
        print(self.folder / qa.PAGE_FILE, f"Commissioning: {'FAIL' if failed else 'PASS'}.", sep="\n")
        for case in cases[: min(len(failed), 10)]:
            print(f"  {case['name']}: {'; '.join(case['faults'])}")
        if failed:
            raise FailedCheck(f"{content['reasons'][0]} See {self.folder / qa.PAGE_FILE}.")


def _rows(cases: list[dict[str, Any]]) -> list[list[Any]]:
    rows = [["case", "image", "structure", "figure", "value"]]
    for case in cases:
        rows += [
            [case["name"], arm, "", name, value] for arm, own in case["figures"].items() for name, value in own.items()
        ]
        for plan, structures in case["dvhs"].items():
            for structure, arms in structures.items():
                rows += [
                    [case["name"], arm, structure, f"{plan}_{p}_percent", dvh[p]]
                    for arm, dvh in arms.items()
                    for p in (*POINTS, "Dmean")
                ]
    return rows


def _view(doses: Doses, daily: Assessment) -> dict[str, Any]:
    ct, sct = (doses.on_grid(hu - OUTSIDE_HU) + OUTSIDE_HU for hu in (doses.arms.ct.values, doses.arms.answers["sct"]))
    layers = [
        doses.layer("CT", ct),
        doses.layer("Synthetic CT", sct),
        doses.layer("Synthetic CT − CT", sct - ct, "difference"),
    ]
    if daily.images.uncertainty is not None:
        layers.append(
            doses.layer("Uncertainty", doses.on_grid(daily.images.uncertainty, daily.images.affine), "uncertainty")
        )
    focus = next(mask for mask in (doses.target, doses.scored, doses.body) if mask.any())
    middle = np.median(np.argwhere(focus), axis=0)
    return viewer(layers + doses.layers, Scan(doses.body, doses.affine), middle, most_voxels=PICTURED_VOXELS)
