"""What a command replaces, and what it leaves when it cannot finish."""

import json
import shutil
import zipfile

import pytest

from support import as_real, read, snapshot, write_model
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan
from synthct.qa import assessment

pytestmark = pytest.mark.checked
NAMES = ["sct", "sct.nii.gz", "sct.mha"]


@pytest.fixture(scope="module")
def wrong_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("wrong"), add_hu=500)


@pytest.fixture
def make(synthct, case, tmp_path):
    return lambda name, *options: synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / name, *options)


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_image_lies_only_beside_its_report_and_is_still_scored(
    make, synthct, case, wrong_model, tmp_path, name
):
    make(f"case/{name}").ok()
    folder = tmp_path / "case"
    earlier = {path.relative_to(folder).as_posix(): content for path, content in snapshot(folder).items()}

    for _ in range(2):
        done = make(f"case/{name}", "--model", wrong_model, "--overwrite")

    assert done.status == 3
    assert [path.name for path in folder.iterdir()] == ["sct_qa"]
    assert read(folder / "sct_qa/report.json")["verdict"] == "fail"
    with zipfile.ZipFile(folder / "sct_qa/earlier.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == earlier
    cohort, alone = (
        json.loads(synthct("evaluate", sct, "--ct", case, "--json").ok().stdout) for sct in (tmp_path, folder / name)
    )
    assert cohort["cases_that_failed_qa"] == ["case"]
    assert cohort["mae"] == alone["mae"] > 200

    make(f"case/{name}", "--overwrite").ok()
    assert not {"failed.nii.gz", "earlier.zip"} & {path.name for path in (folder / "sct_qa").iterdir()}


@pytest.mark.parametrize("name", NAMES[:2])
def test_no_result_appears_without_its_report(make, wrong_model, tmp_path, monkeypatch, name):
    make(f"old/{name}").ok()
    before = snapshot(tmp_path)

    def full_disk(*arguments, **options):
        assert not (tmp_path / "new" / name).exists()  # as a kill would leave it
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(assessment, "write_report", full_disk)
    make(f"new/{name}").refused("No space left")
    failed = make(f"old/{name}", "--overwrite", "--model", wrong_model).refused("No space left")

    assert "FAIL" in failed.stderr
    assert snapshot(tmp_path) == before


def test_the_mask_of_a_failed_image_lies_with_it(synthct, phantom, wrong_model, tmp_path):
    write_scan(tmp_path / "cut.nii", Scan(phantom.cbct.values[:70], phantom.cbct.affine))

    done = synthct("predict", "cbct", tmp_path / "cut.nii", "-o", tmp_path / "out/sct.nii", "--model", wrong_model)

    assert done.status == 3
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["sct_qa"]
    assert read_scan(tmp_path / "out/sct_qa/failed_fov_mask.nii.gz").values.shape == (70, 72, 10)


def test_one_name_in_three_formats_has_three_reports(make, wrong_model, tmp_path):
    make("sct.nii.gz").ok()
    first = snapshot(tmp_path / "sct_qa")

    assert "sct.dicom_qa" in make("sct", "--overwrite").ok().stdout
    assert make("sct.mha", "--overwrite", "--model", wrong_model).status == 3

    assert snapshot(tmp_path / "sct_qa") == first
    assert [read(tmp_path / f"sct.{kind}_qa/report.json")["verdict"] for kind in ("dicom", "mha")] == ["pass", "fail"]


def test_a_command_replaces_only_its_own_kind_of_report(make, synthct, case, tmp_path):
    make("sct.nii").ok()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/report.html").write_text("mine")
    before = snapshot(tmp_path)

    for folder in ("sct_qa", "mine"):
        arguments = (tmp_path / "sct.nii", "--source", case / "cbct.nii.gz", "-o", tmp_path / folder, "--overwrite")
        synthct("check", *arguments).refused("no report of synthct check")
    assert snapshot(tmp_path) == before


def test_the_demo_keeps_real_scans(synthct, phantom, tmp_path):
    before = snapshot(as_real(phantom, tmp_path))

    synthct("demo", "-o", tmp_path, "--overwrite").refused("is not the demo's")
    assert snapshot(tmp_path) == before


def test_a_cohorts_check_does_not_pass_while_a_case_has_no_synthetic_ct(synthct, cohort, tmp_path):
    write_scan(tmp_path / "vendor/anna.nii", read_scan(cohort / "anna/ct.nii.gz"))

    synthct("check", tmp_path / "vendor", "--source", cohort, "-o", tmp_path / "qa").refused(
        "no synthetic CT: boris, chen"
    )


def test_a_stages_folder_names_no_folder_of_the_data(finished_run, cohort):
    for path, content in snapshot(finished_run / "finetune_l1").items():
        assert not any(word.encode() in content for word in (cohort.name, "anna", "boris", str(finished_run))), path


@pytest.mark.slow
def test_preparing_again_keeps_a_corrected_mask_and_the_users_own_files(synthct, case, tmp_path):
    shutil.copytree(case, tmp_path / "raw/patient")
    synthct("prepare", "cbct", tmp_path / "raw", "-o", tmp_path / "cases").ok()
    (prepared,) = (tmp_path / "cases").iterdir()
    for name in ("mask.nii.gz", "mr.nii.gz"):
        (prepared / name).write_bytes(b"the user's")
    before = snapshot(tmp_path)

    def again(*options):
        return synthct("prepare", "cbct", tmp_path / "raw", "-o", tmp_path / "cases", *options)

    again("--min-quality", 0.01).ok()
    assert "is finished and is kept" in again("--min-quality", 0.99).refused().stderr
    assert snapshot(tmp_path) == before
    (prepared / "ct.nii.gz").unlink()
    again().ok()
    assert snapshot(tmp_path).keys() == before.keys()
    assert (prepared / "mask.nii.gz").read_bytes() == b"the user's"
    again("--overwrite").ok()
    assert (prepared / "mr.nii.gz").read_bytes() == b"the user's"


def test_preparing_does_not_replace_scans_that_it_never_wrote(synthct, case, tmp_path):
    (tmp_path / "ct.nii.gz").write_bytes(b"the user's")

    synthct("prepare", "cbct", case / "cbct.nii.gz", "--ct", case / "ct.nii.gz", "-o", tmp_path, "--overwrite").refused(
        "did not write"
    )
    assert snapshot(tmp_path) == {tmp_path / "ct.nii.gz": b"the user's"}
