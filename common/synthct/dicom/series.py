"""The series in a folder, and which of their images are slices."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileDataset
from pydicom.uid import generate_uid

from synthct.dicom.frames import Frame, frames_of
from synthct.dicom.survey import Survey, survey
from synthct.dicom.volumes import volumes_of
from synthct.errors import Refusal

MODALITIES = {"CT": "CT", "CBCT": "CT", "MR": "MR"}
NOT_SLICES = {"LOCALIZER": "a localizer", "MOSAIC": "a mosaic", "PROJECTION IMAGE": "projections"}
SAME_DIRECTION = 2e-3  # of a direction cosine: rounding, and under half a pixel across a slice
ALIKE = (  # in all slices of one series
    *("PatientID", "PatientName", "Modality", "SOPClassUID", "Manufacturer", "StudyDate", "StudyTime"),
    *("SeriesNumber", "SeriesDescription", "SeriesDate", "SeriesTime", "Rows", "Columns", "PixelSpacing"),
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Series:
    """One patient's objects with one SeriesInstanceUID, or one of the several volumes that they hold.

    Attributes:
        series_uid: The headers' own, or one that stands in for it where they have none in common.
        volume: The name of that volume, whose slices are ``frames``.
    """

    headers: list[FileDataset]
    series_uid: str
    volume: str = ""
    frames: list[Frame] | None = None

    @property
    def uid(self) -> str:
        return self._with_volume(self.series_uid)

    @property
    def series_number(self) -> str:
        number = str(self.headers[0].get("SeriesNumber", "")).strip()
        return str(int(number)) if number.isdecimal() else ""

    @property
    def number(self) -> str:
        return self._with_volume(self.series_number)

    def _with_volume(self, name: str) -> str:
        return f"{name}/{self.volume}" if name and self.volume else name

    @property
    def is_synthetic(self) -> bool:
        """Whether it is a synthetic CT. A planning system that exports ours again keeps at least one of these."""
        signs = {
            "SoftwareVersions": "synthct ",
            "DerivationDescription": "by synthct",
            "SeriesDescription": "synthetic CT",
        }
        return any(words in str(self.headers[0].get(keyword)) for keyword, words in signs.items())

    def volumes(self) -> list["Series"]:
        """Itself, unless it holds several."""
        try:
            named = {} if self.why_unusable else volumes_of(self.planes[0])
        except Refusal:  # it is told if this series is read
            named = {}
        if len(named) < 2:
            return [self]
        return [
            Series(list({id(frame.header): frame.header for frame in frames}.values()), self.series_uid, name, frames)
            for name, frames in sorted(named.items())
        ]

    @property
    def modality(self) -> str:
        """``CT``, which a CBCT is too, ``MR``, or what else the header says."""
        stated = _printable(self.headers[0].get("Modality")).upper()
        return MODALITIES.get(stated, stated or "unknown")

    @cached_property
    def planes(self) -> list[list[Frame]]:
        """The slices by their orientation, the most common first."""
        planes: list[list[Frame]] = []
        everything = (frame for header in self.headers if not _not_a_slice(header) for frame in frames_of(header))
        for frame in self.frames or everything:
            alike = (one for one in planes if np.abs(one[0].orientation - frame.orientation).max() < SAME_DIRECTION)
            if (plane := next(alike, None)) is None:
                planes.append([frame])
            else:
                plane.append(frame)
        return sorted(planes, key=len, reverse=True)

    @cached_property
    def why_unusable(self) -> str | None:
        """What it is, if it was never meant as a volume. A volume with a fault is usable, and refused when read."""
        if self.modality not in MODALITIES:
            return "no CT or MR"
        if all(kinds := [_not_a_slice(header) for header in self.headers]):
            return kinds[0]
        try:
            sizes = [len(plane) for plane in self.planes]
        except Refusal:
            return None
        if len(sizes) > 1 and sizes[0] < 0.7 * sum(sizes):
            return "in several planes"
        return "a single slice" if sizes[0] == 1 else None

    def slices(self) -> list[Frame]:
        """Reformats often begin with one picture in another plane, which shows where the rest lie."""
        main, *others = self.planes
        if not others:
            return main
        stray = others[0][0]
        normals = [np.cross(*frame.orientation.reshape(2, 3)) for frame in (main[0], stray)]
        if sum(map(len, others)) > 1 or abs(normals[0] @ normals[1]) > 0.8:
            raise Refusal(f"{stray.path} has another orientation than the rest of its series. Export one stack.")
        logger.info(f"Series {self.number} has one picture in another plane, which is left out.")
        return main

    def describe(self, by_uid: bool = False) -> str:
        count = len(self.frames or []) or sum(int(header.get("NumberOfFrames") or 1) for header in self.headers)
        facts = [self.modality, f"{count} images" * (count > 1), self.why_unusable]
        if description := _printable(self.headers[0].get("SeriesDescription")):
            facts.append(f'"{description}"')
        label = f"{self.number} = {self.uid}" if by_uid and self.number else self.number or self.uid
        return f"{_printable(label, 160)} ({', '.join(filter(None, facts))})"


def _by_series(headers: list[FileDataset]) -> dict[str, list[FileDataset]]:
    """By UID. An anonymiser may have emptied that, or given each slice its own. Such slices go by what they share."""
    uids = [str(header.get("SeriesInstanceUID") or "") for header in headers]
    counts, grouped, loose = Counter(uids), defaultdict(list), defaultdict(list)
    for uid, header in zip(uids, headers, strict=True):
        is_lone_slice = counts[uid] == 1 and not _not_a_slice(header) and int(header.get("NumberOfFrames") or 1) == 1
        if uid and not is_lone_slice:
            grouped[uid].append(header)
        else:
            loose[generate_uid(entropy_srcs=[repr([str(header.get(keyword)) for keyword in ALIKE])])].append(header)
    for stand_in, alike in loose.items():
        own = str(alike[0].get("SeriesInstanceUID") or "")
        grouped[own if own and len(alike) == 1 else stand_in] = alike
    return grouped


def series_in(path: Path) -> tuple[Survey, list[Series]]:
    """Every series under ``path``, usable or not. None is a refusal."""
    found = survey(path)
    volumes = (one for uid, headers in _by_series(found.headers).items() for one in Series(headers, uid).volumes())
    everything = sorted(volumes, key=lambda series: (int(series.series_number or 0), series.uid))
    if not everything:
        if found.damaged:
            raise Refusal(f"{found.damaged[0]} is cut short or damaged. Copy or export it again.")
        raise Refusal(f"{path} holds no DICOM files. Name the folder that holds the series, or a scan's file.")
    return found, everything


def _not_a_slice(header: Dataset) -> str | None:
    if "Rows" not in header or header.get("SamplesPerPixel", 1) != 1:
        return "no grey-scale image"
    if "Secondary Capture" in getattr(header.get("SOPClassUID"), "name", "") and "ImagePositionPatient" not in header:
        return "a screen capture"
    return next((kind for word, kind in NOT_SLICES.items() if word in (header.get("ImageType") or "")), None)


def _printable(text: object, length: int = 64) -> str:
    """A header's text without what a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text or ""))[:length].strip()
