"""One image plane, whether it is a file of its own or a frame of an enhanced multi-frame file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset, FileDataset
from pydicom.multival import MultiValue

from synthct.errors import Refusal

# Where an enhanced file keeps what a classic one has at its top level.
FUNCTIONAL_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "RescaleType": "PixelValueTransformationSequence",
    "VolumetricProperties": "MRImageFrameTypeSequence",
    "FrameType": "MRImageFrameTypeSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "DiffusionBValue": "MRDiffusionSequence",
    "TemporalPositionIndex": "FrameContentSequence",
    "StackID": "FrameContentSequence",
}


@dataclass(frozen=True, eq=False)
class Frame:
    header: FileDataset
    index: int = 0

    @property
    def path(self) -> Path:
        return Path(str(self.header.filename))

    @cached_property
    def position(self) -> np.ndarray:
        """The first pixel's centre, in LPS millimetres."""
        return self.numbers("ImagePositionPatient", 3)

    @cached_property
    def orientation(self) -> np.ndarray:
        """The direction of a row, then that of a column."""
        return self.numbers("ImageOrientationPatient", 6)

    @cached_property
    def groups(self) -> list[Dataset]:
        """In an enhanced file, the frame's own functional groups and then the shared ones."""
        own = self.header.get("PerFrameFunctionalGroupsSequence") or []
        return [*own[self.index : self.index + 1], *(self.header.get("SharedFunctionalGroupsSequence") or [])]

    def words(self, keyword: str) -> list[str]:
        """An attribute's values as text."""
        return as_words(self.get(keyword))

    def get(self, keyword: str) -> Any:
        """An attribute's value for this frame, or None if it is absent or empty."""
        for groups in self.groups if keyword in FUNCTIONAL_GROUPS else []:
            for item in groups.get(FUNCTIONAL_GROUPS[keyword]) or []:
                if item.get(keyword) not in (None, ""):
                    return item.get(keyword)
        return None if (value := self.header.get(keyword)) == "" else value

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        try:
            values = np.array(self.get(keyword), dtype=float).reshape(count)
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if not np.isfinite(values).all():
            raise Refusal(f"{self.path} has no valid {keyword}, which cannot be guessed. Export the series again.")
        return values


def as_words(value: Any) -> list[str]:
    """A private attribute of a file in implicit VR comes as bytes."""
    if isinstance(value, bytes):
        value = value.decode("latin-1").split("\\")
    values = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
    return [str(one).strip(" \0") for one in values]


def frames_of(header: FileDataset) -> list[Frame]:
    count = int(header.get("NumberOfFrames") or 1)
    if count > 1 and len(header.get("PerFrameFunctionalGroupsSequence") or []) != count:
        raise Refusal(f"{Frame(header).path} does not say where each of its {count} frames lies. Export it as slices.")
    return [Frame(header, index) for index in range(count)]
