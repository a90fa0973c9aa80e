"""Geometry and units through ``synthct predict``, with the shipped model unless another is named."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from support import ball, changed, positions_lps_mm, write_model
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.predicting.ensemble import combine
from synthct.simulation.phantom import draw_phantom

MARKER_LPS_MM = (-41, 13, 3)


def centre_of(scan, where):
    return positions_lps_mm(scan)[:, where].mean(1)


def deep(mask):
    return ndimage.binary_erosion(mask.values, np.ones((9, 9, 1)))


@pytest.fixture(scope="module")
def marked():
    """Odd sizes, unequal spacings, off centre, and with a dense marker on the patient's right."""
    cbct = draw_phantom((171, 109, 7), (1.5, 2.0, 3.0)).cbct
    cbct = changed(cbct, ball(cbct, MARKER_LPS_MM, 6), 2800)
    affine = cbct.affine.copy()
    affine[:3, 3] -= 13 * affine[:3, 0]
    return Scan(np.pad(cbct.values, ((13, 0), (0, 6), (0, 0)), constant_values=-1000), affine)


@pytest.mark.parametrize(
    ("axcodes", "suffix"), [("RAS", ".nii.gz"), ("LAI", ".mha"), ("PSR", ".nrrd"), ("SLA", ".nii")]
)
def test_any_axis_order_gives_the_same_patient_on_its_own_grid(predict, marked, axcodes, suffix):
    stored = marked.oriented(axcodes)

    sct = predict(stored, suffix=suffix)

    assert sct.affine == pytest.approx(stored.affine, abs=1e-4)
    assert np.abs(sct.oriented("LPS").values - predict(marked).values).max() < 0.1
    # A flip would move the marker by 80 mm, and a slip of one voxel by 1.5 mm.
    assert centre_of(sct, sct.values > 1200) == pytest.approx(centre_of(marked, marked.values > 2000), abs=0.7)


def test_an_oblique_scan_keeps_its_grid(predict, marked):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xyz", (8, -5, 12), degrees=True).as_matrix()

    sct = predict(Scan(marked.values, turn @ marked.affine))

    assert sct.affine == pytest.approx(turn @ marked.affine, abs=1e-4)
    assert np.abs(sct.values - predict(marked).values).max() < 0.1


def test_the_network_s_own_correction_is_not_shifted(predict, tmp_path):
    """With noise-level contrast the result comes from the resampled path alone, and not from restored detail."""
    grid = draw_phantom((171, 109, 3), (1.5, 2.0, 3.0))
    x, y, _ = positions_lps_mm(grid.ct)
    ramp = changed(grid.ct, grid.mask.values > 0, x + 2 * y)

    sct = predict(ramp, "--model", write_model(tmp_path))

    # Half a pixel of the model would show as 3 HU along x and 6 HU along y.
    inside = ndimage.binary_erosion(grid.mask.values, np.ones((25, 25, 1)))
    assert np.abs(sct.values - ramp.values)[inside].max() < 0.5


def test_units_survive_exactly_at_the_model_s_own_pixel_size(predict, phantom, tmp_path):
    cbct = changed(phantom.cbct, ball(phantom.cbct, MARKER_LPS_MM, 6), 9000)

    sct = predict(cbct, "--model", write_model(tmp_path, spacing_mm=3.0, add_hu=100))

    inside = deep(phantom.mask)
    assert sct.values[inside] == pytest.approx(np.minimum(cbct.values + 100, 3071)[inside], abs=0.01)
    assert (sct.values[~ndimage.binary_dilation(phantom.mask.values)] == -1024).all()


def test_the_shipped_model_corrects_shading_and_keeps_gas_and_bone(predict, phantom):
    sct, inside = predict(phantom.cbct).values, phantom.mask.values > 0

    error, uncorrected = (np.abs(values - phantom.ct.values)[inside].mean() for values in (sct, phantom.cbct.values))
    assert error < uncorrected / 2
    assert sct[ball(phantom.ct, (44, -32, 0), 9)].max() < -700
    assert sct[phantom.ct.values > 500].mean() > 250


@pytest.mark.parametrize("kind", ["air at 0", "air at 24", "padding", "air at 0 in padding", "padded with 0", "NaN"])
def test_how_air_is_stored_changes_nothing(predict, phantom, kind):
    clean, (x, y, _) = phantom.cbct, positions_lps_mm(phantom.cbct)
    corners = np.hypot(x, y) > 135
    raised = Scan(clean.values + 1000, clean.affine)
    stored = {
        "air at 0": Scan(raised.values.astype(np.uint16), clean.affine),
        "air at 24": Scan(raised.values + 24, clean.affine),
        "padding": changed(clean, corners, -3024),
        "air at 0 in padding": changed(raised, corners, -1000),
        "padded with 0": changed(clean, corners, 0),
        "NaN": changed(clean, phantom.mask.values == 0, np.where(clean.values == -1000, np.nan, clean.values)),
    }[kind]

    assert np.abs(predict(stored).values - predict(clean).values).max() < 0.1


def test_an_explicit_air_value_serves_where_the_scale_cannot_be_told(predict, phantom):
    sct = predict(Scan(phantom.cbct.values + 6000, phantom.cbct.affine), "--air-value", 5000)

    assert np.array_equal(sct.values, predict(phantom.cbct).values)


def test_a_mask_cuts_the_result_and_changes_nothing_inside(predict, phantom, tmp_path):
    mask = deep(phantom.mask)
    write_scan(tmp_path / "mask.mha", Scan(mask * np.uint8(255), phantom.mask.affine).oriented("RAS"))

    sct = predict(phantom.cbct, "--mask", tmp_path / "mask.mha").values

    assert (sct[~mask] == -1024).all()
    assert np.array_equal(sct[mask], predict(phantom.cbct).values[mask])


def test_two_slices_and_blank_end_slices(predict, phantom):
    slab = Scan(phantom.cbct.values[..., 4:6], phantom.cbct.affine)

    padded = predict(Scan(np.pad(slab.values, ((0, 0), (0, 0), (3, 2)), constant_values=-1000), slab.affine)).values

    assert (padded[..., [0, 1, 2, 5, 6]] == -1024).all()
    assert np.abs(padded[..., 3:5] - predict(slab).values).mean() < 1


def test_a_wide_uniform_body_has_no_seams(predict):
    x, y = np.meshgrid(np.arange(-320, 320, 2.0), np.arange(-240, 240, 2.0), indexing="ij")
    radius = np.hypot(x / 300, y / 220)
    water = np.where(radius < 1, -150, -1000).astype(np.int16)[..., None].repeat(2, 2)

    sct = predict(Scan(water, np.diag([-2.0, -2, 3, 1])), "--no-qa").values[..., 0]  # it is no patient

    for axis in (0, 1):
        assert np.abs(np.diff(sct, axis=axis, append=0))[radius < 0.8].max() < 15


@pytest.mark.parametrize(
    ("outputs", "result"), [((0, 10, 50), 160 / 11), ((0, 10, 20), 10), ((3, 9), 6), ((7, 7, 7), 7)]
)
def test_weighted_ensemble_of_one_voxel(outputs, result):
    assert combine(torch.tensor(outputs, dtype=torch.float64)[:, None], "weighted").item() == pytest.approx(
        result, abs=1e-5
    )


def test_per_model_weights_are_the_same_in_every_voxel():
    outputs = torch.tensor([[0.0, 10], [10, 0], [50, 50]], dtype=torch.float64)  # mean distances 15, 15 and 30

    assert combine(outputs, "weighted_per_model").tolist() == pytest.approx([14, 14], abs=1e-5)


@pytest.mark.parametrize(("method", "added"), [("mean", 20), ("weighted", 160 / 11)])
def test_an_ensemble_joins_networks_of_different_types_and_pixel_sizes(predict, phantom, method, added, tmp_path):
    water = changed(phantom.cbct, phantom.mask.values > 0, 0)
    swinv2 = {"name": "swin", "width": 8, "depths": [1], "heads": 1, "version": 2}
    models = [
        write_model(tmp_path / "a", {"name": "cnn", "channels": [4, 8]}, spacing_mm=5.0),
        write_model(tmp_path / "b", spacing_mm=3.0, add_hu=10),
        write_model(tmp_path / "c", swinv2, spacing_mm=4.0, add_hu=50),
    ]

    sct = predict(water, *(part for model in models for part in ("--model", model)), "--ensemble", method).values

    assert sct[deep(phantom.mask)] == pytest.approx(added, abs=0.05)
    assert sct[0, 0, 0] == -1024
