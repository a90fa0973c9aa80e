import csv
import json
import math
import runpy

import numpy as np
import pytest
import torch
from ignite.engine import Engine

from support import changed, read
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.scoring.ignite_metrics import MaskedMetric

OFFICIAL = {
    "synthrad2023": {"mae": 135.844062, "psnr": 27.970920, "ssim": 0.902588},
    "synthrad2025": {"mae": 135.844062, "psnr": 28.115713, "ssim": 0.902921, "ms_ssim": 0.982048},
    "cbct-paper": {"mae": 135.844062, "psnr": 25.420186, "ssim": 0.898431},
    "mr-paper": {"mae": 135.844062, "psnr": 28.910912, "ssim": 0.902764},
}


@pytest.fixture(scope="module")
def reference(real_data):
    """The volumes that the challenges' own code scored: ct, sct and mask."""
    return runpy.run_path(real_data.parent / "metric_case.py")["case"]()


def shifted(scan, hu):
    return Scan(scan.values.astype(np.float32) + hu, scan.affine)


@pytest.mark.parametrize("profile", OFFICIAL)
def test_scores_are_the_official_ones_whatever_the_sct_s_axis_order(synthct, reference, profile, tmp_path):
    ct, sct, mask = (Scan(values.astype(np.float32), np.eye(4)) for values in reference)
    for name, scan in {"ct.nii": ct, "sct.mha": sct.oriented("IPL"), "mask.nrrd": mask}.items():
        write_scan(tmp_path / name, scan)

    files = (tmp_path / "sct.mha", "--ct", tmp_path / "ct.nii", "--mask", tmp_path / "mask.nrrd")
    printed = synthct("evaluate", *files, "--profile", profile, "--json").ok().stdout

    assert json.loads(printed) == pytest.approx(OFFICIAL[profile], abs=1e-6)


def test_ignite_metrics_give_the_official_scores(reference):
    ct, sct, mask = (torch.from_numpy(values)[None, None] for values in reference)
    engine = Engine(lambda _, batch: batch)
    for name in OFFICIAL["synthrad2025"]:
        MaskedMetric(name, "synthrad2025").attach(engine, name)

    metrics = engine.run([{"pred": sct, "label": ct, "mask": mask}] * 2).metrics

    assert metrics == pytest.approx(OFFICIAL["synthrad2025"], abs=1e-6)


def test_a_perfect_score_is_strict_json(synthct, case):
    printed = synthct("evaluate", case / "ct.nii.gz", "--ct", case, "--json").ok().stdout

    assert json.loads(printed, parse_constant=pytest.fail) == pytest.approx({"mae": 0, "psnr": math.inf, "ssim": 1})


@pytest.mark.parametrize("pattern", ["{}/sct.nii.gz", "{}.mha", "sct_{}.nrrd"])
def test_a_cohort_gets_a_table_and_a_summary(synthct, phantom, pattern, tmp_path):
    for name, error in {"=1+1": 10, "b, é": 30, "unscored": None}.items():
        phantom.write(tmp_path / "data" / name)
        if error:
            write_scan(tmp_path / "sct" / pattern.format(name), shifted(phantom.ct, error))

    data = tmp_path / "data"
    outcome = synthct("evaluate", tmp_path / "sct", "--ct", data, "--mask", data, "-o", tmp_path / "out").ok()

    rows = list(csv.DictReader((tmp_path / "out/scores.csv").read_text(encoding="utf-8").splitlines()))
    assert [(row["case"], float(row["mae"])) for row in rows] == [("'=1+1", 10), ("b, é", 30)]
    assert float(rows[0]["psnr"]) == pytest.approx(20 * math.log10(4024 / 10))
    assert float(rows[0]["water_mae"]) == pytest.approx(np.abs(phantom.ct.values[phantom.mask.values > 0]).mean())
    summary = read(tmp_path / "out/summary.json")
    assert (summary["mae"], summary["sd"]["mae"]) == pytest.approx((20, math.sqrt(200)))
    assert summary["cases_without_sct"] == ["unscored"]
    assert "unscored" in outcome.stdout
    synthct("evaluate", tmp_path / "sct", "--ct", data, "-o", tmp_path / "out").refused("exists")


def test_what_cannot_be_scored_is_refused(synthct, phantom, case, tmp_path):
    moved = phantom.ct.affine.copy()
    moved[0, 3] += 3
    write_scan(tmp_path / "moved.nii", Scan(phantom.ct.values, moved))
    write_scan(tmp_path / "nan.nii", changed(phantom.ct, phantom.ct.values > 600, np.nan))
    write_scan(tmp_path / "empty.nii", changed(phantom.mask, True, 0))
    ct = case / "ct.nii.gz"

    synthct("evaluate", tmp_path / "moved.nii", "--ct", ct).refused("another grid")
    synthct("evaluate", tmp_path / "nan.nii", "--ct", ct).refused("non-finite")
    synthct("evaluate", ct, "--ct", ct, "--mask", tmp_path / "empty.nii").refused("empty")
    synthct("evaluate", ct, "--ct", ct, "--mask", ct).refused("not a mask's")
    synthct("evaluate", tmp_path, "--ct", case).refused("no synthetic CT")


@pytest.mark.parametrize("offset", [0, 1024])
def test_a_reference_that_is_not_in_hu_is_pointed_out(synthct, phantom, case, offset, tmp_path):
    write_scan(tmp_path / "ct.nii", Scan(phantom.ct.values + offset, phantom.ct.affine))

    outcome = synthct("evaluate", case / "cbct.nii.gz", "--ct", tmp_path / "ct.nii", "--mask", case / "mask.nii.gz")

    assert ("not to be in HU" in outcome.ok().stderr) == bool(offset)
