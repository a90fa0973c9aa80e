"""The scans that a run trains on, and which of them show the same patient."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from synthct.cohort import ROLES, VISIT, find_cases, scans_below
from synthct.errors import Refusal
from synthct.io.formats import WRITABLE, scan_stem, scan_suffix
from synthct.io.scans import locate_scan

REGIONS = {"brain": "brain", "pelvis": "pelvis", "AB": "abdomen", "HN": "head and neck", "TH": "thorax"}


@dataclass(frozen=True)
class Source:
    """A case's files under the keys ``image``, ``label`` and ``mask``, and the SHA-256 of each."""

    name: str
    patient: str
    files: dict[str, Path]
    hashes: dict[str, str]
    is_ct: bool = False  # the image is one, where a method must know that
    patient_ids: frozenset[str] = field(default=frozenset(), repr=False)  # from DICOM; never stored

    @property
    def place(self) -> Path:
        """What to name in a message: the case's folder, or a scan that is a case by itself."""
        image = self.files["image"]
        return image.parent if scan_stem(image).lower() in ROLES else image

    @property
    def is_paired(self) -> bool:
        return "label" in self.files

    @property
    def region(self) -> str | None:
        """The anatomy, where SynthRAD's folder names tell it."""
        return REGIONS.get(self.files["image"].absolute().parent.parent.name)


def find_sources(dataset_dir: Path, modality: str, unlabelled_dir: Path | None = None) -> list[Source]:
    """Every case of ``modality``, paired or not, every CT alone, and every scan under ``unlabelled_dir``.

    Cases are one patient's if their folders differ only in a visit, as in ``P7/fraction02`` and
    ``P7/fraction07`` or ``P7_fx2`` and ``P7_fx7``, or if they have the same file of a scan.
    """
    sources = []
    for case in find_cases(dataset_dir, modality, "ct"):
        if modality in case.files:
            files = case.inputs(image=modality, label="ct", mask="mask")
        elif case.files.keys() <= {"ct", "mask"}:
            files = case.inputs(image="ct", mask="mask")
        else:
            continue  # the other task of a SynthRAD download
        sources.append(new_source(case.name, case.folder.relative_to(dataset_dir), files))
    if not sources:
        raise Refusal(f"{dataset_dir} holds cases, but none with a {modality.upper()}. Check the folder.")

    if unlabelled_dir is not None:
        scans = [
            path
            for _, paths in scans_below(unlabelled_dir)
            for path in paths
            if not re.search("mask|stable|^mr$|^sct$", scan_stem(path).lower())
        ]
        if not scans:
            raise Refusal(f"{unlabelled_dir} holds no scans. Check unlabelled_dir.")
        for path in scans:
            place = path.relative_to(unlabelled_dir)
            owner = place.parent if scan_stem(path).lower() in (modality, "ct") else place.with_name(scan_stem(path))
            sources.append(new_source(f"unlabelled/{place.as_posix()}", owner, {"image": path}))
    return joined_by_content(sources)


def new_source(name: str, place: Path, files: dict[str, Path], is_ct: bool = False) -> Source:
    """``place`` is the case's path within the data, which tells its patient."""
    hashes, ids = {}, set()
    for key, path in files.items():
        if scan_suffix(path) in WRITABLE:  # the one file holds it all
            with path.open("rb") as file:
                hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            located = locate_scan(path)
            hashes[key] = located.read().fingerprint
            ids.add(located.origin.attributes.get("PatientID", "") if located.origin else "")
    patient = place.as_posix()
    # Folders named cbct1, cbct2 and so on with nothing in front are as likely to be a numbered cohort.
    if not re.fullmatch(r"cbct[_. -]?\d+", patient, re.IGNORECASE):
        patient = VISIT.sub("", patient).rstrip("/_ -") or "."
    return Source(name, patient, files, hashes, is_ct, frozenset(ids - {""}))


def joined_by_content(sources: list[Source]) -> list[Source]:
    """The same sources, where those that share a scan or a DICOM patient ID have one patient."""
    patients = {source.name: source.patient for source in sources}
    first_with: dict[str, str] = {}
    for source in sources:
        for mark in (*(digest for key, digest in source.hashes.items() if key != "mask"), *sorted(source.patient_ids)):
            kept, dropped = patients[first_with.setdefault(mark, source.name)], patients[source.name]
            if kept != dropped:
                patients = {name: kept if patient == dropped else patient for name, patient in patients.items()}
    return [replace(source, patient=patients[source.name]) for source in sources]
