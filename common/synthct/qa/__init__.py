"""Judging one synthetic CT without a true CT. This module is free of heavy imports."""

from dataclasses import dataclass, field

PASS, REVIEW, FAIL = VERDICTS = ("pass", "review", "fail")
UNCHECKED, SLICE_UNCHECKED = "unchecked", "A single slice cannot be checked."
UNCERTAINTY_FILE, FAILED_FILE = "uncertainty.nii.gz", "failed.nii.gz"
ACCEPTANCE_FILE = "acceptance.json"
REPORT_FILES = ("report.html", "report.json", "report.csv")
OWN_FILES = (*REPORT_FILES, UNCERTAINTY_FILE, FAILED_FILE)


@dataclass(frozen=True)
class Finding:
    """One check's verdict, with its reason in plain words and what it measured."""

    check: str
    verdict: str
    text: str
    figures: dict[str, float] = field(default_factory=dict)


def worst(findings: list[Finding]) -> str:
    return max((finding.verdict for finding in findings), key=VERDICTS.index, default=PASS)


def concerns(findings: list[Finding]) -> list[Finding]:
    """Those that do not pass, the failures first."""
    return [finding for verdict in (FAIL, REVIEW) for finding in findings if finding.verdict == verdict]


def reasons(findings: list[Finding]) -> list[str]:
    return [finding.text for finding in concerns(findings)]
