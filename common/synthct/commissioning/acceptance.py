"""A physicist's acceptance of a commissioning, which alone takes the research-only label off a series."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from synthct.checks import check_format_version
from synthct.errors import Refusal
from synthct.files import check_output, read_json, sha256, write_json
from synthct.qa import ACCEPTANCE_FILE, PASS, RECORD_FILE
from synthct.site import check_text
from synthct.tolerances import LEAST_PATIENTS

FORMAT_VERSION = 1
RECORD, REPORT = ACCEPTANCE_FILE, RECORD_FILE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Acceptance:
    """``recipe`` is what made the commissioned images, as ``recipe_of`` gives it."""

    recipe: dict[str, Any]
    body_parts: list[str]
    words: str


def recipe_of(hashes: Sequence[str], ensemble: str | None) -> dict[str, Any]:
    """All that an image depends on besides the scan: the weights, and how an ensemble combines them."""
    return {"weights_sha256": sorted(hashes), "ensemble": ensemble}


def obstacles(report: Mapping[str, Any]) -> list[str]:
    """Why a commissioning's report cannot be accepted."""
    real = [case for case in report["cases"] if not case["is_simulated"]]
    least = max(LEAST_PATIENTS, *(limit["value"] for limit in report["tolerances"] if limit["name"] == "patients"))
    found = {
        "only a --model can be accepted, and these are another tool's images": not report["recipe"]["weights_sha256"],
        "it did not pass": report["verdict"] != PASS,
        f"it has {report['real_patients']} real patients, and needs {least:g}": report["real_patients"] < least,
        "dose was not calculated": any("photon" not in case["dvhs"] for case in real),
    }
    return [text for text, holds in found.items() if holds]


def accept(folder: Path, physicist: str, overwrite: bool) -> None:
    if not physicist.strip():
        raise Refusal("--physicist is empty. Give the name of the one who accepts.")
    check_text("--physicist", physicist, 64)
    report, digest = _read_report(folder)
    if found := obstacles(report):
        raise Refusal(f"The commissioning in {folder} cannot be accepted: {'; '.join(found)}.")
    check_output(folder / RECORD, overwrite)
    signed = {"physicist": physicist.strip(), "date": date.today().isoformat(), "report_sha256": digest}
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **signed, "recipe": report["recipe"]})
    print(folder / RECORD)


def read_acceptance(folder: Path) -> Acceptance:
    report, digest = _read_report(folder)
    if not (folder / RECORD).is_file():
        raise Refusal(f"The commissioning in {folder} has not been accepted. Run synthct accept, or leave it out.")
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or not record.keys() >= {"format_version", "physicist", "date", "report_sha256"}:
        raise Refusal(f"{folder / RECORD} is no record of an acceptance. Run synthct accept --overwrite.")
    check_format_version(folder / RECORD, record["format_version"], FORMAT_VERSION)
    if record["report_sha256"] != digest or obstacles(report):
        raise Refusal(f"The report in {folder} is not the one that was accepted. Restore it, or accept it again.")
    parts = sorted({case["qa"]["body_part"] for case in report["cases"] if not case["is_simulated"]})
    words = (
        f"commissioned on {report['real_patients']} patients, and accepted by {record['physicist']} on {record['date']}"
    )
    return Acceptance(report["recipe"], parts, words)


def matching(acceptances: Sequence[Acceptance], recipe: Mapping[str, Any], body_part: str) -> str:
    """In words, the acceptance that covers an image. Empty if there is none."""
    words = next((one.words for one in acceptances if one.recipe == recipe and body_part in one.body_parts), "")
    if acceptances and not words:
        logger.warning(f"The site has not accepted this model for a {body_part}, so the result is for research only.")
    return words


def _read_report(folder: Path) -> tuple[dict[str, Any], str]:
    report = read_json(folder / REPORT) if (folder / REPORT).is_file() else None
    if not isinstance(report, dict) or not report.keys() >= {
        "recipe",
        "cases",
        "verdict",
        "real_patients",
        "tolerances",
    }:
        raise Refusal(f"{folder} holds no commissioning. Name a folder that synthct commission has written.")
    check_format_version(folder / REPORT, report.get("format_version"), FORMAT_VERSION)
    return report, sha256(folder / REPORT)
