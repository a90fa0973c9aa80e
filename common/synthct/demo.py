"""``synthct demo``: the whole way from a CBCT, and from an MR, to a picture."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from synthct import jobs
from synthct.anatomy.calibration import to_hu
from synthct.checks import check_choice
from synthct.cohort import find_cases
from synthct.errors import FailedCheck, Refusal
from synthct.files import check_output
from synthct.geometry import Scan
from synthct.io.destinations import check_destination, written_result
from synthct.io.scans import SIMULATED, read_counterpart, read_mask, read_note, read_scan
from synthct.model_files import find_model, modality_of
from synthct.report.figures import draw_comparison, draw_planes
from synthct.simulation.phantom import Phantom, draw_head, draw_phantom

FOLDERS = {"cbct": ".", "mr": "head"}  # of the phantoms, within the demo's
RESULT, PICTURE = "sct.nii.gz", "comparison.png"


def run_demo(output_dir: Path, case_dir: Path | None, models: Sequence[Path], overwrite: bool) -> None:
    """Predict for a paired case, or else for both phantoms, or for the one that the ``models`` are for."""
    for model in models:
        find_model(model, modality_of(models[0]))
    if case_dir:
        _check_folder(output_dir, (), overwrite)
        _compare(_pair(case_dir), output_dir, models, "Given case")
        return
    modalities = [modality_of(models[0])] if models else list(FOLDERS)
    for modality in modalities:
        check_choice("The model's modality", modality, FOLDERS)
        _check_folder(output_dir / FOLDERS[modality], (modality, "ct", "mask"), overwrite)
    for modality in modalities:
        phantom: Phantom = draw_phantom() if modality == "cbct" else draw_head()
        folder = output_dir / FOLDERS[modality]
        with tempfile.TemporaryDirectory() as scratch:  # so that a refused model leaves nothing behind
            _compare(_pair(phantom.write(Path(scratch))), folder, models, "Drawn phantom, not a patient")
        phantom.write(folder)


def _check_folder(folder: Path, drawn_roles: Sequence[str], overwrite: bool) -> None:
    """Only what an earlier demo wrote may be replaced: a drawn scan says so, and a result has its picture."""
    check_destination(folder / RESULT, overwrite)
    check_output(folder / PICTURE, overwrite)
    others = [folder / RESULT] if (folder / RESULT).exists() and not (folder / PICTURE).exists() else []
    for path in (folder / f"{role}.nii.gz" for role in drawn_roles):
        check_output(path, overwrite)
        if path.exists() and read_note(path) != SIMULATED:
            others.insert(0, path)
    if others:
        raise Refusal(f"{others[0]} is not the demo's, and is kept. Choose a new folder.")


def _compare(files: dict[str, Path], output_dir: Path, models: Sequence[Path], title: str) -> None:
    """Predict from a case's CBCT or MR alone, and draw the result beside its CT."""
    sct_file, picture = output_dir / RESULT, output_dir / PICTURE
    modality = "cbct" if "cbct" in files else "mr"
    source = read_scan(files[modality]).oriented()
    ct = read_counterpart(files["ct"], source)
    mask = read_mask(files["mask"], source) if "mask" in files else None
    with suppress(FailedCheck):  # it has been told, and the picture shows why
        jobs.predict(modality, files[modality], sct_file, models, "weighted", {"overwrite": True})
    sct = read_counterpart(written_result(sct_file), source)

    answers, draw = {"synthetic CT": sct}, draw_comparison if modality == "cbct" else draw_planes
    if modality == "cbct":
        source = to_hu(source)
        answers["uncorrected CBCT"] = source.values
    answers["all water"] = np.zeros_like(sct)
    inside = sct > -1024 if mask is None else mask
    errors = ", ".join(f"{name} {np.abs(values - ct)[inside].mean():.0f}" for name, values in answers.items())
    caption = f"{title}. MAE in the body, in HU: {errors}"
    draw(picture, source, Scan(sct, source.affine), Scan(ct, source.affine), caption)
    print(picture, caption, sep="\n")


def _pair(case_dir: Path) -> dict[str, Path]:
    cases = find_cases(case_dir, *FOLDERS)
    cases = [case for case in cases if case.folder == case_dir] or cases
    if len(cases) > 1 or "ct" not in cases[0].files:
        raise Refusal(f"{case_dir} is not one paired case. Name a folder that holds ct.*, and cbct.* or mr.*.")
    return cases[0].files
