"""What a scan keeps of its DICOM source: whose it is, and which images it came from."""

import json
import re
import unicodedata
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from pydicom.multival import MultiValue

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
    "ImageType",
)


@dataclass(frozen=True)
class Origin:
    """It travels through transforms as JSON text, which collation and caches leave alone.

    Attributes:
        attributes: Those of ``KEPT`` that have a value.
        images: Each slice's SOP class and instance, in the order of ``heights``.
        heights: Where each lies along ``normal``, a direction in RAS.
    """

    modality: str
    attributes: dict[str, str]
    is_lossy: bool
    images: list[list[str]]
    normal: list[float]
    heights: list[float]

    @classmethod
    def of(cls, series: Series, stack: Stack) -> Self:
        frames = [copies[0] for copies in stack.slices]
        values = {keyword: frames[0].header.get(keyword) for keyword in KEPT}
        texts = {
            keyword: "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value).strip()
            for keyword, value in values.items()
            if value is not None
        }
        normal = stack.affine[:3, 2] / np.linalg.norm(stack.affine[:3, 2])
        return cls(
            series.modality,
            {keyword: text for keyword, text in texts.items() if text.strip("^")},
            any(frame.header.get("LossyImageCompression") == "01" for frame in frames),
            [[str(frame.header.get(name) or "") for name in ("SOPClassUID", "SOPInstanceUID")] for frame in frames],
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


def _name_parts(name: str) -> set[str]:
    letters = unicodedata.normalize("NFKD", name.casefold())
    return set(re.findall(r"[^\W_]+", "".join(letter for letter in letters if not unicodedata.combining(letter))))
