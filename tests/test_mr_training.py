"""``synthct train mr`` and the MR bundle's training configs."""

import shutil

import numpy as np
import pytest
import torch
from scipy import ndimage
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dicom_support import export
from mr_support import MR_BUNDLE, small_head
from scripts.mr2ct import stages
from scripts.mr2ct.game import Reconstruction
from scripts.mr2ct.sources import find_sources
from support import ctrl_c_at, read, run_bundle, same_weights, weights
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.shipped import NETWORKS


def curves(run, stage):
    return set(EventAccumulator(str(run / "tensorboard" / stage)).Reload().Tags()["scalars"])


@pytest.mark.slow
def test_unpaired_training_learns_to_tell_bone_from_air_where_both_are_dark(
    train_mr, predict_mr, unpaired_heads, tmp_path
):
    """The run must also pass its own validation."""
    learning = {"spacing_mm": 4, "crop_pixels": 40, "width": 8, "discriminator_width": 8, "cavity_share": 0.6}
    length = {
        "max_steps": 500,
        "pretrain_steps": 30,
        "validate_every": 250,
        "validation_slices": 45,
        "averaging_steps": 30,
    }
    train_mr(unpaired_heads, tmp_path / "run", **learning, **length, learning_rate=4e-3, keep_failed=False).ok()
    unseen = small_head(seed=20)
    bone, air = unseen.ct.values > 1000, (unseen.ct.values < -950) & (unseen.mask.values > 0)
    assert unseen.mr.values[bone].mean() == pytest.approx(unseen.mr.values[air].mean(), rel=0.15)

    sct = predict_mr(unseen.mr, "--model", tmp_path / "run").values

    assert (sct[bone] > 400).mean() > 0.7
    assert (sct[air] < -400).mean() > 0.7
    assert abs(np.median(sct[ndimage.binary_erosion(unseen.ct.values == 28)]) - 28) < 50


def test_a_run_records_its_stages_its_losses_and_no_names(finished_mr_run):
    description = read(finished_mr_run / "model.json")

    pretraining, unpaired = description["training"]
    assert unpaired["started_from"] == read(finished_mr_run / "pretrain/model.json")["weights_sha256"]
    assert (pretraining["stage"], description["modality"], description["data"]["patients"]) == ("pretrain", "mr", 6)
    assert "P1" not in (finished_mr_run / "model.json").read_text()
    terms = {"reconstruction", "mr_cycle", "ct_cycle", "modality", "geometry", "geometry_discriminator"}
    assert {f"train/{term}" for term in terms} | {"validation/outline_dice"} <= curves(finished_mr_run, "unpaired")


def test_the_stored_code_is_the_mean_over_the_training_cts_slices(finished_mr_run):
    stored = weights(finished_mr_run)

    assert stored["code_count"] == 1 + 3
    assert torch.allclose(
        stored["ct_codes"][0], stored["ct_codes"][1:4].mean(0), atol=0.1 * stored["ct_codes"].abs().max()
    )
    assert stored["ct_codes"][:4].abs().sum(1).all()


def test_a_model_that_fails_validation_is_not_handed_out_unless_asked_for(train_mr, synthct, head_pairs, tmp_path):
    run, predict = tmp_path / "run", ("predict", "mr", head_pairs / "anna/mr.nii.gz", "-o", tmp_path / "sct.nii")

    outcome = train_mr(head_pairs, run, keep_failed=False)

    assert (outcome.status, outcome.stdout) == (3, "")
    assert "Training failed, and gave no model: " in outcome.stderr
    assert not (run / "model.pt").exists()
    synthct(*predict, "--model", run).refused("failed validation")
    synthct(*predict, "--model", run / "unpaired").refused("failed validation")
    synthct(*predict, "--model", run / "pretrain").refused("only pretrained")

    synthct("train", "mr", "-o", run, "--resume", "--set", "keep_failed=true").ok()
    assert "failed validation, so its images are wrong" in synthct(*predict, "--model", run).ok().stderr


def test_a_checkpoint_without_faults_is_chosen_over_one_that_scores_better(train_mr, head_pairs, tmp_path, monkeypatch):
    measure, turn = stages.PlausibilityValidator.measure, iter(range(3))
    monkeypatch.setattr(stages.PlausibilityValidator, "measure", lambda self: measure(self) | {"turn": next(turn)})
    monkeypatch.setattr(stages.plausibility, "faults", lambda scores: ["inverted"] * (scores["turn"] == 2))
    monkeypatch.setattr(stages.plausibility, "implausibility", lambda scores: -scores["turn"])

    train_mr(head_pairs, tmp_path / "run", stages="unpaired", max_steps=6, keep_failed=False).ok()

    assert read(tmp_path / "run/model.json")["training"][-1]["best"]["step"] == 4


@pytest.mark.parametrize("row", NETWORKS["mr"])
def test_each_row_of_the_paper_s_table_trains_and_predicts(train_mr, predict_mr, unpaired_heads, head, row, tmp_path):
    train_mr(unpaired_heads, tmp_path / "run", "--network", row, max_steps=2).ok()

    settings, names = read(tmp_path / "run/run.json")["settings"], " ".join(weights(tmp_path / "run"))
    assert settings["slice_correspondence"] == (row in ("full", "no_gsm", "sc_cyclegan"))
    assert ("similarity" in names, "mr_to_ct" in names) == (row == "full", "cyclegan" in row)
    assert ("train/structure" in curves(tmp_path / "run", "unpaired")) == (row == "sc_cyclegan")
    assert predict_mr(head.mr, "--model", tmp_path / "run").values[head.mask.values > 0].std() > 0


@pytest.mark.parametrize(("row", "optimizer"), [("full", "soap"), ("cyclegan", "adam")])
def test_resuming_gives_the_weights_of_an_unbroken_run(train_mr, head_pairs, row, optimizer, tmp_path, monkeypatch):
    options = {"max_steps": 7, "validate_every": 4, "optimizer": optimizer, "checkpoint_seconds": 0}
    monkeypatch.setattr("scripts.mr2ct.cycling.POOL", 3)

    with ctrl_c_at("unpaired", 4):
        assert train_mr(head_pairs, tmp_path / "run", "--network", row, **options).status == 130
    resumed = train_mr(head_pairs, tmp_path / "run", "--network", row, "--resume", **options).ok()
    train_mr(head_pairs, tmp_path / "whole", "--network", row, **options).ok()

    assert "unpaired resumes at step 3" in resumed.stderr
    ours, theirs = (torch.load(tmp_path / name / "unpaired/last.pt") for name in ("run", "whole"))
    assert same_weights(ours["module"], theirs["module"])
    assert len(ours["optimizer"]) == (4 if row == "full" else 3)


def test_the_step_runs_in_half_precision(train_mr, head_pairs, tmp_path, monkeypatch):
    """On the CPU, with the autocast and the gradient scaler that a GPU without bfloat16 gets."""
    monkeypatch.setattr("synthct.training.trainer.half_precision", lambda *_: torch.float16)

    train_mr(head_pairs, tmp_path / "run", stages="unpaired", structure_weight=1, max_steps=2).ok()

    stored = torch.load(tmp_path / "run/unpaired/last.pt")
    assert stored["optimizer"]["scaler"]["scale"] > 1
    assert all(tensor.isfinite().all() for tensor in stored["module"].values())


def test_a_non_finite_loss_stops_the_run(train_mr, head_pairs, tmp_path, monkeypatch):
    images = Reconstruction.images
    monkeypatch.setattr(Reconstruction, "images", lambda *given: [torch.nan * image for image in images(*given)])

    outcome = train_mr(head_pairs, tmp_path / "run")

    assert outcome.status == 1
    assert "the loss is non-finite" in outcome.stderr


def test_two_folders_equal_one(train_mr, unpaired_heads, finished_mr_run, tmp_path):
    train_mr(None, tmp_path / "run", "--mr-data", unpaired_heads / "first", "--ct-data", unpaired_heads / "second").ok()

    assert same_weights(weights(tmp_path / "run"), weights(finished_mr_run))


def test_pairing_is_ignored_and_a_held_out_patient_s_ct_is_not_trained_on(train_mr, head_pairs, tmp_path):
    assert "2 MRs and 2 CTs (0 pairs used)" in train_mr(head_pairs, tmp_path / "first").ok().stderr
    data, split = shutil.copytree(head_pairs, tmp_path / "data"), read(tmp_path / "first/split.json")
    write_scan(data / split["validation"][0] / "ct.nii.gz", small_head(seed=9).ct)
    for name in split["train"]:
        ct = small_head(1 + ["anna", "boris", "chen"].index(name)).ct
        write_scan(data / name / "ct.nii.gz", Scan(ct.values, ct.affine + np.eye(4, k=3) * 64).oriented("SAR"))
        (data / name / "mask.nii.gz").unlink()

    train_mr(data, tmp_path / "second").ok()

    assert same_weights(weights(tmp_path / "first"), weights(tmp_path / "second"))


@pytest.mark.slow
def test_finetuning_on_pairs_beats_water_and_its_start(train_mr, synthct, head_pairs, finished_mr_run, tmp_path):
    settings = {"stages": "finetune", "max_steps": 300, "validate_every": 300, "finetune_learning_rate": 1e-2}

    train_mr(
        head_pairs, tmp_path / "run", init_dir=finished_mr_run, averaging_steps=5, keep_failed=False, **settings
    ).ok()

    result = read(tmp_path / "run/finetune/result.json")
    assert result["best"]["mae"] < 0.95 * min(result["best"]["water_mae"], result["start_mae"])
    assert torch.equal(weights(tmp_path / "run")["ct_codes"], weights(finished_mr_run)["ct_codes"])


def test_one_pair_is_validated_on_a_slab_whose_ct_is_not_trained_on(train_mr, head, tmp_path):
    settings = {"stages": "finetune", "network": "@cyclegan", "validate_every": 9}
    train_mr(head.write(tmp_path / "a"), tmp_path / "first", **settings).ok()
    denser = head.ct.values.copy()
    denser[15:30, 20:36, 24:26] += 300
    write_scan(head.write(tmp_path / "b") / "ct.nii.gz", Scan(denser, head.ct.affine))

    train_mr(tmp_path / "b", tmp_path / "second", **settings).ok()

    assert same_weights(weights(tmp_path / "first"), weights(tmp_path / "second"))
    first, second = (
        read(tmp_path / name / "finetune/result.json")["best"]["water_mae"] for name in ("first", "second")
    )
    assert second > first


@pytest.mark.slow
def test_stages_run_one_by_one_through_monai_equal_the_whole_recipe(train_mr, head_pairs, tiny_mr, tmp_path):
    for stage in ("pretrain", "unpaired", "finetune"):
        settings = {"bundle": MR_BUNDLE, "dataset_dir": head_pairs, "output_dir": "run", "device": "cpu"}
        run_bundle("training", [f"{stage}.yaml", "small.yaml", tiny_mr], tmp_path, **settings).ok()

    train_mr(head_pairs, tmp_path / "whole", stages="pretrain,unpaired,finetune").ok()

    assert same_weights(weights(tmp_path / "run"), weights(tmp_path / "whole"))


def test_a_fixed_mr_range_is_recorded_and_a_scan_off_that_scale_refused(train_mr, synthct, head_pairs, head, tmp_path):
    train_mr(head_pairs, tmp_path / "run", mr_top=700, max_steps=1).ok()
    write_scan(tmp_path / "mr.nii", Scan(head.mr.values * 10, head.mr.affine))

    outcome = synthct("predict", "mr", tmp_path / "mr.nii", "-o", tmp_path / "sct.nii", "--model", tmp_path / "run")

    outcome.refused("fixed range 0..700")


def test_files_are_told_by_their_names_and_one_patient_s_stay_together(tmp_path):
    names = ["P1_T1.nii", "P1_ct.nii", "P1_mask.nii", "MR/P2/mr.mha", "CT/P2/ct.mha", "P3/t1w.nrrd", "P3/sct.nii"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)

    found = sorted((source.patient, source.is_ct) for source in find_sources(tmp_path, None, None))

    assert found == [("P1", False), ("P1", True), ("P2", False), ("P2", True), ("P3", False)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "No data is given"),
        ("--mr-data {}/first", "No data is given"),
        ("--data {}/first", "no CT to train on"),
        ("--data {}/second", "no MR"),
        ("--mr-data {}/second --ct-data {}/second", "looks like a CT"),
        ("--mr-data {}/second --ct-data {}/first", "swapped"),
        ("--mr-data {}/first --ct-data {}/first", "looks like an MR"),
        ("--data {} --set stages=finetune", "no pair"),
        ("--data {} --set crop_pixels=16", "discriminators need 28"),
        ("--data {} --set crop_pixels=30", "multiples of 4"),
        ("--data {} --set planes=frontal", "sagittal, coronal, axial"),
        ("--data {} --network swinir", "Choose from full"),
        ("--data {} --network cyclegan --set stages=pretrain", "Leave pretrain out"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_leaves_nothing(train_mr, unpaired_heads, options, cause, tmp_path):
    train_mr(None, tmp_path / "run", *options.replace("{}", str(unpaired_heads)).split()).refused(cause)

    assert not (tmp_path / "run").exists()


def test_dicom_folders_are_scans_and_their_ids_tell_the_patients(train_mr, head, tmp_path):
    for seed, (name, patient) in enumerate({"a": "1", "b": "1", "c": "2"}.items(), 1):
        export(small_head(seed).mr, tmp_path / "mrs" / name, "MR", PatientID=patient)
    export(head.ct, tmp_path / "cts/d", PatientID="3")

    train_mr(None, tmp_path / "run", "--mr-data", tmp_path / "mrs", "--ct-data", tmp_path / "cts").ok()

    patients = {name[-1]: case["patient"] for name, case in read(tmp_path / "run/split.json")["cases"].items()}
    assert patients["a"] == patients["b"] != patients["c"]


def test_the_adapt_preset_goes_on_from_the_shipped_model(synthct, head_pairs, tmp_path):
    options = ("--preset", "adapt", "--max-steps", 2, "--set", "validation_slices=6")

    outcome = synthct("train", "mr", "--data", head_pairs, "-o", tmp_path / "run", *options).ok()

    shipped, tuned = read(MR_BUNDLE / "models/model.json"), read(tmp_path / "run/model.json")
    assert tuned["training"][-1]["started_from"] == shipped["weights_sha256"]
    assert tuned["anatomy"] == shipped["anatomy"]
    assert "The weights that it started from score" in outcome.stderr
