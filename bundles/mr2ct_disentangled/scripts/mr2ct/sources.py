"""Finding MRs and CTs that need not belong together."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from synthct.anatomy.calibration import looks_like_ct
from synthct.cohort import NOT_A_SCAN, ROLES, find_cases, scans_below
from synthct.errors import Refusal, plain_errors
from synthct.io.formats import scan_stem
from synthct.io.scans import locate_scan
from synthct.training.patients import Source, joined_by_content, new_source

MODALITY_WORD = re.compile(r"(?<![a-z])(?:(?P<ct>p?ct)|mri?|t[12]w?)s?(?![a-z])", re.IGNORECASE)


def find_sources(dataset_dir: Path | None, mr_dir: Path | None, ct_dir: Path | None) -> list[Source]:
    """Every MR, with the CT of its case if it has one, and every other CT.

    In ``dataset_dir`` a file is what its name says, or else what it shows. The other two hold one modality each.
    """
    if dataset_dir is None and (mr_dir is None or ct_dir is None):
        raise Refusal("No data is given. Pass --data, or --mr-data and --ct-data (dataset_dir, mr_dir and ct_dir).")
    sources = []
    if dataset_dir is not None:
        sources += _cases(dataset_dir)
        for path, place in _scans(dataset_dir):
            if scan_stem(path).lower() not in ROLES:
                sources.append(new_source(place.as_posix(), _owner(place), {"image": path}, _is_ct(path)))
    for modality, folder in (("mr", mr_dir), ("ct", ct_dir)):
        if folder is not None:
            scans = [(path, place) for path, place in _scans(folder) if _named(path) in (None, modality)]
            if not scans:
                raise Refusal(
                    f"{folder} holds no {modality.upper()} as DICOM, NIfTI, MetaImage or NRRD. Check the folder."
                )
            if _is_ct(scans[0][0]) != (modality == "ct"):
                shown = "a CT" if modality == "mr" else "an MR"
                raise Refusal(
                    f"{scans[0][0]} looks like {shown}, but is in --{modality}-data. Are the folders swapped?"
                )
            for path, place in scans:
                name = f"{modality}/{place.as_posix()}".removesuffix("/.")
                sources.append(new_source(name, _owner(place), {"image": path}, modality == "ct"))
    if not sources:
        raise Refusal(
            f"{dataset_dir} holds no cases: no MR or CT as DICOM, NIfTI, MetaImage or NRRD. Check the folder."
        )
    name, count = Counter(source.name for source in sources).most_common(1)[0]
    if count > 1:
        raise Refusal(f"Several scans are named {name}. Keep one of them, or rename the others.")
    return joined_by_content(sources)


def _cases(root: Path) -> list[Source]:
    if not any(scan_stem(path).lower() in ("mr", "ct") for path, _ in _scans(root)):
        return []
    sources = []
    for case in find_cases(root, "mr", "ct"):
        files = case.inputs(image="mr", label="ct", mask="mask") if "mr" in case.files else case.inputs(image="ct")
        sources.append(new_source(case.name, _owner(case.folder.relative_to(root)), files, "mr" not in case.files))
    return sources


def _scans(root: Path) -> Iterator[tuple[Path, Path]]:
    """Each image with its place in the data: its case's folder, or its own path without the extension."""
    for folder, paths in scans_below(root):
        for path in paths:
            stem = scan_stem(path)
            if not NOT_A_SCAN.search(stem.lower()):
                yield path, (folder if stem.lower() in ROLES else folder / stem).relative_to(root)


def _owner(place: Path) -> Path:
    """``mr/P7``, ``ct/P7``, ``P7/T1`` and ``P7_ct`` are all one patient's."""
    return Path(*(MODALITY_WORD.sub("", part).strip("_-. ") for part in place.parts))


def _named(path: Path) -> str | None:
    """The modality that a file's name states, unless it states both."""
    said = {"ct" if word["ct"] else "mr" for word in MODALITY_WORD.finditer(scan_stem(path))}
    return said.pop() if len(said) == 1 else None


def _is_ct(path: Path) -> bool:
    if named := _named(path):
        return named == "ct"
    with plain_errors(path):
        located = locate_scan(path, may_be_slice=True)
        return located.origin.modality == "CT" if located.origin else looks_like_ct(located.read().oriented())
