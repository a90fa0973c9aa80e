"""``synthct check``, and the same checks within ``synthct predict``."""

import csv

import numpy as np
import pytest
from scipy import ndimage

from dicom_support import NAME, export, load
from mr_support import small_head
from planted_faults import planted
from support import changed, read, small_phantom, snapshot, write_model
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan
from synthct.simulation.phantom import draw_phantom

pytestmark = pytest.mark.checked


@pytest.fixture(scope="module")
def abdomen():
    return small_phantom(slices=24)


def slab(scan, first, last):
    return np.isin(np.arange(scan.values.shape[2]), range(first, last))


def test_every_fault_that_is_planted_in_a_true_ct_fails(check, abdomen):
    source, other = abdomen.cbct, small_head().ct
    assert check(abdomen.ct, source)["verdict"] == "pass"
    expected = {"Flipped": "mirrored", "Shifted": "shifted", "An offset": "read too", "All water": "throughout"}

    for fault, scan in planted(Scan(abdomen.ct.values.astype(np.float32), abdomen.ct.affine), other):
        report = check(scan, source)

        assert report["verdict"] == "fail", fault
        cause = next((word for start, word in expected.items() if fault.startswith(start)), "")
        assert cause in " ".join(report["reasons"]), fault


def test_a_shift_is_measured_in_the_patients_own_directions(check, abdomen):
    moved = Scan(abdomen.ct.values, abdomen.ct.affine.copy())
    moved.affine[:2, 3] += (-6, 4)  # in RAS

    figures = check(moved.oriented("SAR"), abdomen.cbct)["by_name"]["structure"]["figures"]

    assert [figures[f"shift_{way}_mm"] for way in ("left", "back", "up")] == pytest.approx([6, -4, 0], abs=0.7)


def test_the_sites_tolerance_decides_what_is_a_shift(check, abdomen, tmp_path):
    moved = Scan(abdomen.ct.values, abdomen.ct.affine.copy())
    moved.affine[0, 3] += 2.5
    (tmp_path / "site.yaml").write_text("tolerances:\n  Shift mm: 1,5 mm\n")

    assert check(moved, abdomen.cbct)["verdict"] != "fail"
    report = check(moved, abdomen.cbct, "--site", tmp_path / "site.yaml")

    assert report["verdict"] == "fail"
    assert [limit["set_by"] for limit in report["tolerances"]] == ["the site", "synthct's own default"]


def test_wrong_units_a_jump_and_no_numbers_fail(check, abdomen):
    ct, body = abdomen.ct, abdomen.mask.values > 0
    wrong = {
        "air": changed(ct, ~body, 0),
        "units": changed(ct, True, ct.values + 1024),
        "jumps": changed(ct, body & slab(ct, 11, 12), ct.values + 90),
        "file": changed(ct, body & slab(ct, 11, 12), np.nan),
        "outline": changed(ct, np.arange(88)[:, None, None] > 50, -1000),
        "place": Scan(ct.values, ct.affine + np.eye(4, k=3) * 500),
    }
    for name, scan in wrong.items():
        assert check(scan, abdomen.cbct)["by_name"][name]["verdict"] == "fail", name


def test_an_image_that_is_shorter_than_its_source_is_for_review_unless_most_is_missing(check, abdomen):
    short, stump = (check(Scan(abdomen.ct.values[..., :n], abdomen.ct.affine), abdomen.cbct) for n in (18, 8))

    assert short["reasons"] == ["25% of the source's body lies beyond the image's edges."]
    assert (short["verdict"], stump["verdict"]) == ("review", "fail")


def test_a_bright_rim_is_no_metal_and_what_goes_on_beyond_the_view_is_not_called_wrong(check, abdomen):
    across = np.arange(88)[:, None, None]
    cut = changed(changed(abdomen.cbct, (across == 70) & (abdomen.mask.values > 0), 3000), across > 70, -1000)

    found = check(abdomen.ct, cut)["by_name"]

    assert found["metal"]["verdict"] == "pass"
    assert found["truncation"]["text"].endswith("The image goes on beyond it, which cannot be checked.")


def test_what_the_source_has_too_means_review(check, abdomen):
    spot, side = np.zeros_like(abdomen.mask.values, bool), np.arange(88)[:, None, None] > 70
    spot[30:32, 30:32, 10] = True
    faults = {
        "blank slices of the source": (slab(abdomen.ct, 10, 13), -1000),
        "truncation": (side, -1000),
        "metal": (spot, 3071),
    }
    for name, (where, hu) in faults.items():
        report = check(*(changed(scan, where, hu) for scan in (abdomen.ct, abdomen.cbct)))

        assert (report["verdict"], report["by_name"][name]["verdict"]) == ("review", "review"), name


@pytest.mark.parametrize("count", [2, 3])
def test_a_slab_of_a_few_slices_is_for_review(check, abdomen, count):
    thin = (
        Scan(scan.values[..., 11 : 11 + count], scan.affine @ np.diag([1, 1, 0.2, 1]))
        for scan in (abdomen.ct, abdomen.cbct)
    )

    assert check(*thin)["reasons"] == [f"The scan is only {0.6 * count:.0f} mm long."]


def test_an_mr_is_checked_for_its_contrast_its_distortion_and_its_modality(check, head, tmp_path):
    def distortion(*marks):
        folder = export(head.mr, tmp_path / marks[-1], "MR", ImageType=["ORIGINAL", "PRIMARY", "M", *marks])
        return check(head.ct, folder)["by_name"]["distortion"]["verdict"]

    inverted = changed(head.ct, head.mask.values > 0, np.where(head.mr.values > 300, 1000, 30))

    assert [distortion("ND"), distortion("NORM", "DIS2D"), distortion("DIS3D")] == ["review", "review", "pass"]
    assert check(inverted, head.mr)["by_name"]["contrast"]["verdict"] == "fail"
    assert check(head.ct, head.mr, "--modality", "cbct")["reasons"] == ["The source is an MR, and not a CBCT."]


def test_a_scan_unlike_the_models_training_is_told(check, abdomen, tmp_path):
    data = {"source": "none", "patients": 0, "fingerprints": [], "intensities": [[0.05, 0.1]] * 3}
    for_heads = write_model(tmp_path / "heads", anatomy="Brain", spacing_mm=1.0, data=data)

    found = check(abdomen.ct, abdomen.cbct, "--model", for_heads)["by_name"]

    assert [found[name]["verdict"] for name in ("anatomy", "spacing", "intensities")] == ["fail", "review", "review"]


def test_the_head_model_fails_an_mr_of_a_pelvis(synthct, tmp_path):
    ct = draw_phantom((100, 80, 20), (3.0, 3.0, 4.0)).ct
    signal = np.interp(ct.values, [-500, -120, -60, 20, 150, 600], [0, 900, 800, 300, 400, 40])
    noisy = np.abs(signal + np.random.default_rng(0).normal(0, 15, signal.shape)).astype(np.float32)
    write_scan(tmp_path / "mr.nii", Scan(noisy, ct.affine @ np.diag([1.4, 1.1, 1, 1])))

    done = synthct("predict", "mr", tmp_path / "mr.nii", "-o", tmp_path / "sct.nii")

    assert done.status == 3
    assert "looks like a trunk, and the model is for: head" in done.stdout


@pytest.mark.slow
def test_against_the_planning_ct_lost_weight_is_told_from_wrong_numbers(check, abdomen, tmp_path):
    write_scan(tmp_path / "plan.nii", abdomen.ct)
    body = abdomen.mask.values > 0
    lost = body & ~ndimage.binary_erosion(body, np.ones((1, 7, 1)), border_value=1) & (np.arange(72)[:, None] < 30)
    thinner = [changed(abdomen.ct, lost, -1000), changed(abdomen.cbct, lost, abdomen.cbct.values[44, 0, 0])]

    anatomy = check(*thinner, "--planning-ct", tmp_path / "plan.nii")
    numbers = check(
        changed(abdomen.ct, body, abdomen.ct.values - 55), abdomen.cbct, "--planning-ct", tmp_path / "plan.nii"
    )

    names = ("changed anatomy", "HU against the planning CT", "path length")
    assert [anatomy["by_name"][name]["verdict"] for name in names] == ["review", "pass", "pass"]
    assert [numbers["by_name"][name]["verdict"] for name in names] == ["pass", "review", "review"]
    assert anatomy["verdict"] == "review"
    assert anatomy["by_name"]["changed anatomy"]["figures"]["path_mm"] == pytest.approx(9 * 0.95, abs=2.5)
    assert numbers["by_name"]["HU against the planning CT"]["figures"]["fat_hu"] == pytest.approx(-55, abs=5)


def test_another_patients_series_fails_by_its_header(check, abdomen, tmp_path):
    report = check(export(abdomen.ct, tmp_path / "sct", PatientID="OTHER"), export(abdomen.cbct, tmp_path / "cbct"))

    assert report["reasons"] == ["It is another patient's than the source: they differ in patient ID."]


def test_a_folder_of_another_tools_images_is_checked_case_by_case(synthct, cohort, tmp_path):
    for name, offset in {"anna": 0, "boris": 100}.items():
        ct = read_scan(cohort / name / "ct.nii.gz")
        write_scan(tmp_path / f"vendor/sct_{name}.mha", changed(ct, True, ct.values + offset))

    done = synthct("check", tmp_path / "vendor", "--source", cohort, "-o", tmp_path / "qa")

    assert done.status == 3
    with (tmp_path / "qa/summary.csv").open(encoding="utf-8-sig") as file:
        assert [row[:2] for row in csv.reader(file)][1:] == [["anna", "pass"], ["boris", "fail"], ["chen", "missing"]]
    assert read(tmp_path / "qa/boris/report.json")["verdict"] == "fail"


def test_a_failed_prediction_leaves_no_series_but_a_file_and_a_report(synthct, abdomen, tmp_path):
    source, wrong = export(abdomen.cbct, tmp_path / "cbct"), write_model(tmp_path / "wrong", add_hu=500)
    good = synthct("predict", "cbct", source, "-o", tmp_path / "out").ok()
    first = load(tmp_path / "out")[0][0]
    assert "QA: PASS" in good.stdout
    assert first.SeriesDescription.startswith("synthetic CT, for research only")
    assert read(tmp_path / "out_qa/report.json")["patient"]["PatientName"] == NAME
    assert read_scan(tmp_path / "out_qa/uncertainty.nii.gz").values.max() > 0

    failed = synthct("predict", "cbct", source, "-o", tmp_path / "out", "--model", wrong, "--overwrite")

    assert failed.status == 3
    assert "No DICOM series is written" in failed.stderr
    assert not [path for path in tmp_path.glob("out*/**/*") if path.is_file() and b"DICM" in path.read_bytes()[:132]]
    assert read(tmp_path / "out_qa/report.json")["verdict"] == "fail"
    assert read_scan(tmp_path / "out_qa/failed.nii.gz").values.shape == abdomen.ct.values.shape

    synthct("predict", "cbct", source, "-o", tmp_path / "out", "--model", wrong, "--overwrite", "--no-qa").ok()
    assert load(tmp_path / "out")[0][0].SeriesDescription.startswith("UNCHECKED")
    assert not (tmp_path / "out_qa").exists()


def test_the_report_of_a_file_names_nobody(synthct, abdomen, tmp_path):
    source, wrong = export(abdomen.cbct, tmp_path / "cbct"), write_model(tmp_path / "wrong", add_hu=500)

    assert synthct("predict", "cbct", source, "-o", tmp_path / "out/sct.nii", "--model", wrong).status == 3

    written = snapshot(tmp_path / "out")
    assert tmp_path / "out/sct_qa/failed.nii.gz" in written
    assert not any(word in content for content in written.values() for word in (b"MRN4711", str(tmp_path).encode()))
    synthct("predict", "cbct", source, "-o", tmp_path / "out/sct.nii").refused("report.html exists")


def test_the_checks_change_no_voxel_and_an_ensembles_spread_is_its_uncertainty(predict, synthct, case, tmp_path):
    members = [f"--model={write_model(tmp_path / str(hu), add_hu=hu)}" for hu in (0, 100)]

    assert np.array_equal(predict(case / "cbct.nii.gz").values, predict(case / "cbct.nii.gz", "--no-qa").values)
    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", *members)

    spread = read_scan(tmp_path / "sct_qa/uncertainty.nii.gz").values
    assert np.median(spread[spread > 0]) == pytest.approx(np.std([0, 100], ddof=1), abs=3)


@pytest.mark.slow
def test_on_a_real_scan_our_result_and_the_true_ct_stand_and_faults_in_ours_fail(check, predict, real_data):
    case = real_data / "cbct-ct-abdomen/fraction02"
    ours = predict(case / "cbct.nii.gz")
    faults = dict(planted(ours, read_scan(real_data / "ct-body/pelvis002.nii.gz")))

    assert check(case / "ct.nii.gz", case / "cbct.nii.gz")["verdict"] == "review"
    for name in ("Flipped left to right", "Shifted by 5 mm, head to feet", "Another patient"):
        assert check(faults[name], case / "cbct.nii.gz")["by_name"]["structure"]["verdict"] == "fail", name
