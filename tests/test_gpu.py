import numpy as np
import pytest
import torch

from support import read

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


def test_an_mr_in_mixed_precision_is_close_to_the_cpu(predict_mr, head):
    difference = predict_mr(head.mr, "--device", "cuda").values - predict_mr(head.mr, "--device", "cpu").values

    assert np.abs(difference[head.mask.values > 0]).mean() < 3


@pytest.mark.parametrize("row", ["full", "sc_cyclegan"])
def test_the_mr_paper_s_recipe_runs_in_mixed_precision(synthct, unpaired_heads, row, tmp_path):
    options = ("--network", row, "--max-steps", 20, "--set", "keep_failed=true", "--set", "validation_slices=4")

    synthct("train", "mr", "--data", unpaired_heads, "-o", tmp_path / "run", *options).ok()

    assert read(tmp_path / "run/model.json")["network"]["width"] == 64
