"""Where prepared cases and their key may go. Free of heavy imports, so that a bad path is refused at once."""

import csv
from contextlib import suppress
from pathlib import Path

from synthct.errors import Refusal
from synthct.files import check_output

RECORD = "case.json"
KEY_COLUMNS = ("case", "outcome", "scan", "ct")


def check_places(root: Path, output: Path, key_file: Path | None, overwrite: bool) -> None:
    if output.resolve().is_relative_to(root.resolve()) or root.resolve().is_relative_to(output.resolve()):
        raise Refusal(f"{output} and {root} lie within each other. Keep prepared cases apart from the raw scans.")
    check_output(output / RECORD, overwrite=False)
    if key_file:
        if key_file.resolve().is_relative_to(output.resolve()):
            raise Refusal(f"{key_file} would put patients' folder names among the prepared cases. Keep it elsewhere.")
        check_output(key_file, overwrite or read_key(key_file) is not None)


def read_key(path: Path) -> list[list[str]] | None:
    """The rows of a key that we wrote, or None for any other file."""
    if not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", newline="") as file, suppress(UnicodeDecodeError, csv.Error):
        rows = csv.reader(file)
        if next(rows, None) == list(KEY_COLUMNS):
            return list(filter(None, rows))
    return None
