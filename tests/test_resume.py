import shutil
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock

from scripts.cbct2ct.stages import Finetuning
from support import STAGES, ctrl_c_at, read, same_weights, small_phantom, snapshot, weights

LONGER = {"max_steps": 30, "validate_every": 10, "checkpoint_seconds": 0, "drop_path": 0.2, "perceptual_steps": 2}


@pytest.fixture
def interrupted_run(train, cohort, tmp_path):
    """Stopped with Ctrl-C in the MSE stage."""
    with ctrl_c_at("mse", 3):
        assert train(cohort, tmp_path / "run").status == 130
    return tmp_path / "run"


@pytest.mark.slow
def test_after_a_kill_resuming_gives_the_weights_of_an_unbroken_run(train, synthct, tiny, cohort, tmp_path):
    run = tmp_path / "killed"
    command = ["train", "cbct", "--data", cohort, "-o", run]
    options = ["--preset=small", "--device=cpu", "--config", tiny, *(f"--set={k}={v}" for k, v in LONGER.items())]
    with subprocess.Popen([sys.executable, "-m", "synthct", *command, *options], stderr=subprocess.DEVNULL) as process:
        while not (run / "finetune_l1/model.json").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (run / "model.json").exists()
    pretraining = snapshot(run / "pretrain")

    resumed = synthct(*command, "--resume").ok()
    train(cohort, tmp_path / "whole", **LONGER).ok()

    assert "resumes at step" in resumed.stderr
    assert snapshot(run / "pretrain") == pretraining
    assert same_weights(weights(run), weights(tmp_path / "whole"))


def test_resuming_with_the_data_moved(train, interrupted_run, finished_run, cohort, tmp_path):
    outcome = train(shutil.copytree(cohort, tmp_path / "moved"), interrupted_run, "--resume").ok()

    assert "finetune_mse resumes at step 2" in outcome.stderr
    assert same_weights(weights(interrupted_run), weights(finished_run))


def test_resuming_as_something_else_is_refused(train, synthct, interrupted_run, cohort, case, tmp_path):
    other = shutil.copytree(cohort, tmp_path / "other")
    small_phantom(seed=9, slices=5).write(other / "anna")

    train(cohort, interrupted_run, "--resume", batch_size=3).refused("batch_size = 2, not 3")
    train(other, interrupted_run, "--resume").refused("data or its split differs")
    train(cohort, tmp_path / "absent", "--resume").refused("no run")
    with FileLock(interrupted_run / ".lock"):
        train(cohort, interrupted_run, "--resume").refused("Another process")
    unfinished = synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "a.nii", "--model", interrupted_run)
    unfinished.refused("--resume")

    train(cohort, interrupted_run, "--resume").ok()
    assert [stage["stage"] for stage in read(interrupted_run / "model.json")["training"]] == STAGES


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(
    train, predict, cohort, phantom, tmp_path, monkeypatch
):
    def begin(self, network, makes_ct):
        sound, calls = self.loss, iter(range(1, 99))
        self.loss = lambda output, target: sound(output, target) * (torch.nan if next(calls) == 4 else 1)
        return network

    monkeypatch.setattr(Finetuning, "begin", begin)

    outcome = train(cohort, tmp_path / "run", checkpoint_seconds=0)

    assert outcome.status == 1
    assert "finetune_l1 stopped after 3 steps: the loss is non-finite" in outcome.stderr
    kept = torch.load(tmp_path / "run/finetune_l1/last.pt")
    assert kept["step"] == 2  # the last weights that gave a finite loss
    assert all(tensor.isfinite().all() for tensor in kept["module"].values())
    assert not (tmp_path / "run/model.pt").exists()
    assert predict(phantom.cbct, "--model", tmp_path / "run/finetune_l1").values.max() > -500


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_run_that_really_diverges_ends_without_a_model(train, cohort, optimizer, tmp_path):
    outcome = train(cohort, tmp_path / "run", mse_learning_rate=1e30, optimizer=optimizer)

    assert outcome.status == 1
    assert "non-finite" in outcome.stderr
    assert not (tmp_path / "run/model.pt").exists()
    assert (tmp_path / "run/finetune_l1/model.pt").exists()


def test_a_command_that_names_a_network_and_no_preset_resumes_as_it_was_typed(synthct, cohort, tiny, tmp_path):
    command = ("train", "cbct", "--data", cohort, "-o", tmp_path / "run", "--device=cpu", "--config", tiny)
    with ctrl_c_at("finetune_l1", 3):
        assert synthct(*command, "--network=cnn").status == 130

    synthct(*command, "--network=swinir", "--resume").refused("was started with")
    assert "finetune_l1 resumes at step" in synthct(*command, "--network=cnn", "--resume").ok().stderr
