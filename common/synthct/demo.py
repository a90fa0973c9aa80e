"""``synthct demo``: the whole way from a CBCT to a picture."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from synthct import jobs
from synthct.calibration import to_hu
from synthct.cohort import find_cases
from synthct.errors import Refusal
from synthct.figures import draw_comparison
from synthct.files import check_output
from synthct.geometry import Scan
from synthct.io.scans import read_counterpart, read_mask, read_scan
from synthct.phantom import draw_phantom


def run_demo(output_dir: Path, case_dir: Path | None, models: Sequence[Path], overwrite: bool) -> None:
    """Predict for the phantom or a paired case, given only its CBCT, and compare the result with its CT."""
    sct_file, picture = output_dir / "sct.nii.gz", output_dir / "comparison.png"
    drawn = [] if case_dir else [output_dir / f"{role}.nii.gz" for role in ("cbct", "ct", "mask")]
    for path in (sct_file, picture, *drawn):
        check_output(path, overwrite)

    phantom = draw_phantom()
    with tempfile.TemporaryDirectory() as scratch:  # so that a refused model leaves nothing behind
        files = _pair(case_dir or phantom.write(Path(scratch)))
        cbct = to_hu(read_scan(files["cbct"]).oriented())
        ct = read_counterpart(files["ct"], cbct)
        mask = read_mask(files["mask"], cbct) if "mask" in files else None
        jobs.predict("cbct", files["cbct"], sct_file, models, "weighted", {"overwrite": overwrite})
    if drawn:
        phantom.write(output_dir)
    sct = read_counterpart(sct_file, cbct)

    inside = sct > -1024 if mask is None else mask
    answers = {"synthetic CT": sct, "uncorrected CBCT": cbct.values, "all water": np.zeros_like(sct)}
    errors = ", ".join(f"{name} {np.abs(values - ct)[inside].mean():.0f}" for name, values in answers.items())
    caption = f"{'Given case' if case_dir else 'Drawn phantom, not a patient'}. MAE in the body, in HU: {errors}"
    draw_comparison(picture, cbct, Scan(sct, cbct.affine), Scan(ct, cbct.affine), caption)
    print(picture, caption, sep="\n")


def _pair(case_dir: Path) -> dict[str, Path]:
    cases = find_cases(case_dir, "cbct")
    if len(cases) > 1 or "ct" not in cases[0].files:
        raise Refusal(f"{case_dir} is not one paired case. Name a folder that holds cbct.* and ct.*.")
    return cases[0].files
