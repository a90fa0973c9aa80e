"""Preparing every pair under a folder, into cases whose names identify nobody."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from synthct.cohort import VISIT, scans_below
from synthct.errors import CasesRefused, FailedCheck, Refusal, plain_errors
from synthct.files import csv_text, written_whole
from synthct.io.formats import scan_stem
from synthct.preparation.case import Preparer, fingerprints_of, read_record
from synthct.preparation.places import KEY_COLUMNS, RECORD, check_places, read_key
from synthct.transforms.load import locate
from synthct.transforms.tensors import Data

ROLE_WORD = re.compile(r"(?<![a-z])(?:(?P<cbct>cbct)|(?P<mr>mri?|t[12]w?)|(?P<ct>(?:p|plan|planning)?ct))s?(?![a-z])")
FILLER = re.compile(r"(?<![a-z])(plan|planning|sim|ref|dicom)(?![a-z])")
NOT_A_SCAN = re.compile(r"(?<![a-z])(masks?|stable|labels?|seg|sct|rtdose|rtstruct)(?![a-z])")

logger = logging.getLogger(__name__)


@dataclass
class Pair:
    """``owners`` are all that tells its patient: pairs that share one are the same person's."""

    inputs: Data
    owners: set[str] = field(default_factory=set)
    fingerprints: dict[str, str] = field(default_factory=dict)
    name: str = ""
    outcome: str = ""


def prepare_cohort(root: Path, output: Path, preparer: Preparer, key_file: Path | None = None) -> None:
    """One case's failure does not stop the others. ``key_file`` gets a table of which scans became which case."""
    check_places(root, output, key_file, preparer.overwrite)
    pairs = list(_find_pairs(root, preparer.modality))
    for pair in pairs:
        with _going_on(pair):
            if "ct" not in pair.inputs:
                raise Refusal("It has no CT, or several. Put one, named ct, beside it or in a folder above.")
            pair.fingerprints = fingerprints_of(pair.inputs)
            origins = (locate(pair.inputs, key).origin for key in ("image", "ct"))
            pair.owners |= {f"id {id_}" for one in origins if one and (id_ := one.attributes.get("PatientID"))}
            pair.owners.add(pair.fingerprints["ct"])
    usable = [pair for pair in pairs if not pair.outcome]
    _name(usable, output)
    for number, pair in enumerate(usable, 1):
        logger.info(f"Pair {number} of {len(usable)}.")
        with _going_on(pair):
            faults = preparer(pair.inputs, pair.fingerprints, output / pair.name)
            pair.outcome = "set aside" if faults else "prepared"

    if key_file:
        _write_key(key_file, pairs)
    counts = {name: sum(pair.outcome == name for pair in pairs) for name in ("prepared", "set aside", "refused")}
    summary = f"Cases: {', '.join(f'{count} {name}' for name, count in counts.items())}."
    if counts["refused"]:
        raise CasesRefused(f"{summary} The causes are told above.")
    if counts["set aside"]:
        raise FailedCheck(f"{summary} See the overlay.png of each that is set aside.")
    print(summary)


@contextmanager
def _going_on(pair: Pair) -> Iterator[None]:
    try:
        with plain_errors(pair.inputs["image"]):
            yield
    except Refusal as refusal:
        logger.error(refusal)
        pair.outcome = "refused"


def _write_key(path: Path, pairs: list[Pair]) -> None:
    """The rows of other cases stay, since nothing else tells whose those are."""
    rows = [(pair.name, pair.outcome, pair.inputs["image"], pair.inputs.get("ct", "")) for pair in pairs]
    replaced = {"", *(pair.name for pair in pairs)}
    earlier = [row for row in read_key(path) or [] if row[0] not in replaced]
    with written_whole(path) as staged:
        staged.write_text(csv_text([KEY_COLUMNS, *earlier, *rows]), encoding="utf-8")


def _find_pairs(root: Path, modality: str) -> Iterator[Pair]:
    """A scan's CT is the one whose path, without the words for the modality, is the longest start of its own."""
    places: dict[str | None, dict[Path, tuple[str, ...]]] = {"cbct": {}, "mr": {}, "ct": {}, None: {}}
    for path in (path for _, scans in scans_below(root) for path in scans):
        parts = [scan_stem(Path(part)).lower() for part in path.relative_to(root).parts]
        roles = [word.lastgroup for part in parts for word in ROLE_WORD.finditer(part)]
        if roles and not NOT_A_SCAN.search(parts[-1]):
            rest = re.split(r"[\W_]+", FILLER.sub(" ", ROLE_WORD.sub(" ", " ".join(parts))))
            places[roles[-1]][path] = tuple(filter(None, rest))
    if not places[modality]:
        raise Refusal(
            f"{root} holds no scan named {modality}. For one case, name its CT with --ct. "
            f"In a cohort, each patient's folder holds DICOM folders or files named {modality} and ct."
        )
    for path, words in places[modality].items():
        fitting = {ct: own for ct, own in places["ct"].items() if words[: len(own)] == own}
        nearest = [ct for ct, own in fitting.items() if own == max(fitting.values(), key=len)]
        if len(nearest) == 1:
            owner = VISIT.sub("", "_".join(fitting[nearest[0]])).rstrip("_")
            yield Pair({"image": path, "ct": nearest[0]}, {f"place {owner}"})
        else:
            yield Pair({"image": path})


def _name(pairs: list[Pair], output: Path) -> None:
    """Name each from its scans' voxels, so that training sees one patient's cases as visits. Earlier names stand."""
    records = {path.parent.name: read_record(path.parent) or {} for path in sorted(output.glob(f"*/{RECORD}"))}
    groups: list[list[Pair]] = []
    for pair in pairs:
        pair.name = next((name for name, one in records.items() if one["fingerprints"] == pair.fingerprints), "")
        same = [group for group in groups if any(other.owners & pair.owners for other in group)]
        groups = [group for group in groups if group not in same] + [[*(one for group in same for one in group), pair]]
    for group in groups:
        earlier = (pair.name.partition("_")[0] for pair in group if pair.name)
        patient = next(earlier, f"p{group[0].fingerprints['ct'][:10]}")
        for pair in group:
            visit = sum(int(digest[:12], 16) for digest in pair.fingerprints.values()) % 10**8
            pair.name = pair.name or f"{patient}_visit{visit:08d}"
