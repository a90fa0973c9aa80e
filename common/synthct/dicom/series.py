"""Which of a folder's series is the scan."""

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
MOST_LISTED = 20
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

    def is_named(self, choice: str) -> bool:
        names = (self.series_number, self.series_uid, self.number, self.uid, self.volume)
        parts = (name for part in self.volume.split("-") if part for name in (part, f"{self.series_number}/{part}"))
        return choice.casefold() in (name.casefold() for name in (*names, *parts) if name)

    @property
    def is_synthetic(self) -> bool:
        """Whether it is a synthetic CT. A planning system that exports ours again keeps at least one of these."""
        texts = (str(self.headers[0].get(keyword)) for keyword in ("SoftwareVersions", "DerivationDescription"))
        return any("synthct " in text for text in texts) or "synthetic CT" in str(
            self.headers[0].get("SeriesDescription")
        )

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


def choose_series(path: Path, choice: str | None = None, option: str = "--series") -> Series:
    """The one usable series under ``path``, or the one whose number or UID is ``choice``.

    Args:
        option: How the user makes that choice.
    """
    found, everything = series_in(path)
    candidates = everything
    if choice is not None:
        wanted = str(int(choice)) if (choice := choice.strip()).isdecimal() else choice
        if not (candidates := [series for series in everything if series.is_named(wanted)]):
            raise Refusal(f"{path} has no series {choice}. It holds {listed(everything)}. Choose with {option}.")
        exact = [
            series for series in candidates if wanted.casefold() in (series.number.casefold(), series.volume.casefold())
        ]
        if exact and all(series.volume for series in candidates):
            candidates = exact
    usable = [series for series in candidates if series.why_unusable is None]
    if not usable:
        remedy = "Name the folder that holds all the slices." if path.is_file() else "Give a CT, CBCT or MR series."
        raise Refusal(f"{path} holds no volume to read, only series {listed(candidates)}. {remedy}")
    if len(usable) > 1 and len({series.series_uid for series in usable}) == 1:
        raise Refusal(
            f"{path} holds {len(usable)} volumes in one series: {listed(usable)}. "
            f"Choose one, as in {option} {usable[0].number or usable[0].volume}."
        )
    if len(usable) > 1:
        patients = len({_patient(series.headers[0]) for series in usable})
        whose = f" of {patients} patients" if patients > 1 else ""
        raise Refusal(
            f"{path} holds {len(usable)} image series{whose}: {listed(usable)}. "
            f"Choose one with {option} NUMBER or {option} UID, as it stands before the bracket."
        )

    (series,) = usable
    if lost := found.lost_beside([Path(str(header.filename)) for header in series.headers]):
        raise Refusal(f"{lost[0]} is cut short or damaged, and may be a slice. Copy or export it again, or remove it.")
    if len({_patient(header) for header in series.headers}) > 1:
        raise Refusal(f"{path} has slices of different patients under one series UID. Export each patient apart.")
    if series.headers[0].get("SeriesInstanceUID") != series.series_uid:
        _check_regrouped(path, series)
    return series


def _check_regrouped(path: Path, series: Series) -> None:
    """Without a UID, only these show that the slices are one scan's."""
    numbers = [header.InstanceNumber for header in series.headers if header.get("InstanceNumber") is not None]
    frames_of_reference = {header.get("FrameOfReferenceUID") for header in series.headers}
    if len(set(numbers)) < len(numbers) or len(frames_of_reference) > 1:
        raise Refusal(
            f"The slices in {path} share no SeriesInstanceUID, as after some anonymisers, and their instance numbers "
            "repeat or their frames of reference differ. They may be of several scans. Give each scan a folder of its "
            "own, or anonymise again with a tool that keeps UIDs consistent."
        )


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
