"""An MR that is one voxel thick is trained on, predicted and scored in its own plane, and is never a DICOM series."""

import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import synthct as api
from mr_support import small_head
from scripts.mr2ct.translator import Translator
from synthct.geometry import Scan, cropped
from synthct.io.scans import read_scan, write_scan
from synthct.scoring.metrics import ssim
from synthct.scoring.profiles import get_profile
from synthct.slicing import PLANES
from synthct.training.patients import find_sources

PATIENTS = ("anna", "boris", "chen", "dana")


def middle(scan, plane):
    scan, box = scan.oriented(), [slice(0, None)] * 3
    axis = PLANES.index(plane)
    box[axis] = slice(index := scan.values.shape[axis] // 2 + 2, index + 1)
    return cropped(scan, tuple(box))


def write_slice(folder, head, plane):
    for role in ("mr", "ct", "mask"):
        write_scan(folder / f"{role}.nii.gz", middle(getattr(head, role), plane))


def write_cohort(folder, planes=PLANES, patients=PATIENTS):
    for seed, patient in enumerate(patients, 1):
        head = small_head(seed)
        for plane in planes:
            write_slice(folder / patient / plane, head, plane)
    return folder


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("slices"))


def predicted(scan, folder, suffix=".nii"):
    write_scan(folder / f"mr{suffix}", scan)
    return api.predict("mr", folder / f"mr{suffix}")


@pytest.mark.parametrize("plane", PLANES)
def test_a_real_slice_gets_its_skull_where_the_ct_has_it(synthct, real_data, plane, tmp_path):
    case, sct = real_data / "mr-ct-head/train/1BB005" / plane, tmp_path / "sct.nii.gz"

    synthct("predict", "mr", case / "mr.nii.gz", "-o", sct).ok()

    scores = json.loads(synthct("evaluate", sct, "--ct", case, "--json").ok().stdout)
    made, ct = (read_scan(path, may_be_slice=True) for path in (sct, case / "ct.nii.gz"))
    ours, theirs = made.values > 220, ct.values > 220
    assert np.array_equal(made.affine, ct.affine)
    shifted = [np.roll(ours.squeeze(), by, axis) & theirs.squeeze() for by in (-3, 3) for axis in (0, 1)]
    assert (ours & theirs).sum() > max(*map(np.sum, shifted), ours.sum() / 2)
    assert 0.6 < scores["ssim"] < 1


@pytest.mark.parametrize("plane", PLANES)
def test_the_network_sees_the_slice_whole_and_once(head, plane, tmp_path, monkeypatch):
    seen, forward = [], Translator.forward
    monkeypatch.setattr(Translator, "forward", lambda self, image: seen.append(image) or forward(self, image))
    mr = middle(head.mr, plane)

    result = predicted(mr, tmp_path)

    assert result.values.shape == mr.values.shape
    assert result.quality.verdict == "unchecked"
    assert all(len(image) == 1 and min(image.shape[2:]) > 60 for image in seen)
    assert any(torch.equal(seen[0], image) for image in seen)
    assert (result.values[middle(head.mask, plane).values > 0] > -1024).mean() > 0.95


@pytest.mark.parametrize(("plane", "order", "suffix"), [("sagittal", "PIR", ".mha"), ("coronal", "ASL", ".nrrd")])
def test_the_voxel_order_and_a_tilt_change_nothing(head, plane, order, suffix, tmp_path):
    mr, tilt = middle(head.mr, plane), np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("xyz", (8, -6, 10), degrees=True).as_matrix()
    other = mr.oriented(order)

    plain, turned = predicted(mr, tmp_path), predicted(Scan(other.values, tilt @ other.affine), tmp_path, suffix)

    assert np.allclose(turned.affine, tilt @ other.affine, atol=1e-3)
    assert np.abs(turned.oriented().values - plain.values).max() < 1


@pytest.mark.checked
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("predict", "mr", "mr.nii.gz", "-o", "out"), "never a DICOM series"),
        (("convert", "ct.nii.gz", "-o", "out.mha"), "2D image"),
        (("predict", "cbct", "ct.nii.gz", "-o", "out.nii"), "2D image"),
        (("check", "ct.nii.gz", "--source", "mr.nii.gz", "-o", "out"), "2D image"),
    ],
)
def test_what_needs_a_volume_refuses_a_slice(synthct, head, arguments, cause, tmp_path, monkeypatch):
    write_slice(tmp_path, head, "axial")
    monkeypatch.chdir(tmp_path)

    outcome = synthct(*arguments)

    assert (outcome.status, cause in outcome.stderr) == (2, True), outcome.stderr
    assert not list(tmp_path.glob("out*"))


def test_a_slices_ssim_is_that_of_its_plane():
    """With one value of the window's 49 changed, the means, variances and covariance are known."""
    ct, profile = np.zeros((7, 1, 7)), get_profile("synthrad2023")
    sct = ct.copy()
    sct[3, 0, 3] = 490
    first, second = -profile.window_hu[0], 10 - profile.window_hu[0]
    c1, c2 = (0.01 * profile.peak) ** 2, (0.03 * profile.peak) ** 2
    expected = (2 * first * second + c1) / (first**2 + second**2 + c1) * c2 / (sct.var(ddof=1) + c2)

    assert ssim(sct, ct, ct == 0, profile) == pytest.approx(expected)


@pytest.mark.parametrize(
    "layout",
    [
        "{p}/{plane}",
        "{plane}/{p}",
        "{p}_{plane}",
        "{p}/slice_{n:03}",
        "{p}-z{n}",
        "{p}/{n}",
        "{p}_{n}",
        "{p}/{plane}{n}",
    ],
)
def test_one_patients_slices_are_known_as_one_patients(layout, tmp_path):
    for seed, patient in enumerate(("P7", "P17"), 1):
        for number, plane in enumerate(PLANES):
            write_slice(tmp_path / layout.format(p=patient, plane=plane, n=number), small_head(seed), plane)

    assert sorted(source.patient for source in find_sources(tmp_path, "mr")) == ["P17"] * 3 + ["P7"] * 3


@pytest.mark.slow
def test_training_holds_out_whole_patients_and_learns_from_each_plane(train_mr, synthct, slices, tmp_path):
    settings = {"max_steps": 150, "validate_every": 150, "finetune_steps": 150, "finetune_learning_rate": 0.01}
    train_mr(slices, tmp_path / "run", stages="finetune", averaging_steps=5, width=8, **settings).ok()

    held_out = json.loads((tmp_path / "run/split.json").read_text())["validation"]
    patient = held_out[0].split("/")[0]
    assert sorted(held_out) == sorted(f"{patient}/{plane}" for plane in PLANES)
    for case in held_out:
        scores = api.evaluate(
            api.predict("mr", slices / case / "mr.nii.gz", model=tmp_path / "run"),
            slices / case / "ct.nii.gz",
            slices / case / "mask.nii.gz",
        )
        assert scores["mae"] < scores["water_mae"]


def test_slices_and_volumes_are_trained_on_together_without_their_pairing(train_mr, head, tmp_path):
    data = write_cohort(tmp_path / "data", ["axial", "coronal"], PATIENTS[:2])
    head.write(data / "whole")
    (tmp_path / "split.json").write_text('{"validation": ["anna/axial"]}')

    outcome = train_mr(data, tmp_path / "run", split_file=tmp_path / "split.json").ok()

    assert "Training on 3 MRs and 3 CTs" in outcome.stderr


def test_a_model_is_not_said_to_know_a_plane_that_it_never_saw(train_mr, tmp_path):
    data = write_cohort(tmp_path / "data", ["axial"])

    refused = train_mr(data, tmp_path / "three")
    train_mr(data, tmp_path / "one", planes="[axial]").ok()

    assert (refused.status, "Set planes to [axial]" in refused.stderr) == (2, True)


def test_slices_of_other_planes_are_left_out_and_that_is_said(train_mr, slices, tmp_path):
    outcome = train_mr(slices, tmp_path / "run", planes="[sagittal]").ok()

    assert "Left out, for not being sagittal: 8 slices." in outcome.stderr


def test_one_patients_slices_cannot_be_split(train_mr, tmp_path):
    outcome = train_mr(write_cohort(tmp_path / "data", patients=PATIENTS[:1]), tmp_path / "run")

    assert (outcome.status, "Add a second patient's" in outcome.stderr) == (2, True)


@pytest.mark.slow
def test_the_table_scores_all_slices_of_the_patients_that_it_keeps_back(synthct, tiny_mr, slices, tmp_path):
    options = ("--preset", "small", "--config", tiny_mr, "--test", "anna/axial", "boris/axial")

    synthct("table", "mr", "--data", slices, "-o", tmp_path, *options).ok()

    scores = (tmp_path / "scores.csv").read_text()
    assert {line.split(",")[0] for line in scores.splitlines()} >= {f"anna/{plane}" for plane in PLANES}
    assert "chen" not in scores
