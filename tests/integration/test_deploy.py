"""The application on the real MONAI Deploy App SDK."""

import json
import os
import shutil

import pytest

from dicom_support import assert_valid, export, load
from integration_support import assert_agrees, call, python_of
from support import read, write_model
from synthct.io.scans import read_scan


def deploy(modality, study, output, *options):
    return call(python_of(".venv-deploy"), "-m", "synthct", "deploy", modality, "-i", study, "-o", output, *options)


def test_the_packed_bundle_picks_its_series_as_a_container_would_run_it(unpacked, example, phantom, tmp_path):
    study, scan = tmp_path / "study", read_scan(example.path)
    kind = {"modality": "CT", "ManufacturerModelName": "XVI"} if example.modality == "cbct" else {"modality": "MR"}
    export(scan, study / "b", SeriesNumber=5, **kind)
    export(phantom.ct, study / "a", SeriesNumber=2)
    export(phantom.ct, study / "c", SeriesNumber=9, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **kind)
    (unpacked / "site.yaml").write_text("station_name: DEPLOYED")
    places = {"HOLOSCAN_INPUT_PATH": str(study), "HOLOSCAN_OUTPUT_PATH": str(tmp_path / "out")}

    outcome = call(python_of(".venv-deploy"), unpacked, env=os.environ | places).ok()
    call(python_of(".venv"), "-m", "synthct", "predict", example.modality, study / "b", "-o", tmp_path / "plain").ok()

    slices, written = load(tmp_path / "out/sct")
    assert_agrees(written, load(tmp_path / "plain")[1])
    assert_valid(sorted((tmp_path / "out/sct").iterdir())[:3])
    assert (slices[0].StationName, slices[0].PatientID, slices[0].StudyInstanceUID) == ("DEPLOYED", "MRN4711", "1.2.3")
    assert read(tmp_path / "out/sct_qa/report.json")["patient"]["SeriesNumber"] == "5"
    assert not any(private in outcome.stdout + outcome.stderr for private in ("Müller", "MRN4711"))


@pytest.mark.parametrize(
    ("modality", "name", "series"), [("cbct", "abdomen-cbct-ct", 46049), ("mr", "head-mr-oblique", 1301)]
)
def test_a_real_study(real_data, synthct, modality, name, series, tmp_path):
    shutil.unpack_archive(real_data / f"dicom/{name}.tar.xz", tmp_path, filter="data")

    deploy(modality, tmp_path / name, tmp_path / "out").ok()

    synthct("predict", modality, tmp_path / name, "--series", series, "-o", tmp_path / "plain").ok()
    assert_agrees(load(tmp_path / "out/sct")[1], load(tmp_path / "plain")[1])


def test_a_doubtful_choice_is_refused_and_rules_settle_it(synthct, phantom, tmp_path):
    study, rules = tmp_path / "study", tmp_path / "rules.json"
    for number in (2, 3):
        export(phantom.cbct, study / str(number), SeriesNumber=number, SeriesDescription="CBCT")
    synthct("predict", "cbct", study / "2", "-o", study / "earlier").ok()

    def with_rules(**conditions):
        rules.write_text(json.dumps({"selections": [{"name": "scan", "conditions": conditions}]}))
        return deploy("cbct", study, tmp_path / "out", "--rules", rules)

    deploy("cbct", study, tmp_path / "out").refused("2 series", "--rules")
    deploy("cbct", export(phantom.ct, tmp_path / "planning"), tmp_path / "out").refused("No CBCT is selected")
    deploy("mr", study, tmp_path / "out").refused("No MR is selected")
    with_rules(Manufacturer="(").refused("cannot be applied")
    assert not (tmp_path / "out").exists()
    assert "Selected " in with_rules(SeriesNumber=3).ok().stderr
    assert read(tmp_path / "out/sct_qa/report.json")["patient"]["SeriesNumber"] == "3"


def test_a_result_that_fails_its_check_gives_a_report_and_no_series(phantom, tmp_path):
    model = write_model(tmp_path / "model", add_hu=900)
    study = export(phantom.cbct, tmp_path / "study", SeriesDescription="CBCT")

    outcome = deploy("cbct", study, tmp_path / "out", "--model", model)

    assert outcome.status == 3
    assert read(tmp_path / "out/sct_qa/report.json")["verdict"] == "fail"
    assert not list((tmp_path / "out").rglob("*.dcm"))


def test_the_packager_accepts_the_application_s_manifest(unpacked):
    script = """
import pathlib
from holoscan_cli.packager.config_reader import ApplicationConfiguration
(config := ApplicationConfiguration()).read(pathlib.Path("app.yaml"))
print(config.title())
"""
    assert " to CT " in call(python_of(".venv-deploy"), "-c", script, cwd=unpacked).ok().stdout
