"""The MONAI Deploy application: a DICOM study in, and a checked CT series with its report out.

Only the choice of series is the SDK's. Its volume operator swaps unequal pixel spacings, and it has no CT writer.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator, OperatorSpec
from monai.deploy.core.domain import DICOMSeries, DICOMStudy
from monai.deploy.logger import LogLevel, set_log_level
from monai.deploy.operators import DICOMDataLoaderOperator, DICOMSeriesSelectorOperator

from synthct import jobs
from synthct.dicom.choice import listed
from synthct.dicom.series import Series, series_in
from synthct.dicom.survey import leniently
from synthct.errors import Refusal
from synthct.files import read_json
from synthct.io.destinations import DEPLOYED
from synthct.settings import Config

# A CBCT's header says CT, as its planning CT's does. So it must match one of these.
CONE_BEAM = {
    "ManufacturerModelName": r"on-?board imager|\bOBI\b|patient verification|truebeam|halcyon|ethos|\bRDS\b|\bXVI\b"
    r"|cbct|cone.?beam",
    "SeriesDescription": r"^(kv.?)?(cbct|cone.?beam)",
    "Modality": r"^CBCT$",
}

logger = logging.getLogger(__name__)


class StudyLoaderOperator(DICOMDataLoaderOperator):
    """The SDK's studies of series that are already surveyed. Its own loader drops files that lack a preamble."""

    def __init__(self, fragment: Application, *args: Any, series: Sequence[Series], **kwargs: Any) -> None:
        self.series = series
        super().__init__(fragment, *args, **kwargs)

    def load_data_to_studies(self, input_path: Path) -> list[DICOMStudy]:
        studies: dict[str, DICOMStudy] = {}
        for ours in self.series:
            first, series = ours.headers[0], DICOMSeries(ours.uid)
            uid = str(first.get("StudyInstanceUID"))
            self.populate_study_attributes(studies.setdefault(uid, DICOMStudy(uid)), first)
            series.Modality = ours.modality  # the selector reads all else from the first image
            for header in ours.headers:
                series.add_sop_instance(header)
            studies[uid].add_series(series)
        return list(studies.values())


class SyntheticCTOperator(Operator):
    """Hands ``predict`` the UIDs of the selected series."""

    def __init__(self, fragment: Application, *args: Any, predict: Callable[[set[str]], None], **kwargs: Any) -> None:
        self.predict = predict
        self.error: Exception | None = None
        super().__init__(fragment, *args, **kwargs)

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("study_selected_series_list")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        selected = [one for study in op_input.receive("study_selected_series_list") for one in study.selected_series]
        try:
            self.predict({one.series.SeriesInstanceUID for one in selected})
        except Exception as error:  # the SDK would bury it in its own log
            self.error = error


class SyntheticCTApp(Application):
    def __init__(self, study: Path, series: Sequence[Series], rules: Any, predict: Callable[[set[str]], None]) -> None:
        self.study, self.series, self.rules, self.predict = study, series, rules, predict
        super().__init__([])

    def compose(self) -> None:
        once = CountCondition(self, 1)
        loader = StudyLoaderOperator(self, once, series=self.series, input_folder=self.study, name="loader")
        selector = DICOMSeriesSelectorOperator(self, rules=json.dumps(self.rules), all_matched=True, name="selector")
        self.synthesis = SyntheticCTOperator(self, predict=self.predict, name="synthesis")
        self.add_flow(loader, selector, {("dicom_study_list", "dicom_study_list")})
        self.add_flow(selector, self.synthesis)


def run_application(
    modality: str,
    study: Path,
    output: Path,
    rules_file: Path | None,
    models: Sequence[Path],
    method: str,
    settings: Config,
) -> None:
    """Exactly one series must be selected. Earlier synthetic CTs are never candidates."""
    rules = _read_rules(rules_file) if rules_file else _default_rules(modality)
    with leniently():
        everything = series_in(study)[1]
        kind = "MR" if modality == "mr" else "CT"
        series = [one for one in everything if one.modality == kind and not one.why_unusable and not one.is_synthetic]

    def predict(uids: set[str]) -> None:
        if not uids:
            remedy = "If one of them is, give --rules that select it." if series else "Give a study that has one."
            raise Refusal(f"No {modality.upper()} is selected in {study}, which holds {listed(everything)}. {remedy}")
        chosen = listed([one for one in series if one.uid in uids])
        if len(uids) > 1:
            raise Refusal(f"{len(uids)} series of {study} are selected: {chosen}. Give --rules that select one.")
        logger.info(f"Selected {chosen}.")
        jobs.predict(modality, study, output / DEPLOYED, models, method, settings | {"series": uids.pop()})

    application = SyntheticCTApp(study, series, rules, predict)
    set_log_level(LogLevel.OFF)
    with leniently(), _refusing_rules(rules_file):
        application.run()
    if application.synthesis.error:
        raise application.synthesis.error


def _default_rules(modality: str) -> dict[str, Any]:
    signs = CONE_BEAM if modality == "cbct" else {"Modality": "MR"}
    return {"selections": [{"name": name, "conditions": {name: words}} for name, words in signs.items()]}


def _read_rules(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise Refusal(f"The rules {path} do not exist. Check the path.")
    rules = read_json(path)
    selections = rules.get("selections") if isinstance(rules, dict) else None
    if not (
        isinstance(selections, list)
        and selections
        and all(isinstance(one, dict) and isinstance(one.get("conditions"), dict) for one in selections)
    ):
        example = '{"selections": [{"name": "scan", "conditions": {"SeriesNumber": 3}}]}'
        raise Refusal(f"{path} holds no selection rules. Write them as in {example}.")
    return dict(rules)


@contextmanager
def _refusing_rules(path: Path | None) -> Iterator[None]:
    logging.getLogger().setLevel(logging.WARNING)  # the selector would log the patient's attributes
    try:
        yield
    except (NotImplementedError, AttributeError, ValueError, re.error) as error:
        if path is None:
            raise
        raise Refusal(f"The rules in {path} cannot be applied ({str(error).splitlines()[0]}). Correct them.") from None
