"""Which of a folder's series is the scan."""

from pathlib import Path

from pydicom.dataset import Dataset

from synthct.dicom.series import Series, series_in
from synthct.errors import Refusal

MOST_LISTED = 20


def choose_series(path: Path, choice: str | None = None, option: str = "--series") -> Series:
    """The one usable series under ``path``, or the one whose number or UID is ``choice``.

    Args:
        option: How the user makes that choice.
    """
    found, everything = series_in(path)
    candidates = everything if choice is None else _named(everything, choice.strip())
    if not candidates:
        raise Refusal(f"{path} has no series {choice}. It holds {listed(everything)}. Choose with {option}.")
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


def _named(everything: list[Series], choice: str) -> list[Series]:
    """By number or UID, or by a volume's name. A part of that serves too, where no volume has it as its whole name."""
    wanted = str(int(choice)) if choice.isdecimal() else choice.casefold()

    def is_among(*names: str) -> bool:
        return wanted in (name.casefold() for name in names if name)

    whole = [one for one in everything if is_among(one.series_number, one.series_uid, one.number, one.uid, one.volume)]
    return whole or [
        one
        for one in everything
        if any(is_among(part, f"{one.series_number}/{part}") for part in one.volume.split("-") if part)
    ]


def _patient(header: Dataset) -> tuple[str, ...]:
    return tuple(str(header.get(keyword) or "").strip(" ^") for keyword in ("PatientID", "PatientName"))


def listed(series: list[Series]) -> str:
    numbers = [one.number for one in series]
    shown = "; ".join(one.describe(by_uid=numbers.count(one.number) > 1) for one in series[:MOST_LISTED])
    return shown + f"; and {len(series) - MOST_LISTED} more" * (len(series) > MOST_LISTED)
