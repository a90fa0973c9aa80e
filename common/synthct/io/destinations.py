"""Where a synthetic CT may be written. Free of heavy imports, so that a bad path is refused at once."""

import os
from collections.abc import Iterable
from pathlib import Path

from synthct.errors import Refusal
from synthct.files import check_output, check_output_folder
from synthct.io.folders import is_dicom
from synthct.io.formats import DICOM, output_format, scan_stem
from synthct.qa import ACCEPTANCE_FILE, OWN_FILES

SIGNATURE = "SYNTHCT"  # in the file meta information of each slice that we write
VIEW_MASK_ENDING, REPORT_ENDING = "_fov_mask", "_qa"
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
    check_report(report_path(path), overwrite, inputs)


def check_report(folder: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    if (folder / ACCEPTANCE_FILE).exists():
        raise Refusal(f"{folder} holds an accepted commissioning, which is kept. Choose a new folder.")
    for name in OWN_FILES:
        check_output(folder / name, overwrite, inputs)


def clear_report(folder: Path) -> None:
    """Remove what told of an earlier result."""
    for name in OWN_FILES:
        (folder / name).unlink(missing_ok=True)


def clear_series(folder: Path) -> None:
    """Remove the slices that we wrote there."""
    for path in set(folder.glob("*")) - set(others_files(folder)):
        path.unlink()
    if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()


def report_path(output: Path) -> Path:
    """The folder of a result's report."""
    return _beside(output, REPORT_ENDING)


def view_mask_path(output: Path) -> Path:
    """Where the mask goes that tells which voxels were seen."""
    return _beside(output, f"{VIEW_MASK_ENDING}.nii.gz")


def _beside(output: Path, ending: str) -> Path:
    output = Path(os.path.abspath(output)) if output.name in ("", "..") else output  # noqa: PTH100 (keeps links)
    return output.with_name(scan_stem(output) + ending)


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
