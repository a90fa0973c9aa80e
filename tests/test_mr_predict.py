"""``synthct predict mr`` with the shipped model, on the drawn head."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy import ndimage

from mr_support import MR_BUNDLE, rescanned
from scripts.mr2ct.networks import build_network
from support import BUNDLE, ball, changed, positions_lps_mm, predict_as_a_host, read, run_bundle, weights
from synthct.cli import main
from synthct.geometry import Scan, resample
from synthct.io.scans import read_scan, write_scan
from synthct.model import load_model, save_model
from synthct.simulation.phantom import draw_head


@pytest.fixture(scope="module")
def slab():
    """The middle of the head, at the shipped model's own spacing."""
    return draw_head((84, 104, 44), (2.0, 2.0, 2.0))


@pytest.fixture(scope="module")
def slab_case(slab, tmp_path_factory):
    return slab.write(tmp_path_factory.mktemp("slab") / "case")


@pytest.fixture(scope="module")
def expected(slab_case):
    main(["predict", "mr", str(slab_case / "mr.nii.gz"), "-o", str(slab_case.parent / "sct.nii")])
    return read_scan(slab_case.parent / "sct.nii")


def centre_mm(scan, where):
    return positions_lps_mm(scan)[:, where].mean(1)


def test_the_result_is_hu_on_the_input_s_grid_with_air_outside(expected, slab):
    assert np.allclose(expected.affine, slab.mr.affine)
    assert (expected.values[~ndimage.binary_dilation(slab.mask.values, iterations=2)] == -1024).all()
    assert 0 < np.median(expected.values[np.isin(slab.ct.values, (28, 36))]) < 80
    assert np.median(expected.values[slab.ct.values > 1000]) > 400


@pytest.mark.parametrize("factor", [1, 10, 1e-3])
def test_the_mr_s_scale_does_not_matter(predict_mr, expected, slab, factor):
    scaled = Scan(slab.mr.values * np.float32(factor), slab.mr.affine)

    assert np.abs(predict_mr(scaled).values - expected.values).max() <= (0 if factor == 1 else 0.5)


def test_another_axis_order_and_more_air_give_the_same(predict_mr, expected, slab):
    affine = slab.mr.affine.copy()
    affine[:, 3] -= 7 * affine[:, 0]
    stored = Scan(np.pad(slab.mr.values, ((7, 20), (0, 5), (0, 0))), affine).oriented("PSR")

    result = predict_mr(stored, suffix=".mha")

    assert result.values.shape == stored.values.shape
    assert np.abs(result.oriented().values[7:-20, :-5] - expected.values).max() < 0.5


@pytest.mark.parametrize(
    ("degrees", "spacing_mm", "shape"),
    [((20, -15, 30), (1.6, 1.6, 2.4), (140, 140, 100)), ((0, 80, 10), (1.5, 1.5, 4.0), (150, 140, 50))],
    ids=["oblique", "thick sagittal"],
)
def test_any_plane_of_acquisition_puts_the_anatomy_in_its_place(predict_mr, degrees, spacing_mm, shape):
    head = draw_head()
    scan, truth = (
        rescanned(one, degrees, spacing_mm, shape) for one in (head.mr, Scan(head.ct.values + 1000, head.ct.affine))
    )

    result = predict_mr(scan)

    assert result.values.shape == shape
    assert np.allclose(result.affine, scan.affine, atol=1e-4)
    above = positions_lps_mm(scan)[2] > -15
    # Half a voxel's slip on the way there or back would be 1 mm.
    assert centre_mm(scan, above & (result.values > -500)) == pytest.approx(
        centre_mm(scan, above & (truth.values > 500)), abs=0.6
    )
    assert (result.values[above & (truth.values > 1800)] > 400).mean() > 0.9


def test_resampling_there_and_back_keeps_a_marker_s_place_and_the_edges_values():
    scan = rescanned(draw_head().mr, (10, 25, -35), (1.0, 1.3, 3.0), (60, 50, 20))
    scan = changed(Scan(np.ones(scan.values.shape), scan.affine), ball(scan, (9, -6, 4), 6), 5)
    cubes = np.diag([-2.0, -2.0, 2.0, 1.0])
    cubes[:3, 3] = 70, 70, -70

    back = resample(resample(scan, cubes, (70, 70, 70)), scan.affine, scan.values.shape)

    assert back.values.min() > 0.9
    assert centre_mm(back, back.values > 3) == pytest.approx((9, -6, 4), abs=0.3)


def test_a_notch_on_the_left_stays_on_the_left(predict_mr, slab):
    notch = ball(slab.mr, (74, 10, 15), 14)

    result = predict_mr(changed(slab.mr, notch, 0)).values

    assert np.median(result[notch & (slab.mask.values > 0)]) < -500
    assert np.median(result[notch[::-1] & (slab.mask.values > 0)]) > -100


def test_a_thin_slab_is_read_in_its_own_plane(predict_mr, slab):
    result = predict_mr(Scan(slab.mr.values[..., 30:33], slab.mr.affine)).values

    assert np.median(result[slab.ct.values[..., 30:33] > 1000]) > 400
    assert 0 < np.median(result[slab.ct.values[..., 30:33] == 28]) < 80


def test_nan_is_background_outside_the_body_and_refused_inside(synthct, predict_mr, expected, slab, tmp_path):
    outside = ~ndimage.binary_dilation(slab.mask.values, iterations=4)
    write_scan(tmp_path / "holed.nii", changed(slab.mr, ball(slab.mr, (20, 0, 0), 4), np.nan))

    assert np.abs(predict_mr(changed(slab.mr, outside, np.nan)).values - expected.values).mean() < 1
    synthct("predict", "mr", tmp_path / "holed.nii", "-o", tmp_path / "sct.nii").refused("non-finite")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda head, abdomen: head.ct.values, "looks like a CT"),
        (lambda head, abdomen: head.ct.values + 1024, "looks like a CT"),
        (lambda head, abdomen: abdomen.cbct.values, "looks like a CT or a CBCT"),
        (lambda head, abdomen: head.mask.values, "as a mask does"),
        (lambda head, abdomen: 0 * head.mr.values, "blank"),
        (lambda head, abdomen: (head.mr.values - head.mr.values.mean()) / head.mr.values.std(), "negative"),
        (lambda head, abdomen: np.random.default_rng(0).rayleigh(9, head.mr.values.shape), "noise"),
    ],
    ids=["ct", "ct with air at 0", "cbct", "mask", "blank", "z-scored", "noise"],
)
def test_what_is_no_mr_is_refused(synthct, slab, phantom, make, cause, tmp_path):
    write_scan(tmp_path / "mr.nii", Scan(make(slab, phantom).astype(np.float32), slab.mr.affine))

    synthct("predict", "mr", tmp_path / "mr.nii", "-o", tmp_path / "sct.nii").refused(cause)

    assert not (tmp_path / "sct.nii").exists()


def test_a_background_set_to_zero_gives_the_same(predict_mr, expected, slab):
    zeroed = changed(slab.mr, ~ndimage.binary_dilation(slab.mask.values, iterations=4), 0)

    assert np.abs(predict_mr(zeroed).values - expected.values).mean() < 1


def test_a_background_that_is_not_dark_is_refused(synthct, head, tmp_path):
    write_scan(tmp_path / "mr.nii", Scan(head.mr.values + 150, head.mr.affine))

    synthct("predict", "mr", tmp_path / "mr.nii", "-o", tmp_path / "sct.nii").refused("background is not dark")


def test_the_other_modality_s_model_and_options_are_refused(synthct, slab_case, case, tmp_path):
    mr, cbct, output = slab_case / "mr.nii.gz", case / "cbct.nii.gz", ("-o", tmp_path / "sct.nii")

    synthct("predict", "mr", mr, *output, "--model", BUNDLE).refused("for CBCT scans")
    synthct("predict", "cbct", cbct, *output, "--model", MR_BUNDLE).refused("for MR scans")
    synthct("predict", "mr", mr, *output, "--air-value", 0).refused("for cbct alone")


def test_weights_without_an_appearance_code_are_refused(synthct, slab_case, tmp_path):
    model = load_model(MR_BUNDLE, build_network, "mr")
    save_model(
        tmp_path / "m",
        weights(MR_BUNDLE / "models") | {"code_count": torch.tensor(0)},
        model.slicing,
        model.description,
    )

    synthct("predict", "mr", slab_case / "mr.nii.gz", "-o", tmp_path / "a.nii", "--model", tmp_path / "m").refused(
        "no CT appearance code"
    )


def test_an_ensemble_over_codes_is_the_mean_of_models_that_each_have_one(predict_mr, finished_mr_run, head, tmp_path):
    model, stored = load_model(finished_mr_run, build_network, "mr"), weights(finished_mr_run)
    stored["ct_codes"][1] += 3
    save_model(tmp_path / "both", stored, model.slicing, model.description)
    save_model(
        tmp_path / "second", stored | {"ct_codes": stored["ct_codes"].roll(-1, 0)}, model.slicing, model.description
    )
    first, second = (predict_mr(head.mr, "--model", tmp_path / name).values for name in ("both", "second"))

    over_codes = predict_mr(head.mr, "--model", tmp_path / "both", "--appearance-codes", 2).values
    over_models = predict_mr(head.mr, "--model", tmp_path / "both", "--model", tmp_path / "second")

    assert np.abs(first - second).mean() > 5
    assert over_codes == pytest.approx((first + second) / 2, abs=0.01)
    assert over_models.values == pytest.approx(over_codes, abs=0.01)


@pytest.mark.slow
def test_the_configs_give_the_command_line_s_hu(expected, slab_case, tmp_path):
    options = {"bundle": MR_BUNDLE, "dataset_dir": slab_case, "use_masks": "false"}

    run_bundle("evaluate", ["evaluate.yaml"], tmp_path, output_dir="one", **options).ok()
    run_bundle("ensemble", ["ensemble.yaml"], tmp_path, output_dir="two", appearance_codes=2, **options).ok()

    assert np.array_equal(read_scan(tmp_path / "one/case/sct.nii.gz").values, expected.values)
    assert 0 < np.abs(read_scan(tmp_path / "two/case/sct.nii.gz").values - expected.values).mean() < 20
    assert (summary := read(tmp_path / "one/summary.json"))["mae"] < summary["water_mae"]


def test_a_host_that_takes_only_the_four_ids_gets_the_same_hu(expected, slab_case):
    hu, _ = predict_as_a_host(MR_BUNDLE, slab_case / "mr.nii.gz")

    assert np.array_equal(hu, expected.values)


def test_a_description_with_another_window_is_refused(synthct, slab_case, tmp_path):
    model = shutil.copytree(MR_BUNDLE / "models", tmp_path / "model")
    description = read(model / "model.json")
    description["slicing"]["window_hu"] = [-1024, 3071]
    (model / "model.json").write_text(json.dumps(description))

    synthct("predict", "mr", slab_case / "mr.nii.gz", "-o", tmp_path / "a.nii", "--model", model).refused("window_hu")
