"""The cases to commission on, and what would make them unfit for it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from synthct.cohort import find_cases
from synthct.errors import Refusal, plain_errors
from synthct.io.scans import read_scan
from synthct.training.patients import Source, joined_by_content, new_source
from synthct.training.traces import has_marks


def find_pairs(root: Path, modality: str | None) -> tuple[list[Source], str]:
    """The cases, each of which must have a CT, and their modality."""
    cases = find_cases(root, *([modality] if modality else ["cbct", "mr"]))
    kinds = {modality} if modality else {role for case in cases for role in ("cbct", "mr") if role in case.files}
    if len(kinds) > 1:
        raise Refusal(f"{root} holds both CBCTs and MRs. Choose with --modality.")
    if lacking := [case.name for case in cases if "ct" not in case.files]:
        raise Refusal(f"Commissioning needs a true CT of every case, and there is none for {', '.join(lacking[:5])}.")
    roles = {"image": (kind := kinds.pop()), "label": "ct", "mask": "mask"}
    return joined_by_content([new_source(c.name, c.folder.relative_to(root), c.inputs(**roles)) for c in cases]), kind


def refuse_trained_on(cases: Sequence[Source], models: Sequence[Mapping[str, Any]]) -> None:
    """By a file's hash, or by a CT's marks. A patient's other visits are as unfit as the one that was trained on."""
    hashes, marks = (
        {one for model in models for one in model["data"].get(key, [])} for key in ("fingerprints", "marks")
    )

    def is_known(case: Source) -> bool:
        with plain_errors(case.place):
            same_file = any(case.hashes[key] in hashes for key in ("image", "label"))
            return same_file or bool(marks and has_marks(read_scan(case.files["label"]), marks))

    patients = {case.patient for case in cases if is_known(case)}
    if names := [case.name for case in cases if case.patient in patients]:
        raise Refusal(
            f"The model was trained or validated on the patients of these cases: {', '.join(names[:10])}. "
            "Commission it on patients that it has never seen."
        )
