"""Looking through users' folders. Free of heavy imports, so that a bad path is refused at once."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from synthct.errors import Refusal

# Old systems leave out the preamble, and begin with one of the first attributes.
BARE_DICOM = re.compile(
    rb"\x02\x00[\x00\x01]\x00(UL|OB)|\x08\x00[\x00\x01\x05\x08\x16]\x00(UL|CS|UI|.\x00\x00\x00)", re.S
)


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[Path]]]:
    """Each folder with its subfolders' names and its files, in a fixed order and without hidden ones.

    Links are followed. A name that the caller takes from the list is not entered.
    """
    if not root.is_dir():
        raise Refusal(f"{root} is not a folder. Check the path.")

    def fail(error: OSError) -> None:
        raise error

    for name, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        if name != str(root) and folder.resolve() in {above.resolve() for above in folder.absolute().parents}:
            subfolders.clear()  # a link to a folder above itself
            continue
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith(".") and sub.lower() != "__macosx")
        yield folder, subfolders, [folder / file for file in sorted(files) if not file.startswith(".")]


def is_dicom(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(132)
    return start[128:] == b"DICM" or BARE_DICOM.match(start) is not None
