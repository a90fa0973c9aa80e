"""Putting a result's report in place, and taking an earlier result away."""

import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from synthct.files import scratch_beside, written_whole
from synthct.io.destinations import others_files, report_path, view_mask_path
from synthct.qa import EARLIER_FILE, FAILED_FILE, OWN_FILES, RECORD_FILE, REPORT_FILES, UNCERTAINTY_FILE


@contextmanager
def staged_report(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files take the place of an earlier report's once the block has ended well."""
    with scratch_beside(folder) as staged:
        yield staged
        new = sorted(staged.iterdir(), key=lambda path: path.name != RECORD_FILE)  # which tells whose the others are
        kept = {RECORD_FILE, EARLIER_FILE} if (staged / FAILED_FILE).exists() else {RECORD_FILE}
        for name in set(OWN_FILES) - kept:
            (folder / name).unlink(missing_ok=True)
        for path in new:
            folder.mkdir(exist_ok=True)
            shutil.move(path, folder / path.name)
        if not new:
            (folder / RECORD_FILE).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()


def archive_result(output: Path, archive: Path) -> None:
    """Pack an earlier result with its report, if there is one. In a zip, it is neither lost nor taken for today's."""
    if not (files := _files_of(output)):
        return
    beside = [view_mask_path(output), *(report_path(output) / name for name in (*REPORT_FILES, UNCERTAINTY_FILE))]
    with (
        written_whole(archive) as staged,
        zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as packed,
    ):
        for path in filter(Path.exists, files + beside):
            packed.write(path, path.name if path.parent == output.parent else f"{path.parent.name}/{path.name}")


def remove_result(output: Path) -> None:
    for path in _files_of(output):
        path.unlink()
    with suppress(OSError):  # a series' folder stays if it holds the user's files
        output.rmdir()


def _files_of(output: Path) -> list[Path]:
    """The file itself, or the slices that we wrote there."""
    return [output] if output.is_file() else sorted(set(output.glob("*")) - set(others_files(output)))
