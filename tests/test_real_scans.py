import json
import shutil

import numpy as np
import pytest
from scipy import ndimage

import catphan
from mr_head import measure
from synthct.anatomy.calibration import looks_like_ct
from synthct.anatomy.tissues import BONE_HU
from synthct.geometry import Scan, cropped
from synthct.io.scans import read_scan


@pytest.fixture(scope="module")
def fraction07(real_data):
    return real_data / "cbct-ct-abdomen/fraction07"


@pytest.mark.checked
def test_the_shipped_model_on_a_patient_that_it_has_not_seen(synthct, real_data, tmp_path):
    case = real_data / "cbct-ct-abdomen-deformed/fraction07"
    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii").ok()

    truth = ("--ct", case / "ct.nii.gz", "--mask", case / "mask.nii.gz", "--json")
    error, uncorrected = (
        json.loads(synthct("evaluate", scan, *truth).stdout)["mae"]
        for scan in (tmp_path / "sct.nii", case / "cbct.nii.gz")
    )
    assert uncorrected == pytest.approx(239.6, abs=0.05)
    assert error <= 58  # better than the model of 0.1.0, which had seen this patient


def test_the_bright_rim_of_a_view_that_cuts_the_body_is_no_bone(predict, fraction07):
    cbct = read_scan(fraction07 / "cbct.nii.gz")
    seen = ndimage.binary_fill_holes(cbct.values[..., 20] > -1000)[..., None]
    rim = (cbct.values > 600) & ~ndimage.binary_erosion(seen, np.ones((11, 11, 1)))
    assert rim.sum() > 10_000

    assert np.median(predict(cbct).values[rim]) < BONE_HU


def test_the_stomach_s_gas_which_the_ct_lacks_stays(predict, fraction07):
    cbct, ct, mask = (read_scan(fraction07 / f"{name}.nii.gz") for name in ("cbct", "ct", "mask"))
    interior = ndimage.binary_erosion(mask.values, np.ones((21, 21, 1)))
    labels, _ = ndimage.label((cbct.values < -800) & (ct.values > -200) & interior)
    pocket = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    assert pocket.sum() * cbct.spacing_mm.prod() > 10_000  # mm³

    assert np.percentile(predict(cbct).values[pocket], 95) < -500


def test_a_real_scan_stored_another_way_gives_the_same(predict, fraction07):
    cbct = read_scan(fraction07 / "cbct.nii.gz")

    other = predict(Scan(cbct.values + 1000, cbct.affine).oriented("IAR"), suffix=".mha")

    assert np.abs(other.oriented(cbct.axcodes).values - predict(cbct).values).max() < 0.1


@pytest.mark.parametrize("pattern", ["mr-head/IXI012*", "mr-ct-limbs/STS_001/mr.nii.gz"])
def test_an_mr_is_refused_as_one(synthct, real_data, pattern, tmp_path):
    synthct("predict", "cbct", next(real_data.glob(pattern)), "-o", tmp_path / "sct.nii").refused("looks like an MR")


def test_the_shipped_mr_model_on_a_head_that_it_has_not_seen(predict_mr, real_data):
    path = real_data / "mr-head/IXI127.nii.gz"

    found = measure(read_scan(path), predict_mr(path))

    assert found["closed skull, %"] > 97
    assert found["brain in 0..80 HU, %"] > 95
    assert found["sinuses' median, HU"] < -700


def test_real_mrs_and_cts_are_told_apart_on_any_scale(real_data):
    for path in [*real_data.glob("mr-ct-limbs/*/mr.nii.gz"), *real_data.glob("mr-head/IXI01*")]:
        scan = read_scan(path).oriented()
        assert not any(looks_like_ct(Scan(scan.values * factor, scan.affine)) for factor in (0.5, 1, 1.2, 3)), path
    for path in [*real_data.glob("ct-head/*7.nii.gz"), *real_data.glob("cbct-ct-abdomen/fraction02/c*")]:
        scan = read_scan(path).oriented()
        assert all(looks_like_ct(Scan(scan.values + offset, scan.affine)) for offset in (0, 1000)), path


def test_a_catphan_s_inserts_keep_their_hu_and_their_edges(predict, real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/catphan-cbct.tar.xz", tmp_path, filter="data")
    cbct = read_scan(tmp_path / "catphan-cbct").oriented()
    index = catphan.find_inserts(cbct)[0]
    cbct = cropped(cbct, (slice(0, None), slice(0, None), slice(index - 3, index + 4)))

    hu, radius, _ = np.transpose(list(catphan.measure(cbct, predict(cbct).values).values()))

    assert np.abs(hu - [own[0] for own in catphan.measure(cbct, cbct.values).values()]).max() < 50
    assert (np.abs(radius - catphan.INSERT_MM) < 0.5).all()
