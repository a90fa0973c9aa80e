"""The MR networks' sizes, shapes and worked numbers."""

import math

import pytest
import torch
import yaml
from monai.bundle import ConfigParser
from torch.utils._python_dispatch import TorchDispatchMode

from mr_support import MR_BUNDLE
from scripts.mr2ct.cyclegan import CycleGan
from scripts.mr2ct.discriminators import GeometryDiscriminator, ModalityDiscriminator, PatchDiscriminator
from scripts.mr2ct.mind import mind
from scripts.mr2ct.networks import build_network
from scripts.mr2ct.similarity import GeometrySimilarity
from scripts.mr2ct.translator import CtScale

SMALL = {"name": "disentangled", "width": 4, "appearance_width": 2, "blocks": 1}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def with_code(network):
    network.code_count.fill_(1)
    return network.eval()


@pytest.fixture(scope="module")
def paper():
    config = yaml.safe_load((MR_BUNDLE / "configs/train.yaml").read_text())
    return ConfigParser(config).get_parsed_content("network_def")


def test_the_paper_s_parameter_counts(paper):
    for own in (paper.mr, paper.ct):
        assert [count(own.geometry), count(own.generator), count(own.appearance)] == [3_912_704, 4_192_113, 2_758_664]
    assert count(paper.shared_encoder) == count(paper.shared_generator) == 1_180_160
    assert count(paper.similarity) == 82_240
    assert count(paper) == 24_169_522
    assert (count(ModalityDiscriminator()), count(GeometryDiscriminator())) == (8_265_027, 10_683_649)
    assert (count(CycleGan().mr_to_ct), count(PatchDiscriminator())) == (11_365_633, 2_762_689)


@torch.no_grad()
def test_the_paper_s_shapes(paper):
    crop = torch.rand(1, 1, 180, 140)

    geometry = paper.shared_geometry(paper.mr.geometry(crop))

    assert geometry.shape == (1, 256, 45, 35)
    assert paper.mr.appearance(crop).shape == (1, 8)
    assert [logits.shape[2:] for logits in ModalityDiscriminator()(crop)] == [(11, 8), (5, 4), (2, 2)]
    assert GeometryDiscriminator()(geometry)[0].shape[2:] == (3, 2)


@pytest.mark.parametrize("size", [(37, 50), (3, 9)])
def test_any_size_comes_back(size):
    for network in (with_code(build_network(SMALL)), build_network({"name": "cyclegan", "width": 4, "blocks": 1})):
        assert network(torch.rand(2, 1, *size)).shape == (2, 1, *size)


@pytest.mark.parametrize("shared", ["shared_encoder", "shared_generator", "similarity"])
def test_both_modalities_run_through_the_same_shared_module_also_after_loading(shared):
    network, image, calls = build_network(SMALL), torch.rand(1, 1, 32, 32), []
    network.load_state_dict(build_network(SMALL, seed=1).state_dict())
    getattr(network, shared).register_forward_hook(lambda *_: calls.append(1))

    network.redraw("mr", image)
    network.redraw("ct", image)

    assert len(calls) == 2
    assert network.shared_encoder is not network.shared_generator


def test_without_an_appearance_code_there_is_no_ct():
    with pytest.raises(RuntimeError, match="no CT appearance code"):
        build_network(SMALL).eval()(torch.rand(1, 1, 16, 16))


def test_the_stored_code_sets_the_appearance():
    network, image = with_code(build_network(SMALL)), torch.rand(1, 1, 16, 16)
    before = network(image)

    network.ct_codes[0] += 1

    assert not torch.allclose(network(image), before)


def test_similarity_with_no_share_is_the_identity():
    features = torch.randn(2, 16, 5, 7)

    assert torch.equal(GeometrySimilarity(16, share=0)(features), features)


def test_similarity_s_weights_sum_to_one_at_every_position():
    module = GeometrySimilarity(16, share=1)
    torch.nn.init.zeros_(module.gamma.weight)
    torch.nn.init.ones_(module.gamma.bias)

    assert torch.allclose(module(5 * torch.randn(2, 16, 5, 7)), torch.tensor(1.0))


def test_similarity_does_not_depend_on_how_many_positions_it_takes_at_once():
    module, features = GeometrySimilarity(16), torch.randn(2, 16, 5, 7)
    whole = module(features)

    module.at_once = 8

    assert torch.allclose(module(features), whole, atol=1e-6)


def test_similarity_s_worked_number():
    module = GeometrySimilarity(1)
    for layer in (module.alpha, module.beta, module.gamma):
        torch.nn.init.ones_(layer.weight)
        torch.nn.init.zeros_(layer.bias)

    assert module(torch.tensor([[[[0.0, 1.0]]]])).flatten().tolist() == pytest.approx([0.1, 0.946212], abs=1e-6)


def test_similarity_equals_the_formula_with_its_whole_matrix():
    module, features = GeometrySimilarity(16), torch.randn(1, 16, 5, 7)
    alpha, beta, gamma = (layer(features)[0].flatten(1) for layer in (module.alpha, module.beta, module.gamma))

    context = gamma @ (alpha.T @ beta).softmax(dim=0)

    assert torch.allclose(module(features), 0.2 * context.view_as(features) + 0.8 * features, atol=1e-5)


def test_a_512_slice_never_makes_a_tensor_of_all_pairs_forwards_or_backwards():
    class Largest(TorchDispatchMode):
        values = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            for one in result if isinstance(result, tuple) else [result]:
                self.values = max(self.values, one.numel() if isinstance(one, torch.Tensor) else 0)
            return result

    with Largest() as largest:
        with_code(build_network(SMALL))(torch.rand(1, 1, 512, 512)).sum().backward()

    assert 512**2 <= largest.values <= 32 * 512**2  # all pairs of positions would be 1024 × 512²


def test_mind_ignores_inverted_contrast_but_not_a_shift():
    image = torch.nn.functional.avg_pool2d(
        torch.rand(1, 1, 32, 32, generator=torch.Generator().manual_seed(0)), 3, 1, 1
    )

    descriptor = mind(image)

    assert descriptor.shape == (1, 81, 32, 32)
    assert torch.equal(descriptor.amax(1), torch.ones(1, 32, 32))
    assert torch.allclose(mind(3 - image), descriptor, atol=1e-4)
    assert (mind(image.roll(3, 2)) - descriptor).abs().mean() > 0.02


@pytest.mark.parametrize("knee_hu", [0, 150])
def test_the_ct_scale_spans_the_window_and_returns_the_same_hu(knee_hu):
    scale, ct = CtScale(knee_hu), torch.linspace(0, 1, 101)

    assert scale.from_hu(torch.tensor([-1000.0, 3500.0])).tolist() == pytest.approx([-1, 1], abs=1e-6)
    assert (scale.outward(scale.inward(ct)) - ct).abs().max() * 4500 < 0.01
    assert math.isclose(scale.inward(torch.tensor(0.5)), 0, abs_tol=1e-6) == (knee_hu == 0)
