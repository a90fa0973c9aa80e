from dataclasses import replace
from importlib import metadata
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import ndimage

from scripts.cbct2ct.imitate import RandImitateCBCTd, RandNarrowViewd
from support import as_real, ball, changed, positions_lps_mm, read, snapshot
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan
from synthct.simulation.acquisition import Acquisition, draw_acquisition
from synthct.simulation.case import simulate
from synthct.simulation.phantom import draw_phantom
from synthct.simulation.subject import Subject
from synthct.slicing import Slicing

IDEAL = Acquisition(view_mm=270)


@pytest.fixture(scope="module")
def coarse():
    return draw_phantom((66, 56, 8), (4.0, 4.0, 4.0))


@pytest.fixture(scope="module")
def ct_file(coarse, tmp_path_factory):
    path = tmp_path_factory.mktemp("ct") / "planning.nii.gz"
    write_scan(path, coarse.ct)
    return path


@pytest.fixture(scope="module")
def water(coarse):
    """A cylinder of 200 mm, with each voxel's distance from its axis."""
    radius = np.hypot(*positions_lps_mm(coarse.ct)[:2])
    return Subject(
        Scan(((100 - radius) / 4 + 0.5).clip(0, 1).astype(np.float32), coarse.ct.affine), radius < 100
    ), radius


def scanned(subject, **faults):
    return simulate(subject, replace(IDEAL, **faults), np.random.default_rng(0))[0].values


@pytest.mark.parametrize(
    "geometry", [{}, {"arc_degrees": 200, "start_degrees": 300}, {"half_fan": True, "view_mm": 450, "couch": 1}]
)
@pytest.mark.parametrize("axcodes", ["LPS", "IAR"])
def test_an_ideal_scanner_gives_the_ct_back_in_place(coarse, geometry, axcodes):
    ct = ndimage.gaussian_filter(coarse.ct.values.astype(np.float32), (0.5, 0.5, 0))  # no real CT is sharper
    cbct = scanned(Subject.of(Scan(ct, coarse.ct.affine).oriented(axcodes)), off_centre_mm=(6, -9), **geometry)

    inside = ndimage.binary_erosion(coarse.mask.values, np.ones((3, 3, 1)))
    error, shifted = ((values - ct)[inside] for values in (cbct, np.roll(cbct, 1, 0)))
    assert abs(error.mean()) < 3
    assert np.abs(error).mean() < min(25, np.abs(shifted).mean() / 1.5)


def test_a_calibration_of_contrast_takes_the_scatter_out_of_gas(coarse):
    subject, gas = Subject.of(coarse.ct), ndimage.binary_erosion(coarse.ct.values < -990) & (coarse.mask.values > 0)

    left, restored = (
        scanned(subject, scatter=0.15, tissue_hu=0, contrast_restored=share)[gas].mean() for share in (0, 1)
    )

    assert left > -800
    assert restored < -950


@pytest.mark.parametrize("fault", [{"scatter": 0.05}, {"hardening": 1}])
def test_scatter_and_hardening_darken_the_middle_of_water(water, fault):
    subject, radius = water

    cbct = scanned(subject, **fault)

    assert cbct[radius < 30].mean() < cbct[(radius > 80) & (radius < 92)].mean() - 20


def test_a_scanner_s_correction_removes_most_of_the_scatter(water):
    subject, radius = water

    raw, corrected = (scanned(subject, scatter=0.05, scatter_removed=share)[radius < 90] for share in (0, 1))

    assert np.abs(corrected).mean() < np.abs(raw).mean() / 3


def test_a_quarter_of_the_dose_doubles_the_noise(water):
    subject, radius = water

    low, high = ((scanned(subject, photons_per_mm2=dose) - scanned(subject))[radius < 60].std() for dose in (1e6, 4e6))

    assert low / high == pytest.approx(2, rel=0.05)


def test_a_detector_s_errors_of_gain_make_rings(water):
    subject, radius = water

    error = (scanned(subject, rings=0.02) - scanned(subject))[..., 4]

    assert error[radius[..., 4] < 90].std() > 2
    assert np.corrcoef(error[radius[..., 4] < 90], error[::-1, ::-1][radius[..., 4] < 90])[0, 1] > 0.9


def test_a_view_that_cuts_the_body_has_a_bright_rim_and_air_beyond(water):
    subject, radius = water

    cbct = scanned(subject, view_mm=160, extrapolation_mm=0)

    assert cbct[(radius > 70) & (radius < 78)].mean() > cbct[radius < 30].mean() + 50
    assert (cbct[radius > 81] == -1000).all()


def test_motion_blurs_the_front_and_spares_the_spine(coarse):
    subject = Subject.of(coarse.ct)

    change = np.abs(scanned(subject, motion_mm=8, motion_cycles=5) - scanned(subject))

    assert change[ball(coarse.ct, (44, -32, 4), 30)].mean() > 2 * change[ball(coarse.ct, (0, 70, 0), 20)].mean()


def test_bone_hardens_the_beam_between_two_rods(water):
    subject, radius = water
    x, y, _ = positions_lps_mm(subject.density)
    rods = Subject(changed(subject.density, np.hypot(np.abs(x) - 50, y) < 16, 2.5), subject.body)

    change = scanned(rods, bone_hardening=1, kvp=100) - scanned(rods)

    assert change[radius < 10].mean() < change[(np.abs(x) < 10) & (np.abs(np.abs(y) - 50) < 10)].mean() - 10


def test_a_vendor_s_grey_scale_sets_tissue_and_air(water):
    subject, radius = water

    cbct = scanned(subject, tissue_hu=-300, air_hu=-900)

    assert np.median(cbct[radius < 90]) == pytest.approx(-300, abs=5)
    assert np.median(cbct[(radius > 112) & (radius < 125)]) == pytest.approx(-900, abs=10)


def test_heads_mostly_get_a_full_fan_and_bodies_either():
    random = np.random.default_rng(0)

    heads, bodies = (np.mean([draw_acquisition(random, mm).half_fan for _ in range(200)]) for mm in (190, 380))

    assert heads < 0.2
    assert 0.4 < bodies < 0.8


def test_the_command_writes_a_pair_on_the_ct_s_grid_that_its_seed_repeats(synthct, coarse, tmp_path):
    write_scan(tmp_path / "ct.mha", ct := coarse.ct.oriented("RIA"))

    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        synthct("simulate", tmp_path / "ct.mha", "-o", tmp_path / name, "--seed", seed).ok()

    cbct, copy, mask = (read_scan(tmp_path / f"a/{role}.nii.gz") for role in ("cbct", "ct", "mask"))
    assert all(np.allclose(scan.affine, ct.affine) for scan in (cbct, copy, mask))
    assert np.array_equal(copy.values, ct.values)
    inside = mask.values > 0
    assert np.corrcoef(cbct.values[inside], ct.values[inside])[0, 1] > 0.6
    assert np.abs(cbct.values - ct.values)[inside].mean() > 30
    assert np.array_equal(cbct.values, read_scan(tmp_path / "b/cbct.nii.gz").values)
    assert not np.array_equal(cbct.values, read_scan(tmp_path / "c/cbct.nii.gz").values)
    assert read(tmp_path / "a/simulation.json")["seed"] == 1


def test_a_real_case_is_never_replaced(synthct, coarse, ct_file, tmp_path):
    before = snapshot(coarse.write(tmp_path / "real"))

    synthct("simulate", ct_file, "-o", tmp_path / "real", "--overwrite").refused("perhaps real scans")

    assert snapshot(tmp_path / "real") == before


@pytest.mark.parametrize(
    ("role", "cause"), [("cbct", "looks like a CBCT"), ("mr", "looks like an MR"), ("raw", "not in HU")]
)
def test_what_is_no_ct_in_hu_is_refused(synthct, coarse, head, role, cause, tmp_path):
    scans = {"cbct": coarse.cbct, "mr": head.mr, "raw": Scan(coarse.ct.values + 1000, coarse.ct.affine)}
    write_scan(tmp_path / "scan.nii", scans[role])

    synthct("simulate", tmp_path / "scan.nii", "-o", tmp_path / "case").refused(cause)

    assert not (tmp_path / "case").exists()


def test_without_rtk_the_extra_is_named_and_training_needs_none(synthct, train, ct_file, tmp_path):
    with mock.patch("synthct.simulation.metadata", **{"PackageNotFoundError": metadata.PackageNotFoundError}) as absent:
        absent.version.side_effect = metadata.PackageNotFoundError

        synthct("simulate", ct_file, "-o", tmp_path / "case").refused(".[simulate]")
        train(ct_file.parent, tmp_path / "run", stages="finetune_l1").ok()


def write_cts(folder, count, slices=8):
    for number in range(count):
        write_scan(folder / f"P{number}.nii.gz", draw_phantom((66, 56, slices + number), (4.0, 4.0, 4.0)).ct)
    return folder


def test_cts_alone_train_a_model_that_says_so(train, predict, phantom, tmp_path):
    outcome = train(
        write_cts(tmp_path / "cts", 2, slices=24),  # each is validated in its own scanner, and some have no faults
        tmp_path / "run",
        stages="pretrain,finetune_l1",
        max_steps=24,
        validate_every=24,
        validation_slices=24,
    ).ok()

    assert "Validation is on simulated" in outcome.stderr
    assert read(tmp_path / "run/model.json")["data"]["validated_on_simulations"]
    assert read(tmp_path / "run/finetune_l1/result.json")["best"]["input_mae"] > 30
    assert np.isfinite(predict(phantom.cbct, "--model", tmp_path / "run").values).all()


def test_beside_simulated_pairs_only_real_ones_validate(synthct, train, phantom, ct_file, tmp_path):
    as_real(phantom, tmp_path / "data/real")
    synthct("simulate", ct_file, "-o", tmp_path / "data/made").ok()

    train(tmp_path / "data", tmp_path / "run", "--ct-data", write_cts(tmp_path / "cts", 2), stages="finetune_l1").ok()

    split, data = read(tmp_path / "run/split.json"), read(tmp_path / "run/model.json")["data"]
    assert (sorted(split["train"]), split["validation"]) == (["ct/P0", "ct/P1", "made", "real"], ["real"])
    assert (data["trained_on_simulations"], data["validated_on_simulations"]) == (True, False)


def test_loose_pairs_do_not_pass_for_a_folder_of_cts(train, coarse, tmp_path):
    write_scan(tmp_path / "data/P1_cbct.nii", coarse.cbct)
    write_scan(tmp_path / "data/P1_ct.nii", coarse.ct)

    train(tmp_path / "data", tmp_path / "run").refused("holds no cases")


def test_a_real_pair_s_cbct_can_be_simulated_from_its_ct(coarse):
    body = coarse.mask.values[None, ..., 4] > 0
    body = np.pad(body, ((0, 0), (3, 3), (8, 8)))
    hu = np.pad(coarse.ct.values[None, ..., 4], ((0, 0), (3, 3), (8, 8)))
    label = torch.from_numpy((hu + 1024) / np.float32(4095) * body)
    transform = RandImitateCBCTd(Slicing(4.0, (-1024, 3071), 16), 1.0).set_random_state(0)

    images = np.array([transform({"image": label, "label": label})["image"].numpy() for _ in range(60)])

    assert (images[:, ~body] == 0).all()
    assert 80 < 4095 * np.abs(images - label.numpy())[:, body].mean() < 300
    assert np.median([np.corrcoef(image[body], label[body])[0, 1] for image in images]) > 0.7


def test_a_narrow_view_cuts_a_trunk_in_both_scans_and_leaves_a_head():
    x, y = np.indices((100, 100)) * 4 - 198
    trunk, head = (torch.from_numpy(0.25 * (np.hypot(x / a, y / 130) < 1))[None].float() for a in (190, 90))
    head[..., :25] = 0
    transform = RandNarrowViewd(Slicing(4.0, (-1024, 3071), 16), 1.0).set_random_state(0)

    cut, whole = (transform({"image": crop, "label": crop}) for crop in (trunk, head))

    assert torch.equal(cut["image"] > 0, cut["label"] > 0)
    assert 230 < 4 * (cut["label"][0] > 0).any(1).sum() < 275
    assert (cut["image"] - cut["label"]).abs().max() > 100 / 4095
    assert torch.allclose(whole["image"], head)
