"""In a new environment with only what the metadata lists: the packed bundles, and then synthct installed."""

import functools
import http.server
import json
import shutil
import sys
import threading
import zipfile

import numpy as np
import pytest
import torch

from integration_support import ROOT, assert_agrees, call
from support import read, same_weights, weights
from synthct.io.scans import read_scan


@pytest.fixture(scope="module")
def python(zips, tmp_path_factory):
    pins = set()
    for archive in zips.glob("*.zip"):
        metadata = json.loads(zipfile.Path(archive, f"{archive.stem}/configs/metadata.json").read_bytes())
        basics = {name: metadata[f"{name.replace('torch', 'pytorch')}_version"] for name in ("monai", "torch", "numpy")}
        pins.add(
            tuple(f"{name}=={version}" for name, version in (basics | metadata["required_packages_version"]).items())
        )
    (listed,) = pins
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder).ok()
    call(folder / "bin/python", "-m", "pip", "install", *listed).ok()
    assert "No module named 'synthct'" in call(folder / "bin/python", "-c", "import synthct").stderr
    yield folder / "bin/python"
    shutil.rmtree(folder)


@pytest.fixture
def server(zips):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=zips)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def monai(python, tmp_path):
    def run(*arguments, **settings):
        options = [part for name, value in settings.items() for part in (f"--{name}", value)]
        return call(python, "-m", "monai.bundle", *arguments, *options, cwd=tmp_path).ok()

    return run


def test_from_a_file_url_inference_and_load(monai, python, zips, example, tmp_path):
    monai("download", url=(zips / f"{example.bundle}.zip").as_uri(), name=example.bundle, bundle_dir="bundles")
    root = tmp_path / "bundles" / example.bundle
    load = "import monai, torch; torch.save(monai.bundle.load({!r}, bundle_dir='bundles').state_dict(), 'model.pt')"

    monai("run", "inference", config_file=root / "configs/inference.yaml", dataset_dir=example.path, output_dir="out")
    call(python, "-c", load.format(example.bundle), cwd=tmp_path).ok()
    files = {"meta_file": root / "configs/metadata.json", "config_file": root / "configs/inference.yaml"}
    monai("verify_net_in_out", "network_def", **files, bundle_root=root)

    assert_agrees(read_scan(tmp_path / f"out/{example.modality}/sct.nii.gz"), example.sct)
    assert read(tmp_path / f"out/{example.modality}/sct_qa/report.json")["verdict"] != "fail"
    assert same_weights(torch.load(tmp_path / "model.pt", "cpu"), weights(root / "models"))


def test_from_a_server_training_and_the_ensemble(monai, server, example, predict, request, tmp_path):
    monai("download", url=f"{server}/{example.bundle}.zip", name=example.bundle, bundle_dir=".")
    configs, is_cbct = tmp_path / example.bundle / "configs", example.modality == "cbct"
    data, tiny = map(request.getfixturevalue, ("cohort", "tiny") if is_cbct else ("unpaired_heads", "tiny_mr"))
    recipe = [str(path) for path in (configs / "train.yaml", configs / "small.yaml", tiny)]
    models = [str(tmp_path / name) for name in ("run", example.bundle)]

    monai("run", "training", config_file=recipe, dataset_dir=data, output_dir="run")
    folders = {"dataset_dir": example.path.parent, "output_dir": "out"}
    monai("run", "ensemble", config_file=configs / "ensemble.yaml", **folders, model_dirs=models, qa=False)

    both = predict(example.path, "--model", models[0], "--model", models[1], modality=example.modality)
    assert_agrees(read_scan(tmp_path / "out/case/sct.nii.gz"), both)
    assert np.abs(both.values - example.sct.values).max() > 50


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, python, tmp_path_factory):
    """The ``synthct`` command, in an environment that has those packages behind it."""
    folder = tmp_path_factory.mktemp("installed")
    source, own = folder / "source", folder / "environment/bin"
    for name in ("bundles", "common"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in (".gitattributes", ".gitignore", "LICENSE", "README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / name, source)
    if request.param == "wheel":
        call(python, "-m", "pip", "wheel", "--no-deps", source, "-w", folder).ok()
        (target,) = folder.glob("synthct-*-py3-none-any.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
            call("git", *command, cwd=source).ok()
        target = f"git+{source.as_uri()}"
    call(python, "-m", "venv", own.parent).ok()
    (behind,), (packages,) = (one.parents[1].glob("lib/*/site-packages") for one in (python, own / "python"))
    (packages / "behind.pth").write_text(str(behind))
    call(own / "python", "-m", "pip", "install", target).ok()
    shutil.rmtree(source)
    return own / "synthct"


def test_installed_the_demo_runs(installed, tmp_path):
    call(installed, "demo", "-o", "demo", cwd=tmp_path).ok()

    for name in ("comparison.png", "head/comparison.png", "sct_qa/report.html"):
        assert (tmp_path / "demo" / name).stat().st_size > 10_000
    assert call(installed, "bundle", "mr").stdout.startswith(str(installed.parents[1]))


def test_installed_it_predicts_and_packs_the_same(installed, example, zips, tmp_path):
    call(installed, "predict", example.modality, example.path, "-o", "sct.mha", cwd=tmp_path).ok()
    call(installed, "pack", example.bundle, "-o", tmp_path).ok()

    assert_agrees(read_scan(tmp_path / "sct.mha"), example.sct)
    assert (tmp_path / f"{example.bundle}.zip").read_bytes() == (zips / f"{example.bundle}.zip").read_bytes()
