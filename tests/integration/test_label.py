"""The real MONAI Label server, started by ``synthct label``."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import nibabel
import pytest
import requests
from requests_toolbelt import MultipartDecoder

from integration_support import assert_agrees, call, free_port, python_of
from support import BUNDLE, write_model
from synthct.io.scans import read_scan


@contextmanager
def serving(folder, *options):
    """Its temporary files go to ``folder``/scratch."""
    (scratch := folder / "scratch").mkdir()
    command = [python_of(".venv-label"), "-m", "synthct", "label", "--port", str(port := free_port()), *options]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        try:
            for _ in range(1200):
                assert process.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def studies(case, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    shutil.copy(case / "cbct.nii.gz", folder / "first.nii.gz")
    return folder


@pytest.fixture(scope="module")
def url(studies, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--studies", studies) as address:
        yield address


def post(url, bundle, path, output="image", **params):
    files = {"file": (path.name, path.read_bytes())}
    return requests.post(f"{url}/infer/{bundle}?output={output}", {"params": json.dumps(params)}, files=files)


def saved(content, path):
    path.write_bytes(content)
    return path


def test_a_posted_scan_comes_back_as_hu_with_its_verdict(url, example, tmp_path):
    told, image = MultipartDecoder.from_response(post(url, example.bundle, example.path, "all")).parts

    path = saved(image.content, tmp_path / "sct.nii.gz")
    assert nibabel.load(path).get_data_dtype() == "float32"
    assert_agrees(read_scan(path), example.sct)
    assert json.loads(told.content)["verdict"] in ("pass", "review")


def test_what_3d_slicer_asks_for_does_not_make_bytes_of_hu(url, predict, studies, tmp_path):
    params = {"params": json.dumps({"result_extension": ".nrrd", "result_dtype": "uint8"})}

    answer = requests.post(f"{url}/infer/{BUNDLE.name}?image=first&output=image", params)

    assert_agrees(read_scan(saved(answer.content, tmp_path / "sct.nrrd")), predict(studies / "first.nii.gz"))


def test_bad_requests_get_their_cause(url, case, tmp_path):
    answers = {
        "CBCT": post(url, "mr2ct_disentangled", case / "cbct.nii.gz"),
        "cut short": post(url, BUNDLE.name, saved((case / "cbct.nii.gz").read_bytes()[:999], tmp_path / "cut.nii.gz")),
        "no image of that name": requests.post(f"{url}/infer/{BUNDLE.name}?image=second"),
    }

    for cause, answer in answers.items():
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text


def test_a_model_goes_by_its_short_name_too_and_no_other(url, case):
    assert post(url, "cbct", case / "cbct.nii.gz", "json").json()["verdict"] in ("pass", "review")
    answer = post(url, "pet", case / "cbct.nii.gz")
    assert (answer.status_code, BUNDLE.name in answer.text) == (422, True)


def test_two_studies_of_one_name_are_refused(tmp_path):
    for name in ("P2.nii.gz", "P2.nrrd"):
        (tmp_path / name).touch()

    options = ("--port", free_port(), "--studies", tmp_path)
    call(python_of(".venv-label"), "-m", "synthct", "label", *options).refused("several scans named P2")


def test_no_other_site_s_page_may_read_the_studies(url):
    assert list(requests.get(f"{url}/info/").json()["models"]) == ["cbct2ct_mae_swinir", "mr2ct_disentangled"]
    page = requests.get(f"{url}/datastore/", headers={"Origin": "https://example.org"})
    assert "access-control-allow-origin" not in page.headers
    assert requests.get(f"{url}/datastore/", headers={"Host": "example.org"}).status_code == 400


def test_a_result_that_fails_its_check_is_withheld_and_no_scan_is_left_behind(case, tmp_path):
    with serving(tmp_path, "--model", write_model(tmp_path / "model", add_hu=900)) as address:
        answer = post(address, BUNDLE.name, case / "cbct.nii.gz")

    assert (answer.status_code, "failed QA" in answer.text) == (422, True)
    assert [path for path in (tmp_path / "scratch").rglob("*") if path.is_file()] == []


def test_wrong_or_missing_weights_or_a_taken_port_stop_the_server_from_starting(url, identity_model, tmp_path):
    model, command = shutil.copytree(BUNDLE / "models", tmp_path / "model"), [python_of(".venv-label"), "-m", "synthct"]

    call(*command, "label", "--port", url.rpartition(":")[2]).refused("Choose another --port")
    shutil.copy(identity_model / "model.pt", model)
    call(*command, "label", "--port", free_port(), "--model", model).refused("hash differs")
    (model / "model.pt").unlink()
    call(*command, "label", "--port", free_port(), "--model", model).refused("no model.pt")
