import numpy as np
import pytest
from scipy import ndimage

from dicom_support import export, load
from support import ball, changed, positions_lps_mm, small_phantom
from synthct.geometry import Scan, bounding_box, cropped
from synthct.io.scans import read_scan, write_scan
from synthct.warp import warp

VIEWS = {
    "round": lambda x, y, z: np.hypot(x, y) < 105,
    "off centre": lambda x, y, z: np.hypot(x - 25, y) < 105,
    "within the body": lambda x, y, z: np.hypot(x, y) < 80,
    "straight": lambda x, y, z: x < 90,
    "short": lambda x, y, z: z < 6,
}


@pytest.fixture
def predict_in(synthct, identity_model, tmp_path):
    def run(scan, *options, output="sct.nii"):
        source = export(scan, tmp_path / "cbct")
        return synthct("predict", "cbct", source, "-o", tmp_path / output, "--model", identity_model, *options)

    return run


@pytest.mark.parametrize("view", VIEWS)
def test_a_cut_is_told_three_ways_and_stays_air(predict_in, phantom, tmp_path, view):
    seen = VIEWS[view](*positions_lps_mm(phantom.cbct))

    outcome = predict_in(changed(phantom.cbct, ~seen, -1000), output="out").ok()

    slices, sct = load(tmp_path / "out")
    mask, body = read_scan(tmp_path / "out_fov_mask.nii.gz").values, phantom.mask.values > 0
    assert "TRUNCATED" in outcome.stdout
    assert all(one.SeriesDescription.startswith("TRUNCATED") for one in slices)
    assert (mask == seen)[body].mean() > 0.995
    assert (sct.values[~seen & (mask == 0)] == -1024).all()


def test_the_grid_s_edge_cuts_too_and_a_whole_body_clears_the_mask(predict_in, phantom, tmp_path):
    assert "TRUNCATED" in predict_in(cropped(phantom.cbct, np.s_[14:88, 0:72, 0:10])).ok().stdout
    assert (tmp_path / "sct_fov_mask.nii.gz").exists()

    assert "TRUNCATED" not in predict_in(phantom.cbct, "--overwrite").ok().stdout
    assert not (tmp_path / "sct_fov_mask.nii.gz").exists()


def test_a_view_around_the_whole_body_is_no_cut(predict_in, phantom):
    x, y, _ = positions_lps_mm(phantom.cbct)
    noisy = changed(phantom.cbct, phantom.cbct.values == -1000, np.random.default_rng(0).integers(-999, -950, x.shape))

    assert "TRUNCATED" not in predict_in(changed(noisy, np.hypot(x, y) > 130, -1000)).ok().stdout


@pytest.fixture(scope="module")
def long():
    return small_phantom(slices=26)


def test_the_planning_ct_fills_in_across_and_along(predict_in, long, tmp_path):
    """The day's scan is the true CT plus 60 HU, with a new pocket of gas. The planning CT lies 12 mm away."""
    x, y, z = positions_lps_mm(long.ct)
    seen, body, gas = (np.hypot(x, y) < 100) & (np.abs(z) < 20), long.mask.values > 0, ball(long.ct, (-30, -20, 0), 9)
    day = changed(changed(long.ct, body, long.ct.values + 60), gas | ~seen, -1000)
    elsewhere = long.ct.affine.copy()
    elsewhere[:3, 3] += 9, -6, 6
    planning = export(
        Scan(long.ct.values, elsewhere), tmp_path / "ct", FrameOfReferenceUID="1.8", PatientName="MULLER^ZOE"
    )

    outcome = predict_in(cropped(day, bounding_box(seen)), "--planning-ct", planning, output="out").ok()

    slices, sct = load(tmp_path / "out")
    assert "TRUNCATED" not in outcome.stdout + slices[0].SeriesDescription
    assert "plan CT" in slices[0].SeriesDescription
    result, sources = (
        warp(one, long.ct.affine, body.shape, -1024).values
        for one in (sct, read_scan(tmp_path / "out_fov_mask.nii.gz"))
    )
    deep = ndimage.binary_erosion(body, iterations=2)
    assert (sources[deep & ~seen] == 2).all()
    assert set(np.unique(sources[deep & seen])) == {1, 3}
    assert np.abs(result - long.ct.values)[deep & ~seen].mean() < 15
    assert np.median(result[gas]) < -900
    excess = np.median((result - long.ct.values)[24:30, 28:36], axis=(0, 1))[1:13]  # up through the liver
    assert excess[0] == pytest.approx(0, abs=3)
    assert np.abs(np.diff(excess)).max() < 30
    assert np.median((result - long.ct.values)[deep & (sources == 1)]) == pytest.approx(60, abs=3)


def test_what_the_planning_ct_did_not_see_either_stays_truncated(predict_in, long, tmp_path):
    x, y, _ = positions_lps_mm(long.ct)
    short = export(cropped(long.ct, np.s_[0:88, 0:72, 8:26]), tmp_path / "ct")

    outcome = predict_in(changed(long.cbct, np.hypot(x, y) > 100, -1000), "--planning-ct", short).ok()

    assert "TRUNCATED" in outcome.stdout
    corner = read_scan(tmp_path / "sct_fov_mask.nii.gz").values[7, 36]
    assert (corner[:7].tolist(), corner[9:-1].tolist()) == ([0] * 7, [2] * 16)


@pytest.mark.slow
def test_a_planning_ct_that_does_not_belong(predict_in, phantom, head, tmp_path):
    write_scan(tmp_path / "head.nii", head.ct)
    write_scan(tmp_path / "mr.nii", head.mr)

    predict_in(phantom.cbct, "--planning-ct", export(phantom.ct, tmp_path / "ct", PatientID="2")).refused(
        "another patient"
    )
    predict_in(phantom.cbct, "--planning-ct", tmp_path / "mr.nii").refused("mr.nii", "looks like an MR")
    predict_in(phantom.cbct, "--planning-ct", tmp_path / "head.nii").refused("does not register")
    assert not list(tmp_path.glob("sct*"))
