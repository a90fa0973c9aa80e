import pytest
import torch
from monai.bundle import ConfigParser

from scripts.cbct2ct.attention import log_spaced
from scripts.cbct2ct.losses import masked_l1
from scripts.cbct2ct.networks import build_network
from scripts.cbct2ct.propagation import GroupPropagation
from scripts.cbct2ct.swinir import SwinBlock
from scripts.cbct2ct.windows import chunks_of
from support import BUNDLE

SMALL = {"name": "swin", "width": 24, "depths": [2, 2], "heads": 2}
KINDS = {
    "swinir": SMALL,
    "swinv2": SMALL | {"version": 2},
    "swinv2_gp": SMALL | {"version": 2, "global_branch": True, "group_tokens": [4, 0]},
    "cnn": {"name": "cnn", "channels": [4, 8, 16]},
}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def configured(*overlays):
    parser = ConfigParser()
    parser.read_config([str(BUNDLE / "configs" / f"{name}.yaml") for name in ("train", *overlays)])
    return parser


@pytest.mark.parametrize(
    ("overlays", "parameters"),
    [((), 11_497_681), (["swinv2"], 11_608_705), (["swinv2_gp"], 14_672_089), (["cnn"], 6_403_544)],
)
def test_configs_give_the_papers_networks(overlays, parameters):
    assert count(configured(*overlays).get_parsed_content("network_def")) == parameters


def test_parameter_counts_of_the_parts():
    assert [count(build_network(KINDS[name])) for name in ("swinir", "swinv2")] == [37_465, 45_817]
    assert [count(SwinBlock(180, 6, version, 0)) for version in (1, 2)] == [262_530, 265_614]
    assert count(GroupPropagation(180, 6, 32)) == 752_850 + 361 * 32


def test_the_paper_size_network_learns_from_a_step_and_its_inferer_gives_each_slice_whole():
    parser = configured()
    network, inferer = (parser.get_parsed_content(name) for name in ("network_def", "inferer"))
    volume = torch.rand(1, 1, 13, 18, 2, generator=torch.Generator().manual_seed(0))
    slices = volume[0].permute(3, 0, 1, 2)
    target = torch.cat([slices, torch.ones_like(slices)], 1)
    with torch.no_grad():
        before = masked_l1(network.eval()(slices), target).mean()

    masked_l1(network.train()(slices), target).mean().backward()
    torch.optim.Adam(network.parameters(), 1e-6).step()

    with torch.no_grad():
        output = network.eval()(slices)
    assert masked_l1(output, target).mean() < before
    assert torch.allclose(inferer(volume, network)[0].permute(3, 0, 1, 2), output, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [(37, 50), (3, 20)])
def test_any_size_comes_back_and_a_zeroed_head_changes_nothing(kind, size):
    network, image = build_network(KINDS[kind]).eval(), torch.rand(2, 1, *size)
    assert not torch.allclose(network(image), image, atol=1e-3)

    network.start_as_identity()

    assert torch.equal(network(image), image)


@pytest.mark.parametrize("kind", KINDS)
def test_torchscript_agrees(kind):
    network, image = build_network(KINDS[kind]).eval(), torch.rand(1, 1, 21, 30)

    assert torch.allclose(torch.jit.script(network)(image), network(image), atol=1e-6)


def scrambled(kind, **changes):
    """With weights so large that attention and its bias matter, and with heads that need padding."""
    network = build_network(KINDS[kind] | changes)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return network


def textbook_block(block, tokens, shift):
    """SwinIR's block, with every pair of a slice's tokens in one matrix."""
    rows, columns = torch.cartesian_prod(*map(torch.arange, tokens.shape[1:3])).T
    attention, tokens = block.attention, tokens.flatten(1, 2)
    down, across = rows[:, None] - rows, columns[:, None] - columns
    window = (rows + shift) // 8 * 100 + (columns + shift) // 8
    bias = attention.bias_table[(down.clamp(-7, 7) + 7) * 15 + across.clamp(-7, 7) + 7].permute(2, 0, 1)
    q, k, v = attention.qkv(block.attention_norm(tokens)).unflatten(2, (3, attention.heads, -1)).permute(2, 0, 3, 1, 4)
    logits = (q @ k.mT / q.shape[-1] ** 0.5 + bias).masked_fill(window[:, None] != window, -torch.inf)
    tokens = tokens + attention.join((logits.softmax(-1) @ v).transpose(1, 2).flatten(2))
    return tokens + block.mlp(block.mlp_norm(tokens))


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize("size", [(24, 32), (8, 16)])
@pytest.mark.parametrize("gradients", [False, True])
def test_a_block_in_chunks_equals_the_textbook_s(shift, size, gradients, monkeypatch):
    monkeypatch.setattr("scripts.cbct2ct.windows.VALUES_PER_THREAD", 2 * 64 * 24)
    block = scrambled("swinir").groups[0].blocks[0].eval()
    tokens = torch.randn(2, *size, 24, generator=torch.Generator().manual_seed(1))
    expected = textbook_block(block, tokens, shift)

    with torch.set_grad_enabled(gradients):
        result = block(tokens.clone(), chunks_of(tokens, shift > 0)).flatten(1, 2)

    assert torch.allclose(result, expected, atol=1e-5)
    if gradients:
        ours, theirs = (torch.autograd.grad(one.square().mean(), block.parameters()) for one in (result, expected))
        assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("kind", ["swinir", "swinv2_gp"])
def test_prediction_equals_the_pass_with_gradients_and_leaves_its_input(kind):
    network, image = scrambled(kind).eval(), torch.rand(2, 1, 21, 30)
    before = image.clone()

    with torch.no_grad():
        predicted = network(image)

    assert torch.allclose(predicted, network(image), atol=1e-5)
    assert torch.equal(image, before)


def test_stochastic_depth_drops_a_branch_for_whole_slices(monkeypatch):
    monkeypatch.setattr("scripts.cbct2ct.windows.VALUES_PER_THREAD", 3 * 64 * 8)
    torch.manual_seed(0)
    block, tokens = SwinBlock(8, 2, 1, 0.5), torch.randn(40, 16, 16, 8)

    is_same = (block(tokens, chunks_of(tokens, True)) == tokens).all(-1).flatten(1)

    assert torch.equal(is_same.all(1), is_same.any(1))
    assert 4 <= is_same.all(1).sum() <= 16  # a quarter lose both branches


def test_the_levelled_network_does_not_depend_on_the_scanner_s_gain_and_takes_a_blank_slice():
    network = build_network({"name": "levelled", "channels": [4, 8, 8]}).eval()
    image = torch.rand(3, 1, 21, 30) * torch.tensor([0.4, 0.2, 0])[:, None, None, None]

    with torch.no_grad():
        assert torch.allclose(network(0.55 * image), network(image), atol=1e-5)
        assert torch.allclose(torch.jit.script(network)(image), network(image), atol=1e-5)


def test_checkpointing_leaves_the_gradients_as_they_are():
    image, gradients = torch.rand(3, 1, 16, 16, generator=torch.Generator().manual_seed(0)), []
    for checkpointing in (False, True):
        network = build_network(KINDS["swinv2_gp"] | {"drop_path": 0.5}, checkpointing=checkpointing)
        torch.manual_seed(0)
        network(image).square().mean().backward()
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in network.parameters()]))

    assert torch.allclose(*gradients, atol=1e-6)


def test_shift_mask_and_log_spaced_offsets():
    wrapping, inner = chunks_of(torch.empty(1, 16, 16, 8), shifted=True)

    assert (sorted((wrapping.mask == -100).sum((1, 2, 3)).tolist()), inner.mask) == ([2048, 2048, 3072], None)
    assert log_spaced(torch.tensor([0.0, 1, -7])).tolist() == pytest.approx([0, 0.366512, -1.056642], abs=1e-6)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("shifted", "pixel", "reach"), [(False, 1, (0, 8)), (True, 1, (0, 4)), (True, 7, (4, 12))])
def test_a_pixel_reaches_its_window_and_never_wraps_around(version, shifted, pixel, reach):
    torch.manual_seed(0)
    block, tokens = SwinBlock(8, 2, version, 0), torch.randn(1, 16, 16, 8, requires_grad=True)

    block(tokens, chunks_of(tokens, shifted))[0, pixel, pixel, 0].backward()

    expected = torch.zeros(16, 16, dtype=torch.bool)
    expected[slice(*reach), slice(*reach)] = True
    assert torch.equal(tokens.grad[0].abs().sum(-1) > 1e-20, expected)


def test_group_propagation_starts_as_the_identity_and_then_reaches_everywhere():
    torch.manual_seed(0)
    block, tokens = GroupPropagation(12, 2, 4), torch.randn(1, 20, 24, 12, requires_grad=True)
    assert torch.equal(block(tokens), tokens)

    torch.nn.init.ones_(block.gamma)
    block(tokens)[0, 0, 0].square().sum().backward()

    assert (tokens.grad.abs().sum(-1) > 0).all()
