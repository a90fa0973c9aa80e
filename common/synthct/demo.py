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
from synthct.io.scans import read_counterpart, read_mask, read_scan
from synthct.model_files import find_model, modality_of
from synthct.report.figures import draw_comparison, draw_planes
from synthct.simulation.phantom import Phantom, draw_head, draw_phantom

FOLDERS = {"cbct": ".", "mr": "head"}  # of the phantoms, within the demo's
RESULTS = ("sct.nii.gz", "comparison.png", "sct_qa/report.html")


def run_demo(output_dir: Path, case_dir: Path | None, models: Sequence[Path], overwrite: bool) -> None:
    """Predict for a paired case, or else for both phantoms, or for the one that the ``models`` are for."""
    for model in models:
        find_model(model, modality_of(models[0]))
    if case_dir:
        for name in RESULTS:
            check_output(output_dir / name, overwrite)
        _compare(_pair(case_dir), output_dir, models, "Given case")
        return
    modalities = [modality_of(models[0])] if models else list(FOLDERS)
    for modality in modalities:
        check_choice("The model's modality", modality, FOLDERS)
        for name in (*RESULTS, *(f"{role}.nii.gz" for role in (modality, "ct", "mask"))):
            check_output(output_dir / FOLDERS[modality] / name, overwrite)
    for modality in modalities:
        phantom: Phantom = draw_phantom() if modality == "cbct" else draw_head()
        folder = output_dir / FOLDERS[modality]
        with tempfile.TemporaryDirectory() as scratch:  # so that a refused model leaves nothing behind
            _compare(_pair(phantom.write(Path(scratch))), folder, models, "Drawn phantom, not a patient")
        phantom.write(folder)


def _compare(files: dict[str, Path], output_dir: Path, models: Sequence[Path], title: str) -> None:
    """Predict from a case's CBCT or MR alone, and draw the result beside its CT."""
    sct_file, picture = (output_dir / name for name in RESULTS[:2])
    modality = "cbct" if "cbct" in files else "mr"
    source = read_scan(files[modality]).oriented()
    ct = read_counterpart(files["ct"], source)
    mask = read_mask(files["mask"], source) if "mask" in files else None
    with suppress(FailedCheck):  # it has been told, and the picture shows why
        jobs.predict(modality, files[modality], sct_file, models, "weighted", {"overwrite": True})
    sct = read_counterpart(sct_file, source)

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
