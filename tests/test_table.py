"""``synthct table``."""

import csv
import shutil

import numpy as np
import pytest

from mr_support import small_head
from support import read, small_phantom
from synthct.table.report import claims_table, interval
from synthct.table.rows import Row


def scores_in(folder):
    with (folder / "scores.csv").open() as file:
        return {(line["case"], line["row"]): float(line["mae"]) for line in csv.DictReader(file)}


@pytest.fixture(scope="module")
def five_cases(tmp_path_factory):
    """Of four patients."""
    folder = tmp_path_factory.mktemp("five")
    for number, name in enumerate(("anna_fx1", "anna_fx2", "boris", "chen", "dara")):
        small_phantom(seed=number, slices=8 + number).write(folder / name)
    return folder


@pytest.mark.slow
def test_the_cbct_table_scores_each_row_on_patients_that_no_row_has_seen(synthct, five_cases, tiny, tmp_path):
    out = tmp_path / "table"
    command = ("table", "cbct", "--data", five_cases, "-o", out, "--preset=small", "--config", tiny, "--max-steps=1")

    printed = synthct(*command, "--test", "anna_fx1", "boris").ok().stdout

    scores, stages = scores_in(out), {}
    assert {case for case, _ in scores} == {"anna_fx1", "anna_fx2", "boris"}
    for run in out.glob("*/"):
        assert read(run / "split.json")["cases"].keys() == {"chen", "dara"}
        stages[run.name] = [stage["stage"] for stage in read(run / "model.json")["training"]]
    assert stages["cnn"] == ["finetune_l1"]
    assert stages["tuned"] == ["pretrain", *stages["tuned_without_pretraining"]]

    boris, mask = five_cases / "boris", ("--mask", five_cases / "boris/mask.nii.gz")
    members = (f"--model={out / name}" for name in ("swinir", "tuned", "swinv2_gp"))
    synthct("predict", "cbct", boris / "cbct.nii.gz", "-o", tmp_path / "f.nii", *mask, *members).ok()
    synthct("evaluate", tmp_path / "f.nii", "--ct", boris, "--profile=cbct-paper", "-o", tmp_path).ok()
    alone = read(tmp_path / "summary.json")
    assert (scores["boris", "weighted"], scores["boris", "water"]) == pytest.approx((alone["mae"], alone["water_mae"]))

    anna = (scores["anna_fx1", "uncorrected"] + scores["anna_fx2", "uncorrected"]) / 2
    assert f"| Uncorrected | {(anna + scores['boris', 'uncorrected']) / 2:.1f} (" in printed
    assert "54.54, 27.89, 0.867" in printed
    assert printed == (out / "table.md").read_text()

    synthct(*command).refused("--resume")
    synthct(*command, "--resume", "--test", "chen", "boris").refused("have used chen")


@pytest.mark.slow
def test_the_mr_table_keeps_and_marks_the_rows_that_fail(synthct, head_pairs, tiny_mr, tmp_path):
    small_head(4).write(shutil.copytree(head_pairs, tmp_path / "heads") / "dara")
    options = ("--preset=small", "--config", tiny_mr, "--set=keep_failed=false", "--max-steps=1")

    printed = synthct("table", "mr", "--data", tmp_path / "heads", "-o", tmp_path / "table", *options).ok().stdout

    assert len(scores_in(tmp_path / "table")) == 2 * 7
    assert "| CycleGAN (failed validation) |" in printed


def test_a_table_that_cannot_be_made_leaves_nothing(synthct, cohort, five_cases, tmp_path):
    command = ("table", "cbct", "-o", tmp_path / "table", "--data")

    synthct(*command, cohort).refused("two patients to test on")
    synthct(*command, five_cases, "--test", "anna_fx1", "anna_fx2").refused("two patients to test on")
    synthct(*command, five_cases, "--test", "emil").refused("no pair named emil")
    synthct(*command, five_cases, "--set", "init_dir=model").refused("Leave out init_dir")
    synthct("table", "cbct", "--data", five_cases, "-o", cohort, "--resume").refused("no table's folder")

    assert not any(tmp_path.iterdir())


def test_an_interval_is_students():
    assert interval(np.array([1.0, 2.0, 3.0])) == pytest.approx((2, 2 - 2.4841, 2 + 2.4841), abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "verdict"), [((-2, -3, -2), "shown"), ((-9, 1, -2), "not shown"), ((2, 3, 2), "contradicted")]
)
def test_a_claim_is_judged_by_each_patients_own_change(changes, verdict):
    before = np.array([40.0, 90.0, 200.0])
    scores = {"old": {"mae": before}, "new": {"mae": before + changes}}

    assert claims_table([Row("old", "Old"), Row("new", "New", beats=["old"])], scores).endswith(f"| {verdict} |")
