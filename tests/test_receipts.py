"""A cohort's prediction, run again."""

import shutil

import pytest

from dicom_support import export
from support import BUNDLE, read, small_phantom, snapshot, write_model
from synthct.io.scans import write_scan
from synthct.transforms.save import SaveScand


@pytest.fixture
def cases(cohort, phantom, tmp_path):
    folder = shutil.copytree(cohort, tmp_path / "cases")
    export(phantom.cbct, folder / "dora/cbct")
    return folder


@pytest.fixture
def infer(run_here, cases, tmp_path):
    def run(**settings):
        return run_here(
            "inference.yaml", **{"dataset_dir": cases, "output_dir": tmp_path / "out", "qa": False} | settings
        )

    return run


def made(outcome):
    return sorted({name for name in ("anna", "boris", "chen", "dora") if name in outcome.stdout})


def test_only_what_is_missing_is_made(infer, cases, tmp_path):
    infer().ok()
    before = snapshot(tmp_path / "out/anna") | snapshot(tmp_path / "out/dora")
    (tmp_path / "out/boris/sct.nii.gz").unlink()
    shutil.rmtree(tmp_path / "out/chen")

    outcome = infer(dataset_dir=cases.rename(tmp_path / "moved")).ok()

    assert made(outcome) == ["boris", "chen"]
    assert "2 of 4 cases are finished" in outcome.stderr
    assert snapshot(tmp_path / "out/anna") | snapshot(tmp_path / "out/dora") == before


def test_a_case_that_was_killed_while_it_was_written_is_made_again(infer, monkeypatch):
    save = SaveScand.__call__

    def killed(self, data):
        if save(self, data)["output"].parent.name == "boris":
            raise KeyboardInterrupt
        return data

    with monkeypatch.context() as patch:
        patch.setattr(SaveScand, "__call__", killed)
        assert infer().status == 130

    assert made(infer().ok()) == ["boris", "chen", "dora"]


@pytest.mark.parametrize("change", ["model", "scan", "slice", "mask", "result", "qa", "air_value"])
def test_a_stale_result_is_neither_kept_in_silence_nor_replaced(infer, cases, identity_model, change, tmp_path):
    infer().ok()
    files = {"scan": cases / "anna/cbct.nii.gz", "mask": cases / "anna/mask.nii.gz"}
    if path := (files | {"result": tmp_path / "out/anna/sct.nii.gz"}).get(change):
        write_scan(path, small_phantom(seed=7, slices=8).cbct)
    if change == "slice":
        (cases / "dora/cbct/IM0.dcm").unlink()
    settings = {"model": {"model_dir": identity_model}, "qa": {"qa": True}, "air_value": {"air_value": -1000}}
    before = snapshot(tmp_path / "out")

    infer(**settings.get(change, {})).refused("was not made from this scan, model and settings")

    assert snapshot(tmp_path / "out") == before


def test_overwrite_makes_all_again(infer):
    infer().ok()

    assert made(infer(overwrite=True, model_dir=BUNDLE).ok()) == ["anna", "boris", "chen", "dora"]


def test_a_skipped_case_that_failed_its_check_still_fails_the_run(infer, cases, tmp_path):
    settings = {"qa": True, "model_dir": write_model(tmp_path / "model", add_hu=900)}
    for name in ("boris", "chen"):
        shutil.rmtree(cases / name)

    first, second = infer(**settings), infer(**settings)

    assert (first.status, second.status, second.stdout) == (3, 3, "")
    assert "anna, dora" in second.stderr
    assert read(tmp_path / "out/dora/sct_receipt.json")["result"] == "sct_qa/failed.nii.gz"
