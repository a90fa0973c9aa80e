import re

import numpy as np
import pytest
from matplotlib.image import imread

from synthct.io.scans import read_scan


def test_the_demo_writes_scans_and_a_picture_and_prints_their_true_error(synthct, tmp_path):
    printed = synthct("demo", "-o", tmp_path).ok().stdout

    sct, ct, cbct, mask = (read_scan(tmp_path / f"{name}.nii.gz").values for name in ("sct", "ct", "cbct", "mask"))
    error, uncorrected = (np.abs(values - ct)[mask > 0].mean() for values in (sct, cbct))
    assert float(re.search(r"synthetic CT (\d+)", printed)[1]) == pytest.approx(error, abs=0.5)
    assert error < uncorrected / 2
    assert imread(tmp_path / "comparison.png")[..., :3].std() > 0.2
    sct, ct, mask = (read_scan(tmp_path / f"head/{name}.nii.gz").values for name in ("sct", "ct", "mask"))
    error, water = (np.abs(values - ct)[mask > 0].mean() for values in (sct, 0))
    assert float(re.findall(r"synthetic CT (\d+)", printed)[1]) == pytest.approx(error, abs=0.5)
    assert error < 0.7 * water
    assert imread(tmp_path / "head/comparison.png")[..., :3].std() > 0.2
    synthct("demo", "-o", tmp_path).refused("--overwrite")


def test_the_demo_runs_a_given_model_on_its_own_modality_alone(synthct, finished_mr_run, tmp_path):
    synthct("demo", "-o", tmp_path, "--model", finished_mr_run).ok()

    assert [path.name for path in tmp_path.iterdir()] == ["head"]


def test_the_demo_draws_a_given_case(synthct, case, tmp_path):
    synthct("demo", "-o", tmp_path, "--case", case).ok()

    assert sorted(path.name for path in tmp_path.iterdir()) == ["comparison.png", "sct.nii.gz", "sct_qa"]
