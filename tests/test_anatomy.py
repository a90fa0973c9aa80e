"""The shipped CBCT model keeps the day's anatomy, on the drawn phantom and on a real scan."""

import shutil

import numpy as np
import pytest
from scipy import ndimage

import probes
from shipped_model import on_the_real_abdomen, slab
from support import ball, changed, positions_lps_mm, write_model
from synthct.anatomy.ct import outline_ct
from synthct.geometry import cropped
from synthct.io.scans import read_scan
from synthct.simulation.phantom import draw_phantom


@pytest.fixture(params=["drawn", "real"])
def day(request, phantom):
    """A CBCT, and a place in its liver."""
    if request.param == "drawn":
        return phantom.cbct, (-45, -12, 1.5)
    cbct = read_scan(request.getfixturevalue("real_data") / "cbct-ct-abdomen/fraction07/cbct.nii.gz")
    return cbct, tuple(positions_lps_mm(cbct)[:, 75, 130, 36])


def test_a_24_mm_pocket_of_air_stays_and_changes_little_else(predict, day):
    cbct, liver = day
    before = predict(cbct).values

    after = predict(changed(cbct, ball(cbct, liver, 12), -900)).values

    assert before[ball(cbct, liver, 12)].min() > -200
    assert after[ball(cbct, liver, 12)].mean() < -700
    assert after[ball(cbct, liver, 9)].max() < -700
    assert np.abs(after - before)[~ball(cbct, liver, 20) & (before > -1024)].mean() < 10


def test_a_5_mm_marker_stays_in_its_place_and_none_is_there_without_it(predict, day):
    cbct, liver = day
    marker, around = ball(cbct, liver, 2.5), ball(cbct, liver, 20)

    without, after = predict(cbct).values, predict(changed(cbct, marker, 2000)).values

    assert without[around].max() < 300
    assert after[marker].mean() > 1000
    assert after[around & ~ball(cbct, liver, 7)].max() < 400


def test_a_lost_centimetre_of_outline_is_air(predict, phantom):
    body = phantom.mask.values > 0
    thinner = ndimage.distance_transform_edt(body, (3, 3, 1000)) > 10

    sct = predict(changed(phantom.cbct, ~thinner, -1000)).values

    assert (sct[body & ~ndimage.binary_dilation(thinner)] == -1024).all()
    assert sct[ndimage.binary_erosion(thinner, np.ones((3, 3, 1))) & (phantom.ct.values > -200)].min() > -500


def test_neither_gas_nor_bone_is_drawn_into_plain_tissue(predict, phantom):
    plain = changed(phantom.cbct, phantom.mask.values > 0, -150)

    sct = predict(plain).values[ndimage.binary_erosion(phantom.mask.values, np.ones((5, 5, 1)))]

    assert -200 < sct.min() <= sct.max() < 200


@pytest.mark.checked
def test_bolus_over_a_gap_and_an_arm_keep_their_hu(predict):
    phantom = draw_phantom((230, 170, 8), (1.5, 1.5, 3.0))
    ct, parts = probes.with_bolus_and_arm(phantom.ct)
    added = ct.values != phantom.ct.values
    shading = np.interp(positions_lps_mm(ct)[1], (-110, 110), (0.5, 1))  # as the phantom's own

    sct = predict(changed(phantom.cbct, added, (ct.values + 1000) * shading * 0.9 - 1000)).values

    for inside in parts.values():
        assert np.abs(sct - ct.values)[inside].mean() < 150


def test_in_the_real_abdomen_faint_rods_and_discs_stay_and_kidneys_get_no_contrast_agent(predict, real_data):
    case = real_data / "cbct-ct-abdomen-deformed/fraction07"

    figures = {name.strip(): value for name, value in on_the_real_abdomen(lambda scan: predict(scan).values, case)}

    assert figures["rods of 3 mm, % kept"] >= 60
    assert min(figures[f"{name}, % kept"] for name in ("rods of 6 mm", "rods of 12 mm", "discs")) >= 80
    assert -30 < figures["kidneys, which have no contrast agent, HU"] < 80


@pytest.mark.checked
def test_the_dark_end_slices_of_a_real_scan_come_out_like_their_neighbours(predict, real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/abdomen-cbct-ct.tar.xz", tmp_path, filter="data")
    cbct = read_scan(tmp_path / "abdomen-cbct-ct/cbct").oriented()
    last = np.flatnonzero(np.ptp(cbct.values, axis=(0, 1)))[-1]
    cbct = cropped(cbct, (slice(0, None), slice(0, None), slice(last - 9, last + 1)))

    sct = predict(cbct).values

    soft = (np.abs(sct[..., -2:]) < 200).all(axis=2)
    assert np.median(np.diff(cbct.values[soft][:, -2:])) < -300
    assert abs(np.median(np.diff(sct[soft][:, -2:]))) < 40


@pytest.fixture(scope="module")
def true_ct(real_data):
    return slab(read_scan(real_data / "ct-body/1PA022.nii.gz").oriented())


def test_a_true_ct_is_left_as_it_is(predict, true_ct):
    assert np.abs(predict(true_ct).values - true_ct.values)[outline_ct(true_ct)].mean() <= 10


@pytest.mark.parametrize("hu", [-400, 450])
def test_a_large_even_region_is_not_taken_for_shading(predict, true_ct, hu):
    ct, region = probes.with_region(true_ct, hu)

    assert predict(ct).values[region].mean() == pytest.approx(hu, abs=60)


def test_the_ensemble_config_runs_on_the_shipped_models(run_here, predict, case, tmp_path):
    run_here("ensemble.yaml", dataset_dir=case, output_dir=tmp_path, use_masks=False, qa=False).ok()

    first, second = (predict(case / "cbct.nii.gz", "--model", name).values for name in ("default", "swinir"))

    assert np.abs(first - second).max() > 10
    assert np.abs(read_scan(tmp_path / "case/sct.nii.gz").values - (first + second) / 2).max() < 0.1


def test_a_folder_goes_before_a_shipped_model_of_its_name(predict, phantom, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "swinir")

    sct = predict(phantom.cbct, "--model", "swinir").values

    assert np.abs(sct - phantom.cbct.values)[phantom.mask.values > 0].mean() < 40  # the shipped one changes it by 200
