"""MONAI's own commands that verify and export, and their exports as models."""

import json
import sys

import onnxruntime
import pytest
import torch

from integration_support import ROOT, assert_agrees, call
from scripts.cbct2ct.networks import build_network
from support import BUNDLE, read, weights

AXES = "{'input_names':['image'],'output_names':['pred'],'dynamic_axes':{'image':{2:'rows',3:'columns'}}}"
FREE_SIZE = ("--input_shape", "[1,1,96,128]", "--converter_kwargs", AXES)
ABOUT = {
    "cbct": {
        "axes": "LP",
        "spacing_mm": 1.15,
        "pixel_range": 1.35,
        "input_hu": [-1024, 3071],
        "output_hu": [-1024, 3071],
    },
    "mr": {"axes": ["PS", "LS", "LP"], "spacing_mm": 2, "output_hu": [-1000, 3500]},
}


def monai(command, root, cwd, *options):
    files = ("--meta_file", root / "configs/metadata.json", "--config_file", root / "configs/inference.yaml")
    return call(sys.executable, "-m", "monai.bundle", command, "network_def", *files, *options, cwd=cwd).ok()


def test_verify_net_in_out(example, tmp_path):
    outcome = monai("verify_net_in_out", ROOT / "bundles" / example.bundle, tmp_path, "--n", 3)

    assert "verified with no error" in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(("command", "file"), [("ckpt_export", "model.ts"), ("onnx_export", "model.onnx")])
def test_an_export_gives_the_same_hu_as_a_model(command, file, example, predict, tmp_path):
    root = ROOT / "bundles" / example.bundle
    options = FREE_SIZE * (command == "onnx_export")

    monai(command, root, tmp_path, "--ckpt_file", root / "models/model.pt", "--filepath", file, *options)

    about = {
        "file": file,
        "modality": example.modality,
        "anatomy": "any",
        "input_range": [0, 1],
        "output_range": [0, 1],
    }
    (tmp_path / "model.json").write_text(json.dumps(about | ABOUT[example.modality]))
    assert_agrees(predict(example.path, "--model", tmp_path, modality=example.modality), example.sct)


@pytest.mark.parametrize("network", ["swinir", "swinv2_gp", "cnn"])
def test_the_paper_s_networks_export_too(train, cohort, network, tmp_path):
    train(cohort, run := tmp_path / "run", "--network", network, stages="finetune_l1").ok()
    options = ("--model_dir", run, "--ckpt_file", run / "model.pt", "--filepath")
    trained, image = build_network(read(run / "model.json")["network"]).eval(), torch.rand(1, 1, 136, 171)
    trained.load_state_dict(weights(run))

    monai("ckpt_export", BUNDLE, tmp_path, *options, "model.ts")
    monai("onnx_export", BUNDLE, tmp_path, *options, "model.onnx", *FREE_SIZE)

    with torch.no_grad():
        expected, scripted = trained(image), torch.jit.load(tmp_path / "model.ts")(image)
    (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": image.numpy()})
    assert 4095 * (expected - image).abs().mean() > 1
    assert 4095 * max((expected - other).abs().max() for other in (scripted, torch.from_numpy(output))) < 0.1
