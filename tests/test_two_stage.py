"""What the two-stage network keeps by its structure. Its weights are random, so training has no part in it."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from scripts.cbct2ct.networks import build_network
from support import STAGES, TINY_SWIN, read, weights, write_model
from synthct.geometry import Scan
from synthct.simulation.phantom import draw_phantom
from synthct.slicing import Slicing
from synthct.transforms.steady import SteadyCorrectiond
from synthct.transforms.tensors import as_tensor

FINE_STAGES = {"unet": {"name": "unet", "channels": [4, 6]}, "swin": TINY_SWIN}


def described(fine="unet"):
    return {"name": "two_stage", "channels": [4, 6, 8], "fine": FINE_STAGES[fine]}


def run(network, hu):
    with torch.no_grad():
        return (
            4095 * network.eval()(torch.tensor((hu + 1024) / 4095, dtype=torch.float32)[None, None])[0, 0].numpy()
            - 1024
        )


@pytest.fixture(scope="module")
def hu():
    phantom = draw_phantom((200, 170, 1), (1.25, 1.25, 3.0))
    return np.where(phantom.mask.values > 0, phantom.cbct.values, -1024)[..., 0].astype(float)


@pytest.mark.parametrize("fine", FINE_STAGES)
def test_it_starts_from_the_scan(hu, fine):
    (network := build_network(described(fine))).start_as_identity()

    assert np.abs(run(network, hu) - hu).max() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_coarse_stage_cannot_take_a_small_thing_away(hu, seed):
    network, rod = build_network(described(), seed), np.zeros_like(hu, bool)
    network.fine.start_as_identity()
    rod[60:63, 75:78] = True

    result = run(network, hu + 80 * rod)

    around = ndimage.binary_dilation(rod, iterations=2) & ~rod
    change = result - run(network, hu)
    assert np.abs(result - hu)[hu > -1024].mean() > 10
    assert change[rod].mean() - change[around].mean() > 0.84 * 80


@pytest.mark.parametrize("fine", FINE_STAGES)
def test_the_fine_stage_cannot_turn_gas_tissue_and_bone_into_each_other(fine):
    network, hu = build_network(described(fine)), np.random.default_rng(0).choice([-1000.0, 0, 1000], (64, 72))
    network.coarse.unet.start_at_zero()
    for name, parameter in network.fine.named_parameters():
        parameter.data *= 1000 if "head" in name else 1

    change = np.abs(run(network, hu) - hu)

    assert 199 < change[hu == 0].max() < 200.1
    assert change[hu != 0].max() < 500.1


def test_the_air_around_a_slice_changes_nothing_and_stays_air(hu):
    network = build_network(described())

    roomy = run(network, np.pad(hu, ((64, 90), (128, 7)), constant_values=-1024))

    assert np.abs(roomy[64:-90, 128:-7] - run(network, hu)).max() < 0.1
    assert np.abs(roomy[:64] + 1024).max() < 0.01


@pytest.mark.parametrize("pixel_mm", [0.6, 1.0, 1.5, 2.5])
def test_the_scan_s_own_voxels_come_through_at_any_pixel_size(predict, pixel_mm, tmp_path):
    phantom = draw_phantom((round(250 / pixel_mm), round(210 / pixel_mm), 3), (pixel_mm, pixel_mm, 3.0))
    model = write_model(tmp_path, described(), 1.15, pixel_range=1.35)

    sct = predict(Scan(phantom.cbct.values, phantom.cbct.affine), "--model", model).values

    assert np.abs(sct - phantom.cbct.values)[phantom.mask.values > 0].max() < 1


def test_a_swin_as_the_fine_stage_goes_through_the_paper_s_whole_recipe(train, cohort, tmp_path):
    small = {"coarse_channels": "[4,6]", "pixel_range": 1.35, "max_steps": 2}

    train(cohort, run := tmp_path / "run", "--network", "two_stage_swinir", **small).ok()

    pretrained, final = weights(run / "pretrain"), weights(run)
    initial = build_network(read(run / "model.json")["network"]).state_dict()
    assert [stage["stage"] for stage in read(run / "model.json")["training"]] == STAGES
    assert not torch.equal(pretrained["fine.stem.conv.weight"], initial["fine.stem.conv.weight"])
    assert torch.equal(pretrained["coarse.unet.stem.weight"], initial["coarse.unet.stem.weight"])
    assert final["coarse.unet.head.weight"].any()


def test_another_fine_stage_is_trained_behind_a_frozen_coarse_one(train, cohort, tmp_path):
    small = {"coarse_channels": "[4,6]", "fine_channels": "[4]", "pixel_range": 1.35, "max_steps": 2}
    second = ("--network", "two_stage_swinir")
    train(cohort, first := tmp_path / "first", network="@two_stage", stages="finetune_l1", **small).ok()

    train(cohort, tmp_path / "a", *second, freeze_coarse=True, **small).refused("Set init_dir")
    train(cohort, tmp_path / "b", *second, init_dir=first, **small).refused("has fine =")
    train(cohort, run := tmp_path / "c", *second, freeze_coarse=True, init_dir=first, **small).ok()

    before, after = weights(first), weights(run)
    assert before["coarse.unet.head.weight"].any()
    assert all(torch.equal(before[name], after[name]) for name in before if name.startswith("coarse"))
    assert after["fine.head.conv.weight"].any()
    assert [stage["stage"] for stage in read(run / "model.json")["training"]] == ["finetune_l1", *STAGES]


def steadied(image_hu, correction_hu):
    """What becomes of a correction, in even slices of 3 mm."""
    image = np.broadcast_to((image_hu + 1024) / 4095, (40, 40, len(image_hu))).astype(np.float32)
    scans = {"image": image, "pred": (image + correction_hu / 4095).astype(np.float32)}
    data = {key: as_tensor(Scan(values, np.diag([1.0, 1, 3, 1]))) for key, values in scans.items()}
    pred = SteadyCorrectiond(Slicing(1.15, (-1024, 3071), 16, pixel_range=1.35))(data)["pred"][0].numpy()
    return 4095 * (pred - image)


def test_a_correction_that_jumps_between_slices_is_steadied_and_the_scan_s_own_layers_stay():
    correction = steadied(np.repeat([10, -10, 10], 8), np.resize([55, 5], 24))

    assert np.abs(correction - 30)[..., 4:-4].max() < 6


@pytest.mark.parametrize("darkening_hu", [20, 60, 400])
def test_the_correction_of_a_slice_that_the_scanner_left_dark_stays_with_it(darkening_hu):
    needed = darkening_hu * (np.arange(10) == 9)

    assert np.abs(steadied(-needed, needed) - needed).max() < 10
