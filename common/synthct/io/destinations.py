"""Where a synthetic CT may be written. Free of heavy imports, so that a bad path is refused at once."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from synthct.errors import Refusal
from synthct.files import check_output, check_output_folder, read_json
from synthct.io.folders import is_dicom
from synthct.io.formats import DICOM, WRITABLE, output_format, scan_stem
from synthct.qa import ACCEPTANCE_FILE, FAILED_FILE, OWN_FILES, RECORD_FILE

SIGNATURE = "SYNTHCT"  # in the file meta information of each slice that we write
VIEW_MASK_ENDING, REPORT_ENDING = "_fov_mask", "_qa"
SERIES_ENDING = ".dicom"  # stands for a series' extension in those two names
DEPLOYED = "sct"  # the series' folder in a Deploy application's output


def check_destination(path: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, a file or a series' folder that cannot or must not be written."""
    inputs = list(inputs)
    if output_format(path) == DICOM:
        check_output_folder(path, overwrite, inputs)
        others_files(path)
    else:
        check_output(path, overwrite, inputs)
    check_output(view_mask_path(path), overwrite, inputs)
    check_report(report_path(path), "predict", overwrite, inputs)


def check_report(folder: Path, command: str, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Even on request, a command replaces only a report of its own."""
    if (folder / ACCEPTANCE_FILE).exists():
        raise Refusal(f"{folder} holds an accepted commissioning, which is kept. Choose a new folder.")
    inputs = list(inputs)
    for name in OWN_FILES:
        check_output(folder / name, overwrite, inputs)
    there = [name for name in OWN_FILES if (folder / name).exists()]
    if there and _command_of(_read_report(folder)) != command:
        raise Refusal(f"{folder / there[0]} is no report of synthct {command}, and is kept. Choose another name.")


def _read_report(folder: Path) -> dict[str, Any]:
    """Empty unless the folder holds one of ours."""
    with suppress(Refusal, OSError):
        report = read_json(folder / RECORD_FILE)
        if isinstance(report, dict) and report.keys() >= {"format_version", "verdict", "settings"}:
            return report
    return {}


def _command_of(report: dict[str, Any]) -> str | None:
    if not report:
        return None
    if "cases" in report:
        return "commission"
    return "check" if "mask" in report["settings"] else "predict"


def report_path(output: Path) -> Path:
    """The folder of a result's report."""
    return Path(f"{_base(output)}{REPORT_ENDING}")


def view_mask_path(output: Path) -> Path:
    """Where the mask goes that tells which voxels were seen."""
    return Path(f"{_base(output)}{VIEW_MASK_ENDING}.nii.gz")


def _base(output: Path) -> Path:
    """The start of the names beside a result: its stem, unless the same name in another format has taken that."""
    output = Path(os.path.abspath(output)) if output.name in ("", "..") else output  # noqa: PTH100 (keeps links)
    stem, own_format = output.with_name(scan_stem(output)), output_format(output)
    whole = Path(f"{output}{SERIES_ENDING}") if own_format == DICOM else output
    if _is_used(whole):
        return whole
    if stated := _read_report(Path(f"{stem}{REPORT_ENDING}")).get("result_format"):
        return stem if stated == own_format else whole
    namesakes = (Path(f"{stem}{suffix}") for suffix in ("", *WRITABLE) if (suffix or DICOM) != own_format)
    return whole if _is_used(stem) and any(path.exists() for path in namesakes) else stem


def _is_used(base: Path) -> bool:
    return Path(f"{base}{REPORT_ENDING}", RECORD_FILE).exists() or Path(f"{base}{VIEW_MASK_ENDING}.nii.gz").exists()


def written_result(output: Path) -> Path:
    """Where the image lies that was predicted to this name. One that failed its check is beside its report."""
    if output.exists() or not (failed := report_path(output) / FAILED_FILE).exists():
        return output
    return failed


def failed_results(folder: Path) -> dict[Path, str]:
    """The images in a folder's reports that failed their check, with the stems that they were to have."""
    endings = "|".join(map(re.escape, (SERIES_ENDING, *WRITABLE)))
    paths = sorted(folder.glob(f"*{REPORT_ENDING}/{FAILED_FILE}"))
    return {path: re.sub(f"({endings})?{REPORT_ENDING}$", "", path.parent.name) for path in paths}


def others_files(folder: Path) -> list[Path]:
    """What lies in a series' folder besides our own slices. Other DICOM would get mixed with the new series."""
    others = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if not is_dicom(path):
            others.append(path)
            continue
        with path.open("rb") as file:
            if SIGNATURE.encode() not in file.read(400):
                raise Refusal(f"{folder} holds DICOM files that synthct did not write. Choose another folder.")
    return others
