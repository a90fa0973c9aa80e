"""The recipe through ``synthct train``, with a tiny network on phantoms."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from scripts.cbct2ct import vgg
from support import BUNDLE, STAGES, ball, changed, read, same_weights, small_phantom, snapshot, weights
from synthct.geometry import Scan
from synthct.io import nifti
from synthct.io.scans import read_scan, write_scan
from synthct.training import budget, monitor, recipe, validation

L1 = {"stages": "finetune_l1"}


def test_a_run_is_a_model_that_records_its_stages_and_no_names(finished_run, predict, cohort):
    described = read(finished_run / "model.json")

    assert [stage["stage"] for stage in described["training"]] == STAGES
    assert same_weights(weights(finished_run), weights(finished_run / STAGES[-1]))
    assert described["data"]["patients"] == 2
    assert not any(word in json.dumps(described) for word in ("anna", "boris", "chen", cohort.name))
    assert not (finished_run / "cache").exists()
    assert np.isfinite(predict(cohort / "anna/cbct.nii.gz", "--model", finished_run).values).all()


def test_every_stage_moves_the_weights_and_draws_curves_and_pictures(finished_run):
    for earlier, stage in zip([None, *STAGES], STAGES, strict=False):
        events = EventAccumulator(str(finished_run / "tensorboard" / stage)).Reload()
        assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4]
        assert [event.step for event in events.Scalars("validation/mae")] == [2, 4]
        assert len(events.Images("validation/input_output_target")) == 2
        assert earlier is None or not same_weights(weights(finished_run / earlier), weights(finished_run / stage))


def test_each_stage_starts_from_the_best_weights_of_the_one_before(train, cohort, tmp_path, monkeypatch):
    """Later stages have a rate of 0, so they must hand on exactly what they were given."""
    scores, measure = iter([1.0, 2.0] * 4), validation.Validator.scores
    monkeypatch.setattr(validation.Validator, "scores", lambda self: measure(self) | {"mae": next(scores)})

    train(cohort, tmp_path / "run", mse_learning_rate=0, perceptual_learning_rate=0).ok()

    best, last = weights(tmp_path / "run/finetune_l1"), torch.load(tmp_path / "run/finetune_l1/last.pt")["module"]
    assert not same_weights(best, last)
    assert best["head.conv.weight"].any()
    assert same_weights(weights(tmp_path / "run"), best)


def test_finetuning_takes_the_pretrained_body_with_a_zeroed_head(train, cohort, tmp_path):
    train(cohort, tmp_path / "run", stages="pretrain, finetune_l1", l1_learning_rate=0).ok()

    pretrained, taken = weights(tmp_path / "run/pretrain"), weights(tmp_path / "run")
    for name, tensor in taken.items():
        assert torch.equal(tensor, torch.zeros_like(tensor) if name.startswith("head.") else pretrained[name])
    best = read(tmp_path / "run/finetune_l1/result.json")["best"]
    assert best["mae"] == pytest.approx(best["input_mae"], rel=0.1)


def test_init_dir_starts_a_new_run_from_a_model_of_the_same_shape(train, cohort, finished_run, tmp_path):
    train(cohort, tmp_path / "run", stages="finetune_mse", mse_learning_rate=0, init_dir=finished_run).ok()
    train(cohort, tmp_path / "other", **L1, width=16, init_dir=finished_run).refused("width = 8")

    assert same_weights(weights(tmp_path / "run"), weights(finished_run))
    assert not (tmp_path / "other").exists()


def test_a_stage_that_does_harm_says_so(train, cohort, finished_run, tmp_path):
    outcome = train(cohort, tmp_path / "run", **L1, l1_learning_rate=1, init_dir=finished_run).ok()

    start_mae = read(tmp_path / "run/finetune_l1/result.json")["start_mae"]
    assert start_mae == pytest.approx(read(finished_run / "model.json")["training"][-1]["best"]["mae"])
    assert f"started from score {start_mae:.1f} HU, which is better" in outcome.stderr


@pytest.mark.parametrize("network", ["swinir", "swinv2_gp", "cnn"])
def test_training_corrects_an_unseen_patient(train, synthct, cohort, network, tmp_path):
    train(
        cohort, tmp_path / "run", "--network", network, **L1, max_steps=60, validate_every=60, l1_learning_rate=0.01
    ).ok()

    case = cohort / read(tmp_path / "run/split.json")["validation"][0]
    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--model", tmp_path / "run").ok()
    error, uncorrected = (
        json.loads(synthct("evaluate", scan, "--ct", case, "--json").stdout)["mae"]
        for scan in (tmp_path / "sct.nii", case / "cbct.nii.gz")
    )
    assert error < 0.65 * uncorrected
    assert read(tmp_path / "run/finetune_l1/result.json")["best"]["mae"] == pytest.approx(error, rel=0.2)


@pytest.mark.slow
def test_gas_that_the_ct_lacks_is_not_trained_away(train, predict, phantom, tmp_path):
    phantom.write(tmp_path / "case")
    write_scan(
        tmp_path / "case/ct.nii.gz", changed(phantom.ct, (phantom.ct.values < -200) & (phantom.mask.values > 0), 30)
    )
    pocket, found = ball(phantom.ct, (44, -32, 0), 9), {}

    for exclude in (True, False):
        settings = {"max_steps": 250, "validate_every": 250, "l1_learning_rate": 0.02, "inserts": 0, "shading": 0}
        train(tmp_path / "case", tmp_path / str(exclude), **L1, **settings, exclude_moved_gas=exclude).ok()
        found[exclude] = predict(phantom.cbct, "--model", tmp_path / str(exclude)).values[pocket].mean()

    assert found[True] < -500 < found[False]


def test_the_seed_decides_the_weights_and_splitting_a_batch_does_not(train, cohort, tmp_path):
    settings = L1 | {"optimizer": "adam", "batch_size": 4, "max_steps": 2}
    for name, more in {
        "a": {},
        "again": {"workers": 1},
        "parts": {"micro_batch_size": 1},
        "other": {"seed": 1},
    }.items():
        train(cohort, tmp_path / name, **settings, **more).ok()

    a, again, parts, other = (weights(tmp_path / name) for name in ("a", "again", "parts", "other"))
    assert same_weights(a, again)
    assert all(torch.allclose(a[name], parts[name], atol=2e-4) for name in a)  # a step moves weights by 3e-3
    assert not torch.allclose(a["stem.conv.weight"], other["stem.conv.weight"], atol=0.01)


def test_each_file_is_decoded_once(train, cohort, tmp_path, monkeypatch):
    reads, original = Counter(), nifti.read
    monkeypatch.setattr(nifti, "read", lambda path, *rest: reads.update([path]) or original(path, *rest))

    train(cohort, tmp_path / "run").ok()

    assert reads == Counter(cohort.glob("*/*.nii.gz"))


def test_minutes_are_shared_among_all_stages(train, cohort, tmp_path, monkeypatch):
    """On a clock that only training steps advance, by one second each."""

    class Clock:
        now = 0.0

        def perf_counter(self):
            return self.now

    clock, end_step = Clock(), monitor.Monitor.end_step
    for module in (budget, monitor, recipe):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(recipe, "seconds_per_pixel", lambda *_: 1e-6)
    monkeypatch.setattr(
        monitor.Monitor, "end_step", lambda *given: setattr(clock, "now", clock.now + 1) or end_step(*given)
    )

    train(cohort, tmp_path / "run", "--minutes", 1, max_steps=1000, validate_every=1000).ok()

    steps = [stage["steps"] for stage in read(tmp_path / "run/model.json")["training"]]
    assert 45 <= clock.now == sum(steps) <= 60
    assert min(steps) >= 1
    assert steps[1] > 30
    rates = EventAccumulator(str(tmp_path / "run/tensorboard/finetune_l1")).Reload().Scalars("train/learning_rate")
    assert rates[-1].value < 0.02 * max(rate.value for rate in rates)  # the schedule ran to its end


def test_minutes_that_cannot_hold_a_step_are_refused(train, cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "seconds_per_pixel", lambda *_: 0.01)

    train(cohort, tmp_path / "run", "--minutes", 1).refused("One step of each stage takes")

    assert not (tmp_path / "run").exists()


def test_a_stage_of_many_hours_is_announced(train, case, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "seconds_per_pixel", lambda *_: 1.0)

    assert "roughly 9 hours" in train(case, tmp_path / "run", **L1, minutes="null").ok().stderr


def test_a_pair_that_is_flipped_is_named(train, cohort, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    ct = read_scan(data / "boris/ct.nii.gz")
    write_scan(data / "boris/ct.nii.gz", Scan(ct.values[:, ::-1], ct.affine))

    lines = train(data, tmp_path / "run", **L1, max_steps=1).ok().stderr.splitlines()

    assert ["boris" in line for line in lines if "share little structure" in line] == [True]


def test_pretraining_needs_no_pairs_but_finetuning_does(train, phantom, tmp_path):
    write_scan(tmp_path / "data/a/cbct.mha", phantom.cbct)
    write_scan(tmp_path / "data/b/ct.nrrd", phantom.ct)
    write_scan(tmp_path / "more/any name.nii", small_phantom(seed=5).cbct)

    train(tmp_path / "data", tmp_path / "run", simulations=0).refused("no pair")
    train(tmp_path / "data", tmp_path / "run", simulations=0, stages="pretrain", unlabelled_dir=tmp_path / "more").ok()

    assert sorted(read(tmp_path / "run/split.json")["cases"]) == ["a", "b", "unlabelled/any name.nii"]


def test_a_run_never_overwrites_another(train, cohort, finished_run, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    before = snapshot(finished_run) | snapshot(tmp_path)

    train(cohort, finished_run).refused("holds a run already")
    train(cohort, finished_run, **L1).refused("holds a run already")
    train(cohort, tmp_path).refused("not empty")

    assert snapshot(finished_run) | snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"batchsize": 4}, "Did you mean batch_size?"),
        ({"batch_size": 0}, "batch size"),
        ({"l1_learning_rate": "1,5e-4"}, "learning rate"),
        ({"minutes": -1}, "minutes"),
        ({"flips": "maybe"}, "true or false"),
        ({"heads": 3}, "must divide"),
        ({"crop_pixels": 50}, "multiple of 8"),
        ({"stages": "[finetune_l1,pretrain]"}, "in the order"),
        ({"stages": "l1"}, "Choose from"),
        ({"network": "@cnn"}, "needs a Swin network"),
        ({"vgg_file": "absent.safetensors"}, "does not exist"),
        ({"vgg_file": __file__}, "does not hold VGG16"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(train, cohort, settings, cause, tmp_path):
    train(cohort, tmp_path / "runs/run", **settings).refused(cause)

    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text", ["l1_learning_rate: 1e-3\nflips: 'no'", '{"l1_learning_rate": "0.001", "flips": false}']
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_mean_what_was_typed(train, case, text, encoding, tmp_path):
    (tmp_path / "mine.yaml").write_text(text, encoding=encoding, newline="\r\n")

    train(case, tmp_path / "run", "--config", tmp_path / "mine.yaml", **L1, max_steps=1).ok()

    settings = read(tmp_path / "run/run.json")["settings"]
    assert (settings["l1_learning_rate"], settings["flips"]) == (0.001, False)


@pytest.mark.parametrize("text", ["Linac #2, 50% dose", "$1 + 1", "@home", "%seed", "2024"])
def test_a_stated_source_is_recorded_as_typed(train, case, text, tmp_path):
    train(case, tmp_path / "run", **L1, max_steps=1, data_source=text).ok()

    assert read(tmp_path / "run/model.json")["data"]["source"] == text


def test_a_failed_download_is_announced_and_refused_before_training(train, cohort, tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(vgg, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(vgg, "hf_hub_download", offline)

    outcome = train(cohort, tmp_path / "run", vgg_file="null").refused("--vgg-file")

    assert "Downloading VGG16" in outcome.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda ct: Scan(ct.values + 1024, ct.affine), "not in HU"),
        (lambda ct: Scan(ct.values[2:], ct.affine), "another grid"),
        (lambda ct: changed(ct, ct.values > 600, np.nan), "non-finite"),
        (
            lambda ct: Scan(np.where(np.arange(88)[:, None, None] < 20, ct.values, -1000).astype(np.int16), ct.affine),
            "Register",
        ),
    ],
)
def test_a_bad_pair_is_named_and_nothing_is_left(train, cohort, spoil, cause, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    write_scan(data / "boris/ct.nii.gz", spoil(read_scan(data / "boris/ct.nii.gz")))

    train(data, tmp_path / "run").refused("boris", cause)

    assert not (tmp_path / "run").exists()


def test_the_adapt_preset_starts_from_the_shipped_model(synthct, case, tmp_path):
    options = ("--preset", "adapt", "--max-steps", 2, "--set", "batch_size=2")

    outcome = synthct("train", "cbct", "--data", case, "-o", tmp_path / "run", *options).ok()

    shipped, tuned = read(BUNDLE / "models/model.json"), read(tmp_path / "run/model.json")
    assert tuned["training"][-1]["started_from"] == shipped["weights_sha256"]
    assert shipped["data"]["source"] in tuned["data"]["source"]
    assert tuned["anatomy"] == shipped["anatomy"]
    assert "The weights that it started from score" in outcome.stderr
