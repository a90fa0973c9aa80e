"""Judging one synthetic CT without a true CT. This module is free of heavy imports."""

from dataclasses import dataclass, field

PASS, REVIEW, FAIL = VERDICTS = ("pass", "review", "fail")
NOT_CHECKED = "not checked"  # of one check. It is listed, and leaves the verdict as it is.
UNCHECKED, SLICE_UNCHECKED = "unchecked", "A single slice cannot be checked."
UNCERTAINTY_FILE, FAILED_FILE, EARLIER_FILE = "uncertainty.nii.gz", "failed.nii.gz", "earlier.zip"
FAILED_VIEW_FILE = "failed_fov_mask.nii.gz"
ACCEPTANCE_FILE = "acceptance.json"
PAGE_FILE, RECORD_FILE, TABLE_FILE = REPORT_FILES = ("report.html", "report.json", "report.csv")
OWN_FILES = (*REPORT_FILES, UNCERTAINTY_FILE, FAILED_FILE, FAILED_VIEW_FILE, EARLIER_FILE)


@dataclass(frozen=True)
class Place:
    """Something that a check found, which the report marks. ``centre_mm`` is in DICOM's patient coordinates."""

    what: str
    size: str
    centre_mm: tuple[float, ...]
    radius_mm: float

    def __str__(self) -> str:
        x, y, z = (round(mm) for mm in self.centre_mm)
        return f"{self.what} ({self.size}, at x {x}, y {y}, z {z} mm)"


@dataclass(frozen=True)
class Finding:
    """One check's verdict, with its reason in plain words, what it measured, and where."""

    check: str
    verdict: str
    text: str
    figures: dict[str, float] = field(default_factory=dict)
    places: list[Place] = field(default_factory=list)


def worst(findings: list[Finding]) -> str:
    return next((finding.verdict for finding in concerns(findings)), PASS)


def concerns(findings: list[Finding]) -> list[Finding]:
    """Those that fail, and then those that are for review."""
    return [finding for verdict in (FAIL, REVIEW) for finding in findings if finding.verdict == verdict]


def reasons(findings: list[Finding]) -> list[str]:
    return [finding.text for finding in concerns(findings)]


def not_checked(findings: list[Finding]) -> list[str]:
    """The names of the checks that could not be made."""
    return list(dict.fromkeys(finding.check for finding in findings if finding.verdict == NOT_CHECKED))
