"""What a scan keeps of its DICOM source: whose it is, and which images it came from."""

import json
import re
import unicodedata
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from pydicom import dcmread

from synthct.dicom.frames import Frame, as_words
from synthct.dicom.series import Series
from synthct.dicom.stack import Stack

KEPT = (
    "SpecificCharacterSet",
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "PatientAge",
    "PatientSize",
    "PatientWeight",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "StudyInstanceUID",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "StudyDescription",
    "AccessionNumber",
    "ReferringPhysicianName",
    "FrameOfReferenceUID",
    "PositionReferenceIndicator",
    "PatientPosition",
    "Laterality",
    "SeriesNumber",
)
SIEMENS_IMAGE_TYPE = (0x0021, 0x1175)  # from XA on, the corrections are told here and not in ImageType


@dataclass(frozen=True)
class Origin:
    """It travels through transforms as JSON text, which collation and caches leave alone.

    Attributes:
        attributes: Those of ``KEPT`` that have a value.
        stored: In hexadecimal, the bytes of those that are not plain ASCII.
        marks: What the scanner says of the image's kind and its corrections.
        images: Each slice's SOP class, its instance and any frame's number, in the order of ``heights``.
        heights: Where each lies along ``normal``, a direction in RAS.
    """

    modality: str
    attributes: dict[str, str]
    stored: dict[str, str]
    marks: list[str]
    is_lossy: bool
    is_synthetic: bool
    images: list[list[str]]
    normal: list[float]
    heights: list[float]

    @classmethod
    def of(cls, series: Series, stack: Stack) -> Self:
        frames = [copies[0] for copies in stack.slices]
        texts = {keyword: "\\".join(frames[0].words(keyword)) for keyword in KEPT}
        normal = stack.affine[:3, 2] / np.linalg.norm(stack.affine[:3, 2])
        return cls(
            series.modality,
            {keyword: text for keyword, text in texts.items() if text.strip("^")},
            _stored(frames[0]),
            _marks(frames[0]),
            any(frame.header.get("LossyImageCompression") == "01" for frame in frames),
            series.is_synthetic,
            [_reference(frame) for frame in frames],
            normal.tolist(),
            [float(frame.position * (-1, -1, 1) @ normal) for frame in frames],
        )

    @classmethod
    def from_json(cls, text: str | None) -> Self | None:
        return cls(**json.loads(text)) if text else None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def differences_from(self, other: "Origin") -> list[str]:
        """What tells that two scans are different patients'. Systems differ in how they spell one name."""
        first, second = self.attributes, other.attributes
        stated = [name for name in ("PatientID", "PatientBirthDate") if name in first and name in second]
        found = [name for name in stated if first[name].casefold() != second[name].casefold()]
        names = sorted((_name_parts(one.get("PatientName", "")) for one in (first, second)), key=len)
        return found + ["PatientName"] * (not names[0] <= names[1])


def _stored(frame: Frame) -> dict[str, str]:
    """The file is read again, since pydicom forgets a value's bytes once it has decoded them."""
    header = dcmread(frame.path, stop_before_pixels=True, force=True, specific_tags=list(KEPT))
    values = {keyword: header.get_item(keyword).value for keyword in KEPT if keyword in header}
    return {
        keyword: value.hex()
        for keyword, value in values.items()
        if isinstance(value, bytes) and (not value.isascii() or b"\x1b" in value)
    }


def _marks(frame: Frame) -> list[str]:
    words = [word for keyword in ("ImageType", "FrameType", "VolumetricProperties") for word in frame.words(keyword)]
    items = (item for groups in frame.groups for element in groups if element.VR == "SQ" for item in element.value)
    for dataset in (frame.header, *items):
        if SIEMENS_IMAGE_TYPE in dataset:
            words += as_words(dataset[SIEMENS_IMAGE_TYPE].value)
    return sorted({word.upper() for word in words})


def _reference(frame: Frame) -> list[str]:
    uids = [str(frame.header.get(name) or "") for name in ("SOPClassUID", "SOPInstanceUID")]
    return [*uids, str(frame.index + 1)] if int(frame.header.get("NumberOfFrames") or 1) > 1 else uids


def _name_parts(name: str) -> set[str]:
    letters = unicodedata.normalize("NFKD", name.casefold())
    return set(re.findall(r"[^\W_]+", "".join(letter for letter in letters if not unicodedata.combining(letter))))
