"""What earlier releases wrote must still open. The files in ``stored/`` are never made again.

Each format version has a drawn ``case``, a model of each network with the ``sct`` that it gave for
that case, and a ``run`` on that case that was interrupted after two of its last stage's four steps.
Its ``mr`` has the same for the MR bundle, and ``prepared`` is what ``synthct prepare`` made of the case.
``general`` is such a run of the general preset, on CTs alone.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

from support import read, same_weights, snapshot, weights
from synthct.io.scans import read_scan

VERSIONS = sorted(Path(__file__).with_name("stored").glob("v*"))


@pytest.mark.parametrize("network", ["swinir", "swinv2_gp", "cnn", "levelled"])
@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_model_gives_the_hu_that_it_gave(predict, stored, network):
    cbct, then = read_scan(stored / "case/cbct.nii.gz"), read_scan(stored / network / "sct.nii.gz").values
    inside = ndimage.binary_erosion(then > -1024, np.ones((5, 5, 1)))

    now = predict(cbct, "--model", stored / network).values

    assert np.abs(then - cbct.values)[inside].mean() > 50  # so a network that did nothing would fail
    assert np.abs(now - then)[inside].max() < 1


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_run_resumes_with_its_history_and_its_optimiser(synthct, stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")

    outcome = synthct("train", "cbct", "--data", stored / "case", "-o", run, "--resume").ok()

    assert "finetune_l1 resumes at step 2" in outcome.stderr
    assert same_weights(weights(run / "pretrain"), weights(stored / "run/pretrain"))
    assert [scores["step"] for scores in read(run / "finetune_l1/result.json")["history"]] == [2, 4]
    assert torch.load(run / "finetune_l1/last.pt")["optimizer"]["param_groups"][0]["step"] == 4


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_run_on_cts_alone_resumes_with_its_own_network(synthct, stored, tmp_path):
    run = shutil.copytree(stored / "general/run", tmp_path / "run")

    outcome = synthct("train", "cbct", "--data", stored / "general/cts", "-o", run, "--resume").ok()

    assert "finetune_l1 resumes at step 2" in outcome.stderr
    assert read(run / "model.json")["network"] == read(stored / "levelled/model.json")["network"]
    assert [scores["step"] for scores in read(run / "finetune_l1/result.json")["history"]] == [2, 4]


@pytest.mark.parametrize("network", ["full", "cyclegan"])
@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_mr_model_gives_the_hu_that_it_gave(predict_mr, stored, network):
    then = read_scan(stored / "mr" / network / "sct.nii.gz").values
    inside = ndimage.binary_erosion(then > -1024)

    now = predict_mr(stored / "mr/case/mr.nii.gz", "--model", stored / "mr" / network).values

    assert np.ptp(then[inside]) > 10
    assert np.abs(now - then)[inside].max() < 0.5


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_mr_run_resumes_with_all_its_optimisers(synthct, stored, tmp_path):
    run = shutil.copytree(stored / "mr/run", tmp_path / "run")

    outcome = synthct("train", "mr", "--data", stored / "mr/case", "-o", run, "--resume").ok()

    assert "unpaired resumes at step 2" in outcome.stderr
    optimizers = torch.load(run / "unpaired/last.pt")["optimizer"]
    assert [optimizers[name]["state"][0]["step"] for name in ("translator", "modality", "geometry")] == [4, 4, 4]


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_a_stored_prepared_case_is_known_again_and_trained_on(synthct, train, stored, tmp_path):
    case = shutil.copytree(stored / "prepared", tmp_path / "case")
    before, (cbct, ct) = snapshot(case), (stored / f"case/{role}.nii.gz" for role in ("cbct", "ct"))

    outcome = synthct("prepare", "cbct", cbct, "--ct", ct, "-o", case).ok()

    assert "done before" in outcome.stderr
    assert snapshot(case) == before
    train(case, tmp_path / "run", max_steps=1).ok()
