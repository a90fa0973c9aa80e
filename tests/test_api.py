import json
import subprocess
import sys

import numpy as np
import pytest

import synthct as api
from dicom_support import assert_same, export, load
from support import snapshot, write_model
from synthct.geometry import Scan
from synthct.io.scans import write_scan


def test_predict_gives_the_command_s_image_without_a_file_or_a_word(predict, phantom, tmp_path, capfd, monkeypatch):
    write_scan(tmp_path / "cbct.nrrd", phantom.cbct.oriented("SAR"))
    expected, before = predict(tmp_path / "cbct.nrrd"), snapshot(tmp_path)
    monkeypatch.chdir(tmp_path)

    result = api.predict("cbct", "cbct.nrrd")

    assert np.array_equal(result.values, expected.values)
    assert result.affine == pytest.approx(expected.affine, abs=1e-4)
    assert result.quality.verdict in ("pass", "review")
    assert (result.path, result.quality.report, snapshot(tmp_path), capfd.readouterr().out) == (None, None, before, "")


def test_predict_writes_a_series_and_its_report(head, tmp_path):
    source = export(head.mr.oriented("PIR"), tmp_path / "mr", "MR")

    result = api.predict("mr", source, tmp_path / "sct", series=3)

    slices, written = load(result.path)
    assert_same(written, result, within=0.5)
    assert slices[0].PatientID == "MRN4711"
    assert result.quality.report.is_file()
    with pytest.raises(api.Refusal, match="exists"):
        api.predict("mr", source, tmp_path / "sct")


def test_a_failed_result_is_raised_and_not_returned(case, tmp_path):
    with pytest.raises(api.FailedCheck) as failure:
        api.predict("cbct", case / "cbct.nii.gz", model=write_model(tmp_path, add_hu=900))

    assert failure.value.result.quality.verdict == "fail"
    assert failure.value.result.values.max() > 900


def test_evaluate_and_check_take_a_result_or_a_path(synthct, case, tmp_path):
    scan, ct, mask = (case / f"{name}.nii.gz" for name in ("cbct", "ct", "mask"))
    result = api.predict("cbct", scan, tmp_path / "sct.nii")
    printed = json.loads(synthct("evaluate", result.path, "--ct", ct, "--mask", mask, "--json").ok().stdout)

    scores = api.evaluate(result, ct, mask)

    assert scores == api.evaluate(str(result.path), ct, mask) == printed | {"water_mae": scores["water_mae"]}
    assert api.check(result, scan).verdict == api.check(result.path, scan).verdict != "fail"
    flipped = api.check(Scan(result.values[:, ::-1], result.affine), scan, tmp_path / "qa")
    assert (flipped.verdict, flipped.report.is_file(), bool(flipped.reasons)) == ("fail", True, True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda scan: api.predict("ct", scan), "Choose from cbct, mr"),
        (lambda scan: api.predict("cbct", "missing.nii"), "does not exist"),
        (lambda scan: api.predict("cbct", scan, model="missing"), "not a model's folder"),
        (lambda scan: api.predict("mr", scan, planning_ct=scan), "for cbct alone"),
        (lambda scan: api.predict("cbct", scan, scan, overwrite=True), "one of the inputs"),
        (lambda scan: api.predict("cbct", np.zeros((9, 9, 9))), "is no path"),
        (lambda scan: api.evaluate(np.zeros((9, 9, 9)), scan), "is no path"),
        (lambda scan: api.check(scan, "missing.nii"), "does not exist"),
    ],
)
def test_refusals(case, call, cause):
    with pytest.raises(api.Refusal, match=cause):
        call(case / "cbct.nii.gz")


@pytest.mark.slow
def test_prediction_never_goes_online(case, head_pairs, tmp_path):
    script = """
import sys
used = []
sys.addaudithook(lambda event, _: event.startswith(("socket.connect", "socket.getaddrinfo", "socket.send")) and used.append(event))
import synthct
assert "torch" not in sys.modules
synthct.predict("cbct", sys.argv[1], "series")
synthct.predict("mr", sys.argv[2], "sct.nii")
sys.exit(used or 0)
"""  # noqa: E501
    scans = (case / "cbct.nii.gz", head_pairs / "anna/mr.nii.gz")

    done = subprocess.run([sys.executable, "-c", script, *scans], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_predict_names_the_patient_of_a_file(case, tmp_path):
    api.predict("cbct", case / "cbct.nii.gz", tmp_path / "sct", patient_id="00123", patient_position="FFS")

    first = load(tmp_path / "sct")[0][0]
    assert (first.PatientID, first.PatientPosition) == ("00123", "FFS")
