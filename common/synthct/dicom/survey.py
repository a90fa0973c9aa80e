"""The DICOM files in a folder, told by their content. No pixels are read here."""

import itertools
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom.dataset import FileDataset

from synthct.errors import Refusal
from synthct.io.folders import is_dicom, walk
from synthct.io.limits import MAX_FILES


@dataclass(frozen=True)
class Survey:
    """``headers`` has each DICOM object, ``damaged`` the DICOM files that do not parse, and ``others`` the rest."""

    headers: list[FileDataset]
    damaged: list[Path]
    others: list[Path]

    def lost_beside(self, slices: list[Path]) -> list[Path]:
        """The unreadable files that may have been more of these slices, since they lie with them."""
        folders, forms = {path.parent for path in slices}, {_form(path) for path in slices}
        lookalikes = [path for path in self.others if _form(path) in forms]
        return [path for path in self.damaged if path.parent in folders] + lookalikes


def survey(path: Path) -> Survey:
    """Survey one file, or a folder at any depth. A DICOMDIR stands for its folder."""
    root = path.parent if path.name.upper() == "DICOMDIR" else path
    below = (file for _, _, files in walk(root) for file in files) if root.is_dir() else iter([root])
    files = list(itertools.islice(below, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise Refusal(f"{root} holds over {MAX_FILES:,} files, which is the limit. Name the series' own folder.")
    found = Survey([], [], [])
    for file in files:
        if file.name.upper() == "DICOMDIR" or not is_dicom(file):
            found.others.append(file)
        elif (header := read_header(file)) is None:
            found.damaged.append(file)
        else:
            found.headers.append(header)
    return found


def read_header(file: Path) -> FileDataset | None:
    """None for an image whose header is cut short or garbled."""
    with leniently(), file.open("rb") as stream:
        try:
            header = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
            return header if header.get("Rows") or not _says_image(header) else None
        except Exception:  # pydicom fails on garbled bytes in many ways
            return None


def is_image(file: Path) -> bool:
    """Whether a file is a CT or MR image in DICOM, whole or not."""
    if file.name.upper() == "DICOMDIR" or not is_dicom(file):
        return False
    with leniently():
        return (header := read_header(file)) is None or _says_image(header)


def _says_image(header: FileDataset) -> bool:
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return not kind or re.search(r"\b(CT|MR) Image", kind.name) is not None


@contextmanager
def leniently() -> Iterator[None]:
    """Real headers break many small rules, and pydicom's complaints would quote patients' details."""
    if pydicom.__version__.startswith("2."):
        raise Refusal("DICOM needs pydicom 3, and MONAI Label's environment has 2. Give NIfTI, MetaImage or NRRD.")
    logger = logging.getLogger("pydicom")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"), pydicom.config.disable_value_validation():
            yield
    finally:
        logger.disabled = was_disabled


def _form(path: Path) -> Path:
    """A path without its numbers: ``IM#.dcm``."""
    return path.with_name(re.sub(r"[\da-f]*\d[\da-f]*", "#", path.name))
