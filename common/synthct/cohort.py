"""Finding cases: one case's folder, a folder of cases, or a SynthRAD download."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from synthct.dicom.survey import is_image
from synthct.errors import Refusal
from synthct.io.destinations import REPORT_ENDING, VIEW_MASK_ENDING, failed_results
from synthct.io.folders import walk
from synthct.io.formats import scan_stem, scan_suffix
from synthct.qa import RECORD_FILE

ROLES = ("cbct", "mr", "ct", "mask")
NOT_CASES = {"overview", "overviews"}
NOT_A_SCAN = re.compile(
    r"mask(?!ed)|(?<![a-z])(labels?|stable|seg|segmentation|rtstruct|rtdose|sct|cbct|roi|gtv|ctv|ptv)(?![a-z])"
)
VISIT = re.compile(
    r"(?:^|(?<=[\d_. /-]))[_. -]?(?:fraction|frac|fx|day|week|visit|session|ses|cbct)[_. -]?\d+$", re.IGNORECASE
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """One folder's scans by role. ``name`` is the folder's, with its parents' in front where names repeat."""

    name: str
    folder: Path
    files: dict[str, Path]

    def inputs(self, **roles: str) -> dict[str, Path]:
        """The files that it has of the given roles, under the given keys."""
        return {key: self.files[role] for key, role in roles.items() if role in self.files}


def scans_below(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder under ``root`` with its scans, which are files and DICOM folders, in a fixed order."""
    for folder, subfolders, files in walk(root):
        scans = [file for file in files if scan_suffix(file)]
        if folder == root and is_series(root):
            yield root, [root]
            return
        subfolders[:] = [name for name in subfolders if name.lower() not in NOT_CASES and not _is_report(folder / name)]
        series = [name for name in subfolders if is_series(folder / name)]
        subfolders[:] = [name for name in subfolders if name not in series]
        converted = {scan_stem(file).lower() for file in scans}
        yield folder, sorted(scans + [folder / name for name in series if name.lower() not in converted])


def _is_report(folder: Path) -> bool:
    return folder.name.endswith(REPORT_ENDING) and (folder / RECORD_FILE).is_file()


def is_series(folder: Path) -> bool:
    """Whether a folder is one DICOM scan: it holds slices and no other scan, or is a role's and leads to some."""
    for _, subfolders, files in walk(folder):
        if any(map(scan_suffix, files)):
            return False
        if any(map(is_image, files)):
            return True
        if len(subfolders) != 1 or folder.name.lower() not in (*ROLES, "sct"):
            break
    return False


def find_cases(root: Path, *wanted: str) -> list[Case]:
    """The folders under ``root`` that hold a scan named for one of the ``wanted`` roles. None is a refusal."""
    found = {}
    for folder, scans in scans_below(root):
        files: dict[str, Path] = {}
        for path in scans:
            if (role := scan_stem(path).lower()) in ROLES and files.setdefault(role, path) != path:
                raise Refusal(f"{folder} holds both {files[role].name} and {path.name}. Keep one of them.")
        if files.keys() & set(wanted):
            found[folder] = files
    if not found:
        names = " or ".join(f"{role}.nii.gz" for role in wanted)
        raise Refusal(
            f"{root} holds no cases. Each case is a folder with {names} (or .nii, .mha, .mhd, .nrrd), "
            "or with a DICOM folder so named."
        )

    names_by_folder = {folder: Path(os.path.abspath(folder)).name for folder in found}  # noqa: PTH100 (keeps links)
    if max(Counter(name.casefold() for name in names_by_folder.values()).values()) > 1:
        names_by_folder |= {folder: folder.relative_to(root).as_posix() for folder in found if folder != root}
    return [Case(names_by_folder[folder], folder, files) for folder, files in found.items()]


def find_synthetic(root: Path, cases: list[Case]) -> dict[str, Path]:
    """By case, the scans under ``root`` that are named ``CASE/sct``, ``CASE`` or ``sct_CASE``. Failed ones count."""
    found: dict[str, Path] = {}
    for folder, scans in scans_below(root):
        for path, stem in ({path: scan_stem(path) for path in scans} | failed_results(folder)).items():
            if stem.endswith(VIEW_MASK_ENDING):
                continue
            claimed = re.fullmatch(r"sct|sct[_-](.+)|(.+)[_-]sct", stem, re.IGNORECASE)
            own_name = claimed[1] or claimed[2] if claimed else stem
            place = (folder.absolute() / (own_name or "")).as_posix()
            names = [case.name for case in cases if place.endswith(f"/{case.name}")]
            if not names and len(cases) == 1 and folder == root and not own_name:
                names = [cases[0].name]
            if not names and claimed:
                logger.warning(f"{path} belongs to none of the cases, and is left out.")
            elif names and found.setdefault(name := max(names, key=len), path) != path:
                raise Refusal(f"Both {found[name]} and {path} are synthetic CTs of {name}. Name a folder with one.")
    if not found:
        example = cases[0].name
        raise Refusal(
            f"{root} holds no synthetic CT of any case. Name them like {example}/sct.nii.gz or {example}.nii.gz."
        )
    return found
