"""What several test modules share."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from monai.bundle import ConfigWorkflow
from monai.data import decollate_batch, list_data_collate

from scripts.cbct2ct.networks import build_network
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.model import save_model
from synthct.simulation.phantom import draw_phantom
from synthct.slicing import Slicing
from synthct.training.report import Report

BUNDLE = Path(__file__).parents[1] / "bundles" / "cbct2ct_mae_swinir"
REAL_DATA = Path(os.environ.get("SYNTHCT_DATA", Path(__file__).parents[2] / "shared" / "data"))
STAGES = ["pretrain", "finetune_l1", "finetune_mse", "finetune_perceptual"]
TINY = {
    "spacing_mm": 8.0,
    "crop_pixels": 32,
    "width": 8,
    "depths": [2],
    "group_tokens": [4],
    "cnn_channels": [4, 8],
    "batch_size": 2,
    "pretrain_batch_size": 2,
    "validation_slices": 3,
    "validate_every": 2,
    "max_steps": 4,
}
TINY_SWIN = {"name": "swin", "width": 8, "depths": [2], "heads": 2}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def ok(self):
        assert self.status == 0, self.stderr
        return self

    def refused(self, *causes):
        """Exit status 2, with the cause in the last line and no traceback."""
        assert self.status == 2, self.stderr
        assert "Traceback" not in self.stderr
        for cause in causes:
            assert cause in self.stderr.strip().splitlines()[-1]
        return self


def small_phantom(seed=0, slices=10):
    return draw_phantom((88, 72, slices), (3.0, 3.0, 3.0), seed)


def as_real(phantom, folder):
    """Write it without the mark that a drawn phantom has."""
    for role, scan in vars(phantom).items():
        write_scan(folder / f"{role}.nii.gz", scan)
    return folder


def write_model(folder, network=TINY_SWIN, spacing_mm=6.0, add_hu=0.0, pixel_range=1.0, **about):
    """A model whose network returns its input, plus a constant."""
    module = build_network(network)
    module.start_as_identity()
    if add_hu:
        torch.nn.init.constant_(module.head.conv.bias, add_hu / 4095)
    about = {
        "purpose": "synthesis",
        "modality": "cbct",
        "anatomy": "phantom",
        "network": network,
        "data": {"source": "none", "patients": 0, "fingerprints": []},
        "training": [],
    } | about
    save_model(folder, module.state_dict(), Slicing(spacing_mm, (-1024, 3071), 16, pixel_range=pixel_range), about)
    return folder


def bundle_command(run_id, configs, bundle=BUNDLE, **settings):
    files = [str(bundle / "configs" / config) for config in configs]
    options = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
    config_file = files[0] if len(files) == 1 else str(files)
    return [sys.executable, "-m", "monai.bundle", "run", run_id, "--config_file", config_file, *options]


def run_bundle(run_id, configs, cwd, **settings):
    done = subprocess.run(bundle_command(run_id, configs, **settings), cwd=cwd, capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout, done.stderr)


def predict_as_a_host(bundle, path):
    """The HU and the network that a host gets from the four ids of ``inference.yaml`` alone."""
    workflow = ConfigWorkflow(str(bundle / "configs/inference.yaml"), logging_file=False, workflow_type="infer")
    workflow.initialize()
    ids = ("preprocessing", "network_def", "inferer", "postprocessing")
    preprocessing, network, inferer, postprocessing = map(workflow.parser.get_parsed_content, ids)
    batch = list_data_collate([preprocessing({"image": str(path)})])
    batch["pred"] = inferer(batch["image"], network)
    result = postprocessing(decollate_batch(batch)[0])
    return result["pred"][0].numpy().astype(result.get("result_dtype", "uint8")), network  # as Label's own app does


@contextmanager
def ctrl_c_at(stage, stop_step):
    step_done = Report.step_done

    def interrupt(self, step, *rest):
        if stage in self.bar.desc and step == stop_step:
            raise KeyboardInterrupt
        step_done(self, step, *rest)

    with mock.patch.object(Report, "step_done", interrupt):
        yield


def read(path):
    return json.loads(path.read_text())


def weights(folder):
    return torch.load(folder / "model.pt", weights_only=True)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def positions_lps_mm(scan):
    """``(3, I, J, K)``: where each voxel is."""
    ras = np.tensordot(scan.affine[:3, :3], np.indices(scan.values.shape), 1) + scan.affine[:3, 3, None, None, None]
    return ras * np.array([-1, -1, 1])[:, None, None, None]


def ball(scan, centre_lps_mm, radius_mm):
    return np.linalg.norm(positions_lps_mm(scan) - np.array(centre_lps_mm)[:, None, None, None], axis=0) <= radius_mm


def changed(scan, where, value):
    return Scan(np.where(where, value, scan.values).astype(np.float32), scan.affine)
