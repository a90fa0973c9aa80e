"""The configs through ``python -m monai.bundle run``, from a folder that is not the project's."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from mr_support import MR_BUNDLE
from support import BUNDLE, STAGES, predict_as_a_host, read, run_bundle, same_weights, weights
from synthct.io.scans import read_scan


def test_the_whole_recipe_equals_the_command_line_s(cohort, tiny, finished_run, tmp_path):
    (tmp_path / "scripts").mkdir()  # the user's own package of that name
    (tmp_path / "scripts/__init__.py").touch()

    settings = {"dataset_dir": cohort, "output_dir": 2024, "resume": "false", "device": "cpu"}
    run_bundle("training", ["train.yaml", "small.yaml", tiny], tmp_path, **settings).ok()

    assert same_weights(weights(tmp_path / "2024"), weights(finished_run))


@pytest.mark.slow
def test_stages_run_one_by_one_equal_the_whole_recipe(cohort, tiny, finished_run, tmp_path):
    for stage in STAGES:
        settings = {"dataset_dir": cohort, "output_dir": "run", "device": "cpu"}
        run_bundle("training", [f"{stage}.yaml", "small.yaml", tiny], tmp_path, **settings).ok()

    assert same_weights(weights(tmp_path / "run"), weights(finished_run))


def test_inference_equals_the_command_line_s_and_one_bad_case_stops_no_other(predict, phantom, tmp_path):
    data = tmp_path / "cohort #1"
    phantom.write(data / "Task2/AB/2ABA001", ".mha")
    (data / "Task2/AB/2ABA000").mkdir()
    (data / "Task2/AB/2ABA000/cbct.mha").write_text("ObjectType = Ima")

    outcome = run_bundle("inference", ["inference.yaml"], tmp_path, dataset_dir=data, output_dir="out")

    outcome.refused("1 of 2 cases", "2ABA000")
    expected = predict(phantom.cbct, "--mask", data / "Task2/AB/2ABA001/mask.mha")
    assert np.array_equal(read_scan(tmp_path / "out/2ABA001/sct.mha").values, expected.values)
    assert not (tmp_path / "out/2ABA000").exists()


def test_ensemble(predict, case, finished_run, tmp_path):
    models = [str(finished_run), str(BUNDLE / "models")]

    run_bundle(
        "ensemble", ["ensemble.yaml"], tmp_path, dataset_dir=case, output_dir="out", model_dirs=models, qa=False
    ).ok()

    alone = [predict(case / "cbct.nii.gz", "--mask", case / "mask.nii.gz", "--model", m).values for m in models]
    assert read_scan(tmp_path / "out/case/sct.nii.gz").values == pytest.approx(np.mean(alone, 0), abs=0.01)


def test_evaluate_predicts_and_scores(cohort, tmp_path):
    run_bundle("evaluate", ["evaluate.yaml"], tmp_path, dataset_dir=cohort, output_dir="out").ok()

    rows = list(csv.DictReader((tmp_path / "out/scores.csv").read_text().splitlines()))
    assert [row["case"] for row in rows] == ["anna", "boris", "chen"]
    sct, ct, mask = (
        read_scan(path).values
        for path in (tmp_path / "out/anna/sct.nii.gz", cohort / "anna/ct.nii.gz", cohort / "anna/mask.nii.gz")
    )
    assert float(rows[0]["mae"]) == pytest.approx(np.abs(sct - ct)[mask > 0].mean(), abs=1e-3)


@pytest.mark.slow
def test_evaluate_tells_how_to_score_a_cohort_with_a_bad_case(cohort, tmp_path):
    (shutil.copytree(cohort, tmp_path / "cases") / "boris/cbct.nii.gz").write_text("no scan")
    folders = {"dataset_dir": "cases", "output_dir": "out"}

    run_bundle("evaluate", ["evaluate.yaml"], tmp_path, **folders).refused("boris", "--prediction_dir out")
    run_bundle("evaluate", ["evaluate.yaml"], tmp_path, **folders, prediction_dir="out").ok()

    summary = read(tmp_path / "out/summary.json")
    assert (list(summary["cases"]), summary["cases_without_sct"]) == (["anna", "chen"], ["boris"])


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        ("inference.yaml", {"model": "runs/first"}, "Did you mean model_dir?"),
        ("inference.yaml", {"modeldir": "x"}, "Did you mean model_dir?"),
        ("inference.yaml", {}, "holds no cases"),
        ("train.yaml", {}, "holds no cases"),
        ("ensemble.yaml", {}, "holds no cases"),
        ("ensemble.yaml", {"model_dirs": []}, "model_dirs is not set"),
        ("finetune_l1.yaml", {"epoch": 3}, "Did you mean epochs?"),
    ],
)
def test_misspelt_overrides_and_empty_data_are_refused(run_here, config, settings, cause, tmp_path):
    run_here(config, dataset_dir=tmp_path, output_dir=tmp_path / "out", **settings).refused(cause)

    assert not any(tmp_path.iterdir())


def test_a_host_that_takes_only_the_four_ids_gets_the_same_hu(predict, case):
    hu, network = predict_as_a_host(BUNDLE, case / "cbct.nii.gz")

    assert np.array_equal(hu, predict(case / "cbct.nii.gz").values)
    assert same_weights(
        {name: tensor.cpu() for name, tensor in network.state_dict().items()}, weights(BUNDLE / "models")
    )


def test_a_copy_of_the_bundle_uses_its_own_model(case, identity_model, tmp_path):
    copy = shutil.copytree(BUNDLE, tmp_path / "bundle")
    shutil.copytree(identity_model, copy / "models", dirs_exist_ok=True)

    outcome = run_bundle(
        "inference", [copy / "configs/inference.yaml"], tmp_path, dataset_dir=case, output_dir="out", qa=False
    )

    assert read(identity_model / "model.json")["weights_sha256"][:12] in outcome.ok().stderr


@pytest.mark.parametrize("bundle", [BUNDLE, MR_BUNDLE], ids=["cbct", "mr"])
def test_the_shipped_weights_are_small_and_on_the_cpu(bundle):
    assert (bundle / "models/model.pt").stat().st_size < 10e6
    assert sum(path.stat().st_size for path in bundle.parent.rglob("model.pt")) < 30e6
    assert {tensor.device for tensor in weights(bundle / "models").values()} == {torch.device("cpu")}


def test_the_bundle_command_prints_where_the_configs_are(synthct):
    assert (Path(synthct("bundle", "cbct").ok().stdout.strip()) / "configs/train.yaml").is_file()
