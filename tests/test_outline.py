"""Bolus, limbs and ears stay in the outline, the couch and masks stay out, and the check names what is lost."""

import functools
import shutil

import numpy as np
import pytest

from outline_support import Scene, kept
from support import read
from synthct.anatomy.body import outline_body
from synthct.anatomy.ct import outline_ct
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan

scene_at = functools.cache(Scene)
WHOLE = 0.9  # the rest is in voxels that are mostly air


@pytest.fixture
def scene():
    return scene_at(2.0)


@pytest.mark.parametrize(
    ("thickness", "gap", "degrees", "touching_ends", "pixel_mm"),
    [
        (3, 0, 0, False, 1.0),
        (3, 3, 0, False, 3.0),
        (3, 1, 85, False, 1.0),
        (3, 10, -85, True, 2.0),
        (5, 3, 0, False, 2.0),
        (5, 10, 85, False, 3.0),
        (10, 3, 0, True, 2.0),
        (10, 5, -85, False, 1.0),
        (20, 10, 0, False, 2.0),
    ],
)
def test_bolus_is_kept_and_the_couch_is_not(thickness, gap, degrees, touching_ends, pixel_mm):
    scene = scene_at(pixel_mm)
    bolus = scene.share(scene.sheet(thickness, gap, degrees, touching_ends=touching_ends), slice(2, 7))
    couch = scene.share(scene.couch("shells"))

    outline = outline_body(scene.scan(bolus, couch, is_cbct=True))

    assert kept(outline, bolus) > WHOLE
    assert kept(outline, couch) == 0


def test_in_fine_pixels_bolus_is_told_from_a_mask():
    scene = Scene(0.5, slices=3, slice_mm=1.0)
    bolus, mask = scene.share(scene.sheet(3, 3, -60)), scene.share(scene.mask(4) * (scene.x > 0))

    outline = outline_body(scene.scan(bolus, mask, is_cbct=True))

    assert kept(outline, bolus) > WHOLE
    assert kept(outline, mask) < 0.01


def test_a_patch_of_bolus_on_the_back_is_no_couch(scene):
    bolus = scene.share(scene.sheet(5, 3, 180, 25), slice(2, 6))

    assert kept(outline_body(scene.scan(bolus)), bolus) > WHOLE


def test_bolus_all_around_is_no_holder(scene):
    bolus = scene.share(scene.sheet(5, 3, half_angle=180))

    assert kept(outline_body(scene.scan(bolus)), bolus) > WHOLE


@pytest.mark.parametrize(
    ("diameter", "gap", "y", "slices", "view_mm"),
    [
        (15, 5, 0, slice(0, 3), np.inf),
        (15, 0, 76, slice(None), np.inf),  # on the couch
        (25, -1, 0, slice(None), np.inf),
        (40, 60, -40, slice(4, 8), np.inf),
        (50, 10, 0, slice(None), 270),
        (100, 10, 0, slice(0, 1), np.inf),
    ],
)
def test_a_limb_is_kept(scene, diameter, gap, y, slices, view_mm):
    limb = scene.share(scene.arm(diameter, gap, y) & scene.disc(0, 0, view_mm - 4), slices)
    couch = scene.share(scene.couch("shells"))

    outline = outline_body(scene.scan(limb, couch, is_cbct=True, view_mm=view_mm))

    assert kept(outline, limb) > WHOLE
    assert kept(outline, couch) < 0.03  # what the limb rests on


def test_an_ear_is_kept_to_its_rim(scene):
    ear = scene.share(scene.box(108, 128, -2, 2) | scene.box(124, 128, 0, 25), slice(1, 7))

    assert kept(outline_body(scene.scan(ear, is_cbct=True)), ear) > WHOLE


@pytest.mark.parametrize("kind", ["shells", "board", "thick board", "rails", "curved", "holder"])
def test_a_couch_and_a_mask_add_nothing_to_the_outline(scene, kind):
    couch, mask = scene.share(scene.couch(kind)), scene.share(scene.mask(5))

    outline = outline_body(scene.scan(couch, mask, is_cbct=True))

    assert kept(outline, scene.trunk) > 0.99
    assert kept(outline, couch) < 0.01
    assert kept(outline, mask) < 0.01


@pytest.mark.parametrize(("pixel_mm", "turns", "roll"), [(1.0, 0, 0), (2.0, 0, 0), (1.0, 2, 0), (1.0, 1, 0.01)])
def test_the_shell_that_the_patient_rests_on_is_left_out_and_the_skin_is_not(pixel_mm, turns, roll):
    scene = Scene(pixel_mm, slices=3)
    depth = scene.y - 70 - roll * scene.x  # the back is pressed flat
    scene.trunk, scene.organs = (one * scene.share(depth < 0) for one in (scene.trunk, scene.organs))
    shell = scene.share((depth > 0) & (depth < 3) & (np.abs(scene.x) < 220))
    scan = scene.scan(1.3 * shell, is_cbct=True)

    outline = np.rot90(outline_body(Scan(np.rot90(scan.values, turns), scan.affine)), -turns)

    assert kept(outline, shell * (np.abs(scan.values.shape[0] / 2 - np.indices(shell.shape)[0]) < 40 / pixel_mm)) < 0.1
    assert kept(outline, scene.trunk * scene.share(depth < -pixel_mm)) > 0.995


def test_a_flat_sheet_of_bolus_that_overhangs_the_body_is_no_couch(scene):
    bolus = scene.share(scene.box(-80, 80, -85, -80))

    assert kept(outline_body(scene.scan(bolus, scene.share(scene.couch("shells")))), bolus) > WHOLE


@pytest.mark.parametrize("turns", [1, 2, 3], ids=["on one side", "prone", "on the other side"])
def test_the_couch_is_found_however_the_patient_lies(scene, turns):
    bolus, couch = scene.share(scene.sheet(5, 3)), scene.share(scene.couch("rails"))
    scan = scene.scan(bolus, couch)

    outline = np.rot90(outline_body(Scan(np.rot90(scan.values, turns), scan.affine)), -turns)

    assert kept(outline, bolus) > WHOLE
    assert kept(outline, couch) == 0


def test_the_outline_of_a_true_ct_keeps_the_same_things(scene):
    bolus, wrist, couch = map(scene.share, (scene.sheet(3, 5), scene.arm(20, 20), scene.couch("board")))

    outline = outline_ct(scene.scan(bolus, wrist, couch))

    assert min(kept(outline, bolus), kept(outline, wrist)) > WHOLE
    assert kept(outline, couch) == 0


def test_blank_slices_and_padding_do_not_change_the_outline(scene):
    scan = scene.scan(scene.share(scene.sheet(5, 3)), scene.share(scene.couch("shells")))
    widths = ((30, 30), (30, 30), (5, 9))  # whole voxels of 3 mm, in which the tissue's level is found

    padded = outline_body(Scan(np.pad(scan.values, widths, constant_values=-1000), scan.affine))

    assert np.array_equal(padded, np.pad(outline_body(scan), widths))


def test_a_real_head_keeps_its_ears_and_nose_but_not_its_holder(real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/head-ct-mixed-jpeg.tar.xz", tmp_path, filter="data")
    scan = read_scan(tmp_path / "head-ct-mixed-jpeg", "2").oriented()

    left_out = (scan.values > -300) & ~outline_body(scan)

    assert left_out[:, :290, :10].sum() * scan.spacing_mm.prod() / 1000 < 1  # the holder is further back there
    assert left_out[..., 20:].sum() * scan.spacing_mm.prod() / 1000 > 50


def left_out(report):
    return next(one for one in read(report)["findings"] if one["check"] == "left out")


@pytest.mark.checked
def test_a_prediction_keeps_bolus_and_arm_and_names_the_couch_and_the_mask(synthct, identity_model, scene, tmp_path):
    bolus, arm = scene.share(scene.sheet(5, 3, -50, 20)), scene.share(scene.arm(30, 25))
    couch, mask = scene.share(scene.couch("shells")), scene.share(scene.mask(6) * (scene.x > 0))
    cbct = scene.scan(bolus, arm, couch, mask)
    write_scan(tmp_path / "cbct.nii", cbct)

    synthct("predict", "cbct", tmp_path / "cbct.nii", "-o", tmp_path / "sct.nii", "--model", identity_model).ok()

    sct, finding = read_scan(tmp_path / "sct.nii").values, left_out(next(tmp_path.rglob("report.json")))
    assert sct[bolus == 1].mean() > -200
    assert sct[arm == 1].mean() > -100
    assert (sct[(couch > 0.5) | (mask > 0.5)] == -1024).all()
    assert finding["verdict"] == "pass"
    assert "the couch (" in finding["text"]
    assert "a thin mask" in finding["text"]
    assert "dense object" not in finding["text"]


@pytest.fixture
def check(synthct, tmp_path):
    def run(sct, cbct):
        write_scan(tmp_path / "sct.nii", sct)
        write_scan(tmp_path / "cbct.nii", cbct)
        synthct("check", tmp_path / "sct.nii", "--source", tmp_path / "cbct.nii", "-o", tmp_path / "qa").ok()
        return left_out(tmp_path / "qa/report.json")

    return run


def test_each_thing_that_another_tool_erased_is_named_with_its_volume_and_place(check, scene):
    arm, bolus = scene.share(scene.arm(30, 20), slice(0, 6)), scene.share(scene.box(-30, 30, -89, -84), slice(2, 8))
    cbct = scene.scan(arm, bolus, scene.share(scene.couch("shells")), is_cbct=True)

    finding = check(scene.scan(), cbct.oriented("SAR"))

    assert finding["verdict"] == "review"
    for number, ml, place in ((1, 12.7, (145, 0, 7.5, 20)), (2, 5.4, (0, -86.5, 13.5, 4))):
        found = [finding["figures"][f"object_{number}_{key}"] for key in ("ml", "x_mm", "y_mm", "z_mm", "gap_mm")]
        assert found[0] == pytest.approx(ml, rel=0.15)
        assert found[1:] == pytest.approx(place, abs=3)  # a voxel of the check
    assert "ml, left, about" in finding["text"]
    assert "ml, anterior, " in finding["text"]


def test_thin_bolus_that_was_erased_from_the_skin_is_for_review(check):
    scene = scene_at(1.0)

    finding = check(scene.scan(), scene.scan(scene.share(scene.sheet(3, 0, -85)), is_cbct=True))

    assert finding["verdict"] == "review"
    assert "ml, right, within 3 mm of the skin" in finding["text"]


def test_metal_beside_the_body_is_left_out_for_review(check, scene):
    cbct = scene.scan(3 * scene.share(scene.disc(0, -110, 20)))

    finding = check(Scan(np.where(outline_body(cbct), cbct.values, -1000), cbct.affine), cbct)

    assert finding["verdict"] == "review"
    assert finding["figures"]["object_1_ml"] == pytest.approx(7.5, rel=0.15)


def test_nothing_is_named_where_nothing_is_lost(check, scene):
    things = scene.share(scene.sheet(3, 3)), scene.share(scene.arm(30, 10)), scene.share(scene.couch("shells"))

    finding = check(scene.scan(*things), scene.scan(*things, is_cbct=True))

    assert (finding["verdict"], finding["figures"]) == ("pass", {"ml": 0})
