"""The scans that a run trains on, and which of them show the same patient."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from synthct import simulation
from synthct.cohort import NOT_A_SCAN, ROLES, VISIT, find_cases, scans_below
from synthct.errors import Refusal
from synthct.files import sha256
from synthct.io.formats import WRITABLE, scan_stem, scan_suffix
from synthct.io.scans import SIMULATED, locate_scan, read_note, read_scan

REGIONS = {"brain": "brain", "pelvis": "pelvis", "AB": "abdomen", "HN": "head and neck", "TH": "thorax"}
WHICH_SLICE = re.compile(
    r"[_. /-]*(?<![a-z])(?:(?:axial|ax|tra|transverse|coronal|cor|sagittal|sag|slices?|sl|z)(?![a-z])[_. /-]?\d*)"
    r"|(?<=\d)[_/-]\d+$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Source:
    """A case's files under the keys ``image``, ``label`` and ``mask``, and the SHA-256 of each."""

    name: str
    patient: str
    files: dict[str, Path]
    hashes: dict[str, str]
    is_ct: bool = False  # the image is one, where a method must know that
    patient_ids: frozenset[str] = field(default=frozenset(), repr=False)  # from DICOM; never stored
    needs_cbct: bool = False  # the image is a CT, from which CBCTs are to be simulated

    @property
    def place(self) -> Path:
        """What to name in a message: the case's folder, or a scan that is a case by itself."""
        image = self.files["image"]
        return image.parent if scan_stem(image).lower() in ROLES else image

    @property
    def is_paired(self) -> bool:
        return "label" in self.files or self.needs_cbct

    @property
    def is_simulated(self) -> bool:
        image = self.files["image"]
        return self.needs_cbct or (
            self.is_paired and ((image.parent / simulation.RECORD).is_file() or read_note(image) == SIMULATED)
        )

    @property
    def region(self) -> str | None:
        """The anatomy, where SynthRAD's folder names tell it."""
        return REGIONS.get(self.files["image"].absolute().parent.parent.name)


def find_sources(
    dataset_dir: Path | None, modality: str, unlabelled_dir: Path | None = None, ct_dir: Path | None = None
) -> list[Source]:
    """Every case of ``modality``, paired or not, every CT alone, and every scan under ``unlabelled_dir``.

    Cases are one patient's if their folders differ only in a visit, as in ``P7/fraction02`` and
    ``P7/fraction07`` or ``P7_fx2`` and ``P7_fx7``, or if they have the same file of a scan.
    """
    sources = _cases(dataset_dir, modality) if dataset_dir else []
    if ct_dir is not None:
        if not (cts := [path for _, paths in scans_below(ct_dir) for path in paths if _may_be_ct(path)]):
            raise Refusal(f"{ct_dir} holds no CT as DICOM, NIfTI, MetaImage or NRRD. Check the folder.")
        sources += [_lone_ct(path, ct_dir, "ct/") for path in cts]
    if repeated := [name for name, count in Counter(source.name for source in sources).items() if count > 1]:
        raise Refusal(f"Several scans are named {repeated[0]}. Keep one of them, or rename the others.")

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


def _cases(root: Path, modality: str) -> list[Source]:
    """The case folders, and the CTs under any other name that lie outside them."""
    scans = [path for _, paths in scans_below(root) for path in paths]
    folders = {path.parent for path in scans if scan_stem(path).lower() in ROLES}
    loose = [path for path in scans if folders.isdisjoint(path.parents) and scan_stem(path).lower() not in ROLES]
    # Loose CBCTs are pairs in another layout, which must not pass for a folder of CTs.
    if any(re.search(modality, path.relative_to(root).as_posix(), re.IGNORECASE) for path in loose):
        loose = []
    sources = [_lone_ct(path, root) for path in loose if _may_be_ct(path)]
    for case in find_cases(root, modality, "ct") if folders or not sources else []:
        place = case.folder.relative_to(root)
        if modality in case.files:
            sources.append(new_source(case.name, place, case.inputs(image=modality, label="ct", mask="mask")))
        elif case.files.keys() <= {"ct", "mask"}:  # and not the other task of a SynthRAD download
            sources.append(new_source(case.name, place, case.inputs(image="ct", mask="mask"), is_ct=True))
    if not sources:
        raise Refusal(f"{root} holds cases, but none with a {modality.upper()}. Check the folder.")
    return sources


def _may_be_ct(path: Path) -> bool:
    name = scan_stem(path).lower()
    return not NOT_A_SCAN.search(name) and not re.search(r"(?<![a-z])(mri?|t[12]w?)(?![a-z\d])", name)


def _lone_ct(path: Path, root: Path, prefix: str = "") -> Source:
    place = (path.parent if scan_stem(path).lower() == "ct" and path != root else path).relative_to(root)
    place = place.with_name(scan_stem(place)) if place.name else place
    return new_source(f"{prefix}{place.as_posix()}", place, {"image": path}, is_ct=True)


def new_source(name: str, place: Path, files: dict[str, Path], is_ct: bool = False) -> Source:
    """``place`` is the case's path within the data, which tells its patient."""
    hashes, ids = {}, set()
    for key, path in files.items():
        if scan_suffix(path) in WRITABLE:  # the one file holds it all
            hashes[key] = sha256(path)
        else:
            located = locate_scan(path, may_be_slice=True)
            hashes[key] = located.read().fingerprint
            ids.add(located.origin.attributes.get("PatientID", "") if located.origin else "")
    patient = place.as_posix()
    if WHICH_SLICE.search(patient) and read_scan(files["image"], may_be_slice=True).is_slice:
        patient = WHICH_SLICE.sub("", patient).lstrip("/_ -")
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
