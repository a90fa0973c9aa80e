"""Faults in one part of an image, which the check must find and place."""

import shutil

import numpy as np
import pytest
from scipy import ndimage

from dicom_support import enhanced, export, item, save, slices_of
from support import ball, changed, positions_lps_mm, write_model
from synthct.geometry import Scan
from synthct.io.scans import read_scan
from synthct.simulation.phantom import draw_head, draw_phantom

pytestmark = pytest.mark.checked
TEN_ML_MM = 13.4  # the radius


@pytest.fixture(scope="module")
def abdomen():
    return draw_phantom((132, 108, 24), (2.0, 2.0, 3.0))


@pytest.fixture(scope="module")
def fine_head():
    return draw_head((64, 78, 72), (2.8, 2.8, 2.8))


def assert_marked(finding, centre, within_mm=10):
    assert finding["verdict"] == "review", finding["text"]
    assert np.linalg.norm(np.subtract(finding["places"][0]["centre_mm"], centre)) < within_mm
    assert str(round(finding["places"][0]["centre_mm"][0])) in finding["text"]


def test_a_true_ct_passes_with_evidence_and_says_what_was_not_checked(check, abdomen):
    report = check(abdomen.ct, abdomen.cbct)

    assert report["verdict"] == "pass"
    assert report["by_name"]["outline"]["text"] == "100% of the skin lies on an edge of the source."
    assert report["not_checked"] == ["planning CT", "model"]


@pytest.mark.parametrize(
    ("name", "centre", "hu", "words"),
    [
        ("bone in place", (-45, -12, 9), 500, "Bone that the CBCT does not show"),
        ("gas", (-45, -12, 9), -1000, "Gas where the CBCT shows tissue"),
        ("soft tissue in place", (-45, -12, 9), 190, "Soft tissue that is denser"),
        ("soft tissue in place", (-45, -12, 9), -30, "Soft tissue that is lighter"),
        ("bone in place", (0, 42, -12), 40, "Bone of the CBCT is missing"),
        ("gas", (44, -32, 4), 20, "Gas or lung of the CBCT is filled in"),
    ],
)
def test_ten_millilitres_in_one_image_alone_are_named_with_their_size_and_place(
    check, abdomen, name, centre, hu, words
):
    report = check(changed(abdomen.ct, ball(abdomen.ct, centre, TEN_ML_MM), hu).oriented("SAR"), abdomen.cbct)

    finding = report["by_name"][name]
    assert_marked(finding, centre, 5)
    assert finding["text"].startswith(words)
    assert finding["figures"]["ml"] == pytest.approx(10, abs=4.5)
    assert report["reasons"] == [finding["text"]]


def test_a_spine_without_its_discs(check, abdomen):
    x, y, z = positions_lps_mm(abdomen.ct)
    discs = (np.hypot(x / 21, (y - 42) / 18) < 0.85) & (np.abs(np.abs(z) - 15) < 4)
    source = changed(abdomen.cbct, discs, abdomen.cbct.values - 140)

    finding = check(abdomen.ct, source)

    assert finding["verdict"] == "review"
    assert check(changed(abdomen.ct, discs, abdomen.ct.values - 160), source)["verdict"] == "pass"
    places = [place["centre_mm"] for one in finding["findings"] for place in one["places"]]
    assert np.abs(np.subtract(places, (0, 42, 0))).max(axis=0).tolist() < [10, 10, 25]


def test_gross_faults_fail_and_a_small_offset_is_for_review(check, abdomen):
    ct, body = abdomen.ct, abdomen.mask.values > 0

    assert check(changed(ct, ct.values > 90, 90), abdomen.cbct)["by_name"]["bone in place"]["verdict"] == "fail"
    assert check(changed(ct, ball(ct, (-45, -12, 0), 31), 600), abdomen.cbct)["verdict"] == "fail"
    assert check(changed(ct, body, ct.values + 60), abdomen.cbct)["by_name"]["soft tissue"]["verdict"] != "pass"


def test_the_outline_is_judged_by_the_source_and_not_by_itself(check, abdomen, monkeypatch):
    """An outline that loses the front of the body, and a result that is cut to it."""
    from synthct.transforms import reading

    _, y, _ = positions_lps_mm(abdomen.ct)
    outline_body = reading.outline_body
    monkeypatch.setattr(reading, "outline_body", lambda scan: outline_body(scan) & (y > -80))

    finding = check(changed(abdomen.ct, y <= -80, -1000), abdomen.cbct)["by_name"]["outline"]

    assert_marked(finding, (0, -80, 0))


def test_a_stent_that_is_no_brighter_than_bone_is_metal(check, abdomen):
    x, y, z = positions_lps_mm(abdomen.ct)
    stent = (np.hypot(x + 45, y + 11) < 3) & (np.abs(z) < 15)

    report = check(*(changed(scan, stent, 1900) for scan in (abdomen.ct, abdomen.cbct)))

    assert_marked(report["by_name"]["metal"], (-45, -11, 0))


@pytest.mark.parametrize(
    ("anatomy", "verdict"),
    [("head and neck", "fail"), ("H&N", "fail"), ("lung", "review"), ("pelvis", "pass"), ("not stated", "not checked")],
)
def test_an_abdomen_and_the_part_that_a_model_is_for(check, phantom, tmp_path, anatomy, verdict):
    without_gas = (
        changed(scan, (phantom.ct.values < -200) & ball(scan, (44, -32, 4), 30), -100)
        for scan in (phantom.ct, phantom.cbct)
    )

    found = check(*without_gas, "--model", write_model(tmp_path, anatomy=anatomy))["by_name"]

    assert found["anatomy"]["verdict"] == verdict


def test_what_every_head_has(check, fine_head):
    ct, mr = fine_head.ct, fine_head.mr
    holed = changed(ct, ball(ct, (48, 0, 60), 18) & (ct.values > 100), 30)

    found = check(changed(holed, ball(ct, (-25, 30, 40), 11), -1000), mr)["by_name"]
    plain = check(ct, mr)

    assert_marked(found["skull"], (48, 0, 60), 12)
    assert_marked(found["brain"], (-25, 30, 40))
    assert plain["verdict"] == "pass"
    assert {"metal", "distortion", "eyes"} <= set(plain["not_checked"])
    boneless = changed(ct, (positions_lps_mm(ct)[2] < -60) & (ct.values > 100), 45)
    assert check(boneless, mr)["by_name"]["spine"]["verdict"] == "review"


def test_a_signal_void_is_pointed_out(check, fine_head):
    """As around a shunt's valve. It is told even if the image has a skull there."""
    void = ball(fine_head.mr, (52, 0, 65), 30)

    assert_marked(check(fine_head.ct, changed(fine_head.mr, void, 8))["by_name"]["signal void"], (48, 0, 60), 15)


def test_an_mr_that_says_in_any_way_that_it_is_distorted(check, head, tmp_path):
    def siemens(dataset):
        dataset.add_new((0x0021, 0x0011), "LO", "SIEMENS MR SDI 02")
        dataset.add_new((0x0021, 0x1175), "CS", ["ORIGINAL", "PRIMARY", "M", "ND"])
        return dataset

    whole = enhanced(slices_of(head.mr, "MR"))
    for groups in whole.PerFrameFunctionalGroupsSequence:
        groups.add_new((0x0021, 0x11FE), "SQ", [siemens(item())])
    folders = [
        export(head.mr, tmp_path / "standard", "MR", VolumetricProperties="DISTORTED"),
        save(map(siemens, slices_of(head.mr, "MR")), tmp_path / "classic", syntax="1.2.840.10008.1.2"),
        save([whole], tmp_path / "enhanced"),
    ]
    for folder in folders:
        assert check(head.ct, folder)["by_name"]["distortion"]["verdict"] == "review", folder.name


@pytest.mark.slow
def test_eyes_of_air_and_a_neck_without_bone_in_a_real_head(check, predict_mr, real_data, tmp_path):
    shutil.unpack_archive(real_data / "dicom/head-mr-oblique.tar.xz", tmp_path, filter="data")
    mr, eyes = tmp_path / "head-mr-oblique", [(-27, -65, 7), (29, -63, 10)]
    sct = predict_mr(mr)
    globes, (x, y, z) = ball(sct, eyes[0], 13) | ball(sct, eyes[1], 13), positions_lps_mm(sct)
    neck = (z < -35) & (sct.values > 100)
    spine = (np.hypot(x, y - 15) < 14) & (z < -35) & (sct.values > -500)

    wrong, right = (
        check(changed(changed(changed(sct, neck, 40), spine, bone), globes, eye), mr)["by_name"]
        for eye, bone in ((-900, 40), (10, 400))
    )

    assert_marked(wrong["eyes"], eyes[0], 6)
    assert [wrong["spine"]["verdict"], right["spine"]["verdict"], right["eyes"]["verdict"]] == [
        "review",
        "pass",
        "pass",
    ]


@pytest.mark.slow
def test_on_a_real_abdomen_the_stent_is_named_and_so_are_erased_discs(check, predict, real_data):
    path = real_data / "cbct-ct-abdomen/fraction07/cbct.nii.gz"
    sct = predict(path)
    x, y, _ = positions_lps_mm(read_scan(path))
    column = ndimage.gaussian_filter(np.median(sct.values, axis=2).clip(0, 250), 10)
    middle = np.unravel_index(column.argmax(), column.shape)
    spine = np.hypot(x - x[middle][0], y - y[middle][0]) < 22
    blurred = Scan(np.where(spine, ndimage.gaussian_filter1d(sct.values, 5, axis=2), sct.values), sct.affine)

    plain, found = (check(scan, path)["by_name"] for scan in (sct, blurred))

    assert plain["metal"]["verdict"] == "review"
    assert [plain[name]["verdict"] for name in ("bone in place", "gas", "soft tissue in place", "detail")] == [
        "pass"
    ] * 4
    assert found["detail"]["verdict"] == "review"
