"""What ``synthct pack`` writes. tests/integration runs it in an environment of its own."""

import configparser
import hashlib
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow, load, verify_metadata

from mr_support import MR_BUNDLE
from support import BUNDLE, read, same_weights, weights, write_model
from synthct import __version__
from synthct.cli import main

BUNDLES = pytest.mark.parametrize("bundle", [BUNDLE, MR_BUNDLE], ids=["cbct", "mr"])


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A folder with both zips, each also unpacked."""
    folder = tmp_path_factory.mktemp("packed")
    for bundle in (BUNDLE, MR_BUNDLE):
        main(["pack", bundle.name, "-o", str(folder)])
        shutil.unpack_archive(folder / f"{bundle.name}.zip", folder)
    return folder


@pytest.fixture
def pack(synthct, tmp_path):
    def run(model, modality="cbct"):
        archive = Path(synthct("pack", modality, "-o", tmp_path, "--model", model).ok().stdout.splitlines()[0])
        shutil.unpack_archive(archive, tmp_path)
        return archive.with_suffix("")

    return run


@BUNDLES
def test_the_bytes_depend_on_no_date_place_or_stray_file(synthct, packed, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "elsewhere" / bundle.name)
    for path in copy.rglob("*"):
        os.utime(path, (1e9, 1e9))
    for stray in ("docs/patient.png", "models/run.json", "eval/sct.nii.gz", "scripts/.cache/old.py"):
        (copy / stray).parent.mkdir(exist_ok=True)
        (copy / stray).touch()

    synthct("pack", copy, "-o", tmp_path).ok()

    content = (tmp_path / f"{bundle.name}.zip").read_bytes()
    assert content == (packed / f"{bundle.name}.zip").read_bytes()
    stated = (tmp_path / f"{bundle.name}.zip.sha256").read_text()
    assert stated == f"{hashlib.sha256(content).hexdigest()}  {bundle.name}.zip\n"


@BUNDLES
@pytest.mark.parametrize("is_packed", [False, True], ids=["source", "packed"])
def test_the_model_zoo_s_layout_rules(packed, bundle, is_packed):
    root = packed / bundle.name if is_packed else bundle
    metadata = read(root / "configs/metadata.json")
    inference, train = (ConfigParser.load_config_file(root / f"configs/{name}.yaml") for name in ("inference", "train"))

    for name in ("LICENSE", "docs/README.md", "models/model.pt", "configs/logging.conf"):
        assert (root / name).is_file()
    assert max(path.stat().st_size for path in root.rglob("*")) < 25e6
    assert all(isinstance(value, torch.Tensor) for value in weights(root / "models").values())
    assert metadata["name"]
    assert metadata["version"] in metadata["changelog"]
    assert [list(metadata["network_data_format"][side]) for side in ("inputs", "outputs")] == [["image"], ["pred"]]
    assert inference.keys() >= {"bundle_root", "device", "network_def", "inferer"}
    assert train.keys() >= {"bundle_root", "device", "dataset_dir"}
    links = re.findall(r"]\(([^)#]+)", (root / "docs/README.md").read_text(encoding="utf-8"))
    assert all((root / "docs" / link).is_file() for link in links)


@BUNDLES
def test_the_metadata_is_about_these_weights_this_version_and_all_requirements(bundle):
    metadata, model = read(bundle / "configs/metadata.json"), read(bundle / "models/model.json")
    setup = configparser.ConfigParser()
    setup.read(bundle.parents[1] / "setup.cfg")

    assert [metadata[name] for name in ("weights_sha256", "anatomy")] == [model["weights_sha256"], model["anatomy"]]
    assert metadata["synthct_version"] == __version__
    required = set(re.findall(r"^[\w-]+", setup["options"]["install_requires"], re.MULTILINE))
    assert {"monai", "torch", "numpy", *metadata["required_packages_version"]} == required


def test_a_run_s_metadata_and_card_tell_of_that_run_alone(pack, finished_run, cohort):
    root, model = pack(finished_run), read(finished_run / "model.json")

    metadata, card = read(root / "configs/metadata.json"), (root / "docs/README.md").read_text(encoding="utf-8")
    mae, shipped = model["training"][-1]["best"]["mae"], read(BUNDLE / "models/model.json")["weights_sha256"]
    assert metadata["eval_metrics"]["validation_mae"] == pytest.approx(mae, abs=1e-4)
    assert "pixels of 8 mm" in metadata["image_classes"]
    for fact in (model["weights_sha256"], f"{mae:.4g}", "on simulated scans", "width: 8"):
        assert fact in card
    assert not re.search(f"TCIA|shipped|{shipped[:8]}|BY-NC", card + json.dumps(metadata))
    everything = root.with_suffix(".zip").read_bytes()
    assert not any(private.encode() in everything for private in ("boris", str(cohort), str(finished_run)))


def test_the_card_passes_on_the_terms_of_non_commercial_data(pack, finished_run, tmp_path):
    model = shutil.copytree(finished_run, tmp_path / "run")
    about = read(model / "model.json")
    about["data"]["source"] = read(BUNDLE / "models/model.json")["data"]["source"] + "; then ours"
    (model / "model.json").write_text(json.dumps(about))

    assert "forbids commercial use" in (pack(model) / "docs/README.md").read_text(encoding="utf-8")


def test_an_unpaired_run_s_card_says_that_no_ct_was_compared(pack, finished_mr_run, tmp_path):
    model = shutil.copytree(finished_mr_run, tmp_path / "run")
    about = {"faults": [], "anatomy": "head | <b>neck</b>\n# and more"}
    (model / "model.json").write_text(json.dumps(read(model / "model.json") | about))

    card = (pack(model, "mr") / "docs/README.md").read_text(encoding="utf-8")

    assert "No true CT was compared" in card
    assert r"| Anatomy | head \| \<b\>neck\</b\> # and more |" in card


def test_metadata_follows_monai_s_schema(real_data, pack, finished_run, tmp_path):
    schema = shutil.copy(real_data.parent / "meta_schema_20240725.json", tmp_path)

    for root in (BUNDLE, MR_BUNDLE, pack(finished_run)):
        assert verify_metadata(meta_file=str(root / "configs/metadata.json"), filepath=schema) is None


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_load_gives_the_trained_network_and_no_other(pack, finished_run, workflow_type):
    root = pack(finished_run)

    network = load(root.name, bundle_dir=root.parent, workflow_type=workflow_type, device="cpu")

    assert same_weights(network.state_dict(), weights(finished_run))
    assert not network.training
    shutil.copy(BUNDLE / "models/model.pt", root / "models")
    with pytest.raises(RuntimeError) as error:
        load(root.name, bundle_dir=root.parent, workflow_type=workflow_type)
    assert "hash differs" in str(error.value.__cause__)


def test_a_host_gets_each_copy_s_own_weights(pack, identity_model):
    for root, model in ((BUNDLE, BUNDLE / "models"), (pack(identity_model), identity_model)):
        workflow = ConfigWorkflow(
            str(root / "configs/inference.yaml"), None, False, workflow_type="infer", device="cpu"
        )
        workflow.initialize()

        assert same_weights(workflow.network_def.state_dict(), weights(model))


def test_a_bundle_of_another_version_is_refused_but_its_model_is_not(synthct, run_here, pack, identity_model):
    metadata = (root := pack(identity_model)) / "configs/metadata.json"
    metadata.write_text(json.dumps(read(metadata) | {"synthct_version": "0.0.1"}))

    run_here(root / "configs/inference.yaml").refused("is for synthct 0.0.1")
    synthct("pack", "cbct", "-o", root / "new", "--model", root).ok()


def test_a_zip_is_a_model(predict, pack, finished_run, case, tmp_path):
    by_hand = shutil.make_archive(tmp_path / "by hand", "zip", finished_run.parent, finished_run.name)
    expected = predict(case / "cbct.nii.gz", "--model", finished_run).values

    for archive in (pack(finished_run).with_suffix(".zip"), by_hand):
        assert np.array_equal(predict(case / "cbct.nii.gz", "--model", archive).values, expected)


def test_bad_zips_are_refused(synthct, packed, case, tmp_path):
    whole = (packed / f"{BUNDLE.name}.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[:-1000])
    (tmp_path / "flipped.zip").write_bytes(whole[:3_000_000] + b"wrong" + whole[3_000_005:])
    for name, members in {"none.zip": ["a.txt"], "two.zip": ["a/model.json", "b/model.json"]}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member in members:
                archive.writestr(member, "{}")
    causes = {"cut.zip": "cut short", "flipped.zip": "damaged", "none.zip": "no models", "two.zip": "2 models"}

    for archive, cause in (causes | {packed / f"{MR_BUNDLE.name}.zip": "is for MR"}).items():
        options = ("-o", tmp_path / "sct.nii", "--model", tmp_path / archive)
        synthct("predict", "cbct", case / "cbct.nii.gz", *options).refused(cause)


def test_what_cannot_be_packed_leaves_nothing(synthct, finished_run, packed, tmp_path):
    damaged, failed = write_model(tmp_path / "damaged"), write_model(tmp_path / "failed", faults=["no bone"])
    (damaged / "model.pt").write_bytes(b"other")
    kept = write_model(tmp_path / "kept", faults=["no bone"], kept_despite_faults=True)
    causes = {damaged: "hash differs", failed: "no bone", kept: "no bone", finished_run / "pretrain": "pretrained"}

    for model, cause in (causes | {MR_BUNDLE: "is for MR"}).items():
        synthct("pack", "cbct", "-o", tmp_path / "out", "--model", model).refused(cause)
    synthct("pack", "cbct", "-o", tmp_path / "out", "--model", BUNDLE, "--model", BUNDLE).refused("one model")
    synthct("pack", "spleen", "-o", tmp_path / "out").refused(BUNDLE.name)
    synthct("pack", "cbct", "-o", packed).refused("--overwrite")

    assert not (tmp_path / "out").exists()
