"""Which of a folder's series is the scan."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileDataset

from synthct.dicom.frames import Frame, frames_of
from synthct.dicom.survey import Survey, survey
from synthct.errors import Refusal

MODALITIES = {"CT": "CT", "CBCT": "CT", "MR": "MR"}
NOT_SLICES = {"LOCALIZER": "a localizer", "MOSAIC": "a mosaic", "PROJECTION IMAGE": "projections"}
SAME_DIRECTION = 2e-3  # of a direction cosine: rounding, and under half a pixel across a slice
MOST_LISTED = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Series:
    """One patient's objects with one SeriesInstanceUID."""

    headers: list[FileDataset]

    @property
    def uid(self) -> str:
        return str(self.headers[0].get("SeriesInstanceUID", ""))

    @property
    def number(self) -> str:
        number = str(self.headers[0].get("SeriesNumber", "")).strip()
        return str(int(number)) if number.isdecimal() else ""

    @property
    def modality(self) -> str:
        """``CT``, which a CBCT is too, ``MR``, or what else the header says."""
        stated = _printable(self.headers[0].get("Modality")).upper()
        return MODALITIES.get(stated, stated or "unknown")

    @cached_property
    def planes(self) -> list[list[Frame]]:
        """The slices by their orientation, the most common first."""
        planes: list[list[Frame]] = []
        for frame in (frame for header in self.headers if not _not_a_slice(header) for frame in frames_of(header)):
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
        count = sum(int(header.get("NumberOfFrames") or 1) for header in self.headers)
        facts = [self.modality, f"{count} images" * (count > 1), self.why_unusable]
        if description := _printable(self.headers[0].get("SeriesDescription")):
            facts.append(f'"{description}"')
        label = f"{self.number} = {self.uid}" if by_uid and self.number else self.number or self.uid
        return f"{_printable(label, 80)} ({', '.join(filter(None, facts))})"


def series_in(path: Path) -> tuple[Survey, list[Series]]:
    """Every series under ``path``, usable or not. None is a refusal."""
    found = survey(path)
    grouped = defaultdict(list)
    for header in found.headers:
        grouped[str(header.get("SeriesInstanceUID"))].append(header)
    everything = sorted(map(Series, grouped.values()), key=lambda series: (int(series.number or 0), series.uid))
    if not everything:
        if found.damaged:
            raise Refusal(f"{found.damaged[0]} is cut short or damaged. Copy or export it again.")
        raise Refusal(f"{path} holds no DICOM files. Name the folder that holds the series, or a scan's file.")
    return found, everything


def choose_series(path: Path, choice: str | None = None, option: str = "--series") -> Series:
    """The one usable series under ``path``, or the one whose number or UID is ``choice``.

    Args:
        option: How the user makes that choice.
    """
    found, everything = series_in(path)
    candidates = everything
    if choice is not None:
        wanted = str(int(choice)) if (choice := choice.strip()).isdecimal() else choice
        if not (candidates := [series for series in everything if wanted and wanted in (series.number, series.uid)]):
            raise Refusal(f"{path} has no series {choice}. It holds {listed(everything)}. Choose with {option}.")
    usable = [series for series in candidates if series.why_unusable is None]
    if not usable:
        remedy = "Name the folder that holds all the slices." if path.is_file() else "Give a CT, CBCT or MR series."
        raise Refusal(f"{path} holds no volume to read, only series {listed(candidates)}. {remedy}")
    if len(usable) > 1:
        patients = len({_patient(series.headers[0]) for series in usable})
        whose = f" of {patients} patients" if patients > 1 else ""
        raise Refusal(
            f"{path} holds {len(usable)} image series{whose}: {listed(usable)}. "
            f"Choose one with {option} NUMBER or {option} UID."
        )

    (series,) = usable
    if lost := found.lost_beside([Path(str(header.filename)) for header in series.headers]):
        raise Refusal(f"{lost[0]} is cut short or damaged, and may be a slice. Copy or export it again, or remove it.")
    if len({_patient(header) for header in series.headers}) > 1:
        raise Refusal(f"{path} has slices of different patients under one series UID. Export each patient apart.")
    return series


def _not_a_slice(header: Dataset) -> str | None:
    if "Rows" not in header or header.get("SamplesPerPixel", 1) != 1:
        return "no grey-scale image"
    if "Secondary Capture" in getattr(header.get("SOPClassUID"), "name", "") and "ImagePositionPatient" not in header:
        return "a screen capture"
    return next((kind for word, kind in NOT_SLICES.items() if word in (header.get("ImageType") or "")), None)


def _patient(header: Dataset) -> tuple[str, ...]:
    return tuple(str(header.get(keyword) or "").strip(" ^") for keyword in ("PatientID", "PatientName"))


def listed(series: list[Series]) -> str:
    numbers = [one.number for one in series]
    shown = "; ".join(one.describe(by_uid=numbers.count(one.number) > 1) for one in series[:MOST_LISTED])
    return shown + f"; and {len(series) - MOST_LISTED} more" * (len(series) > MOST_LISTED)


def _printable(text: object, length: int = 64) -> str:
    """A header's text without what a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text or ""))[:length].strip()
