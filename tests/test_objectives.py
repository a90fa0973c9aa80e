"""Pretraining's masking, the losses and the augmentation."""

import pytest
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from safetensors.torch import load_file

from scripts.cbct2ct import vgg
from scripts.cbct2ct.augment import RandDenseSpotd, RandGasPocketd
from scripts.cbct2ct.losses import PerceptualLoss, masked_l1, masked_mse
from scripts.cbct2ct.networks import build_network
from scripts.cbct2ct.pretraining import HidePatchesd, MaskedAutoencoder
from scripts.cbct2ct.stages import pair_augmentation
from support import TINY_SWIN
from synthct.slicing import Slicing

SLICING = Slicing(4.0, (-1024, 3071), 32)


def perceptual(vgg_file):
    loss = PerceptualLoss(vgg_file)
    loss.load(torch.device("cpu"))
    return loss


def test_each_crop_hides_300_whole_patches_of_its_own():
    hide = HidePatchesd().set_random_state(0)

    first, second = (hide({"image": torch.rand(1, 160, 160)})["hidden"] for _ in range(2))

    per_patch = torch.nn.functional.avg_pool2d(first, 8)
    assert ((per_patch == 1).sum(), (per_patch == 0).sum()) == (300, 100)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("options", [{}, {"version": 2, "global_branch": True, "group_tokens": [4], "gain": 8}])
def test_hidden_pixels_cannot_reach_the_output(options):
    network = build_network(TINY_SWIN | options)
    for parameter in network.parameters():  # so that no path is closed by a weight that starts at zero
        torch.nn.init.normal_(parameter, std=0.3)
    model, image = MaskedAutoencoder(network).eval(), torch.rand(1, 1, 32, 32)
    hidden = HidePatchesd().set_random_state(0)({"image": image[0]})["hidden"][None]

    output = model(image, hidden)

    assert torch.equal(model(image + 5 * hidden, hidden), output)
    assert not torch.allclose(model(image + 0.1 * (1 - hidden), hidden)[hidden > 0], output[hidden > 0])
    assert sum(p.numel() for p in model.parameters()) - sum(p.numel() for p in network.parameters()) == 8


def test_pixels_that_do_not_count_change_no_loss(vgg_file):
    label, counted = torch.rand(2, 1, 16, 16), (torch.rand(2, 1, 16, 16) > 0.5).float()
    target, output = torch.cat([label, counted], 1), label + 0.1

    for loss in (masked_l1, masked_mse, perceptual(vgg_file)):
        assert torch.equal(loss(output + 3 * (1 - counted), target), loss(output, target))
    assert masked_l1(output, target).tolist() == pytest.approx([0.1, 0.1])
    assert masked_mse(output, target).tolist() == pytest.approx([0.01, 0.01])
    assert (perceptual(vgg_file)(output, target) > masked_l1(output, target)).all()


def test_torchvision_s_file_of_vgg_loads_too(vgg_file, tmp_path):
    torch.save(load_file(vgg_file) | {"classifier.0.bias": torch.zeros(3)}, tmp_path / "vgg16.pth")

    loaded = vgg.load_vgg(tmp_path / "vgg16.pth")

    assert torch.equal(loaded.features[21].weight, load_file(vgg_file)["features.21.weight"])
    assert sum(p.numel() for p in loaded.parameters()) == 7_635_264
    assert not any(p.requires_grad for p in loaded.parameters())


def test_the_downloaded_vgg_is_a_trained_one():
    try:
        get_hf_file_metadata(hf_hub_url(vgg.REPOSITORY, vgg.FILE))
    except Exception as error:
        pytest.skip(f"Hugging Face cannot be reached ({type(error).__name__})")

    kernels = vgg.load_vgg().features[0].weight

    # Learned first-layer kernels are smooth, so neighbouring taps correlate. Random ones do not.
    assert torch.corrcoef(torch.stack([kernels[..., 0].flatten(), kernels[..., 1].flatten()]))[0, 1] > 0.3


@pytest.mark.parametrize("warp", [0, 0.2])
def test_a_pair_is_flipped_turned_and_warped_as_one(warp):
    augment = pair_augmentation(SLICING, True, warp, 0, 0).set_random_state(0)
    image = torch.rand(1, 32, 32)

    results = [augment({"image": image, "label": image / 2, "counted": (image > 0.5).float()}) for _ in range(60)]

    assert all(torch.allclose(result["image"], 2 * result["label"], atol=1e-6) for result in results)
    assert all(result["image"][result["counted"] > 0].mean() > 0.58 for result in results)
    if not warp:
        assert len({result["image"].numpy().tobytes() for result in results}) == 8  # the square's symmetries


def test_inserts_are_in_both_scans_and_shading_in_the_cbct_alone():
    water = torch.full((1, 32, 32), 0.25)
    pair = {"image": 0.6 * water, "label": water, "counted": torch.ones_like(water)}

    gassy = RandGasPocketd(SLICING, 1).set_random_state(3)(pair)
    dense = RandDenseSpotd(SLICING, 1).set_random_state(3)(pair)
    shaded = pair_augmentation(SLICING, False, 0, 0.3, 0).set_random_state(1)(pair)

    assert gassy["label"].min() * 4095 - 1024 == pytest.approx(-1000, abs=1)
    assert torch.equal(gassy["image"] < pair["image"], gassy["label"] < water)
    assert dense["label"].max() * 4095 - 1024 > 300
    assert torch.allclose(dense["image"], 0.6 * dense["label"])
    assert torch.equal(shaded["label"], water)
    assert not torch.allclose(shaded["image"], pair["image"])


def test_every_objective_runs_in_half_precision_and_keeps_hu_fine(vgg_file):
    """Under the CPU's autocast, which follows the same rules for types as a GPU's."""
    network = build_network(TINY_SWIN | {"version": 2, "global_branch": True, "group_tokens": [4]}, checkpointing=True)
    image, hidden = torch.rand(1, 1, 16, 16), (torch.rand(1, 1, 16, 16) > 0.5).float()
    target = torch.cat([image, hidden], 1)

    with torch.autocast("cpu", torch.bfloat16):
        loss = masked_l1(MaskedAutoencoder(network)(image, hidden), target) + perceptual(vgg_file)(
            network(image), target
        )
    loss.backward()
    network.start_as_identity()

    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(network(image), image)
