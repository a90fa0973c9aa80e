from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from scripts.cbct2ct.networks import build_network
from support import read
from synthct.inferer import WholeSliceInferer
from synthct.simulation.sitting import draw_sitting, scan_sittings

pytestmark = pytest.mark.gpu


def test_mixed_precision_is_close_to_the_cpu(predict, phantom):
    difference = predict(phantom.cbct, "--device", "cuda").values - predict(phantom.cbct, "--device", "cpu").values

    assert np.abs(difference[phantom.mask.values > 0]).mean() < 2


def test_the_paper_s_recipe_fits_24_gb_and_its_weights_run_on_the_cpu(
    synthct, predict, cohort, vgg_file, phantom, tmp_path
):
    torch.cuda.reset_peak_memory_stats()
    options = ("--network", "swinv2_gp", "--max-steps", 2, "--vgg-file", vgg_file)

    synthct("train", "cbct", "--data", cohort, "-o", tmp_path / "run", *options).ok()

    assert torch.cuda.max_memory_allocated() < 22e9
    assert read(tmp_path / "run/model.json")["network"]["width"] == 180
    two_slices = type(phantom.cbct)(phantom.cbct.values[..., 4:6], phantom.cbct.affine)
    assert np.isfinite(predict(two_slices, "--model", tmp_path / "run", "--device", "cpu").values).all()


@pytest.mark.parametrize("changes", [{}, {"version": 2, "global_branch": True}])
def test_the_paper_s_network_does_not_overflow_float16_even_at_metal(changes):
    network, image = build_network({"name": "swin"} | changes).eval(), torch.rand(2, 1, 64, 72).round()

    with torch.no_grad():
        expected = network(image)
        with torch.autocast("cuda", torch.float16):
            result = network.cuda()(image.cuda()).cpu()

    assert (result - expected).abs().max() < 0.02 * (expected - image).abs().max()


def test_inference_goes_on_in_little_memory():
    network, volume = build_network({"name": "swin", "depths": [2]}).eval().cuda(), torch.rand(1, 1, 256, 256, 8)
    inferer = WholeSliceInferer(mixed_precision=False)
    expected = inferer(volume, network)
    torch.cuda.empty_cache()

    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        result = inferer(volume, network)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    assert inferer.fitting < 8
    assert torch.allclose(result, expected, atol=5e-3)


def test_an_mr_in_mixed_precision_is_close_to_the_cpu(predict_mr, head):
    difference = predict_mr(head.mr, "--device", "cuda").values - predict_mr(head.mr, "--device", "cpu").values

    assert np.abs(difference[head.mask.values > 0]).mean() < 3


@pytest.mark.parametrize("row", ["full", "sc_cyclegan"])
def test_the_mr_paper_s_recipe_runs_in_mixed_precision(synthct, unpaired_heads, row, tmp_path):
    options = ("--network", row, "--max-steps", 20, "--set", "keep_failed=true", "--set", "validation_slices=4")

    synthct("train", "mr", "--data", unpaired_heads, "-o", tmp_path / "run", *options).ok()

    assert read(tmp_path / "run/model.json")["network"]["width"] == 64


def test_simulated_crops_are_the_same_on_the_gpu_but_for_their_noise():
    density, random = np.where(np.hypot(*(np.indices((2, 200, 200))[1:] - 100)) < 90, 1.0, -1), np.random.default_rng(0)
    drawn = [draw_sitting(density, 1.5, 1.5, 352, random) for _ in range(8)]
    sittings = [replace(one, quirks=replace(one.quirks, uneven=(0, 0))) for one, _ in drawn]
    planes = torch.stack([one for _, one in drawn])

    (here, ct, body), (there, *_) = (scan_sittings(sittings, planes.to(device)) for device in ("cpu", "cuda"))

    difference, error = (F.avg_pool2d(body * (here - other), 16).abs().mean() for other in (there.cpu(), ct))
    assert difference < 0.15 * error
