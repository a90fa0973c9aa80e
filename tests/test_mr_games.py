"""One step of each game, and where its crops come from."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from scripts.mr2ct.adversarial import Judges, Weights
from scripts.mr2ct.coverage import Coverage
from scripts.mr2ct.cycling import Cycling, Pool
from scripts.mr2ct.disentangling import Disentangling, bce
from scripts.mr2ct.networks import build_network
from scripts.mr2ct.physics import Physics
from scripts.mr2ct.sampling import Samples, Sampling, corresponding_index
from scripts.mr2ct.volumes import Volume
from support import same_weights
from synthct.slicing import CubicSlicing
from synthct.training.cache import packed

JUDGES = Judges(width=4, layers=2, scales=2, geometry_layers=1)


def new_game(name="disentangled", **weights):
    network = build_network({"name": name, "width": 4, "blocks": 1})
    if name == "cyclegan":
        return Cycling(network, 1, Weights(**weights), Physics(), JUDGES, (32, 32))
    return Disentangling(network, 1, Weights(**weights), Physics(), JUDGES)


@pytest.fixture
def batch():
    torch.manual_seed(0)
    masks = {key: torch.ones(1, 1, 32, 32) for key in ("mr_body", "ct_body", "counted")}
    return {"mr": torch.rand(1, 1, 32, 32), "ct": torch.rand(1, 1, 32, 32), **masks}


def test_the_losses_are_the_method_s_equations(batch):
    game = new_game()
    net, judge, (x, y) = game.translator, game.judges, game.images(batch)
    for parameter in game.parameters():  # large enough for every term to depend on its inputs
        torch.nn.init.normal_(parameter, 0, 0.15)

    def encode(own, image):
        return net.similarity(net.shared_encoder(own.geometry(image))), own.appearance(image)

    def draw(own, geometry, code):
        return own.generator(net.shared_generator(geometry), code)

    (g_x, a_x), (g_y, a_y) = encode(net.mr, x), encode(net.ct, y)
    n, m = draw(net.ct, g_x, a_y), draw(net.mr, g_y, a_x)
    (g_n, a_n), (g_m, a_m) = encode(net.ct, n), encode(net.mr, m)
    expected = {
        "mr_discriminator": bce(judge["mr"](x), 1) + bce(judge["mr"](m), 0),
        "ct_discriminator": bce(judge["ct"](y), 1) + bce(judge["ct"](n), 0),
        "geometry_discriminator": bce(judge["geometry"](g_x), 0) + bce(judge["geometry"](g_y), 1),
        "reconstruction": 10 * (F.l1_loss(draw(net.mr, g_x, a_x), x) + F.l1_loss(draw(net.ct, g_y, a_y), y)),
        "mr_cycle": 10 * F.l1_loss(draw(net.mr, g_n, a_m), x),
        "ct_cycle": 10 * F.l1_loss(draw(net.ct, g_m, a_n), y),
        "modality": bce(judge["ct"](n), 1) + bce(judge["mr"](m), 1),
        "geometry": bce(judge["geometry"](g_x), 0.5) + bce(judge["geometry"](g_y), 0.5),
    }

    found = {name: loss.item() for turn in game.turns(batch) for name, loss in turn.losses.items()}

    assert found == pytest.approx({name: loss.item() for name, loss in expected.items()}, rel=1e-4)


def test_zero_logits_give_the_least_geometry_loss(batch):
    game, losses = new_game(), []
    last = game.judges["geometry"].layers[-1]
    torch.nn.init.zeros_(last.weight)
    for logit in (0, -0.3, 0.3):
        torch.nn.init.constant_(last.bias, logit)
        losses.append(list(game.turns(batch))[-1].losses["geometry"].item())

    assert losses[0] == pytest.approx(2 * math.log(2))
    assert min(losses[1:]) > losses[0]


@pytest.mark.parametrize(
    ("name", "order"),
    [("disentangled", [("modality", "geometry"), ("translator",)]), ("cyclegan", [("translator",), ("modality",)])],
)
def test_each_turn_has_gradients_for_all_of_its_own_players_and_for_no_other(batch, name, order):
    game, played = new_game(name), []
    owned = {who: list(player.module.parameters()) for who, player in game.players().items()}
    assert sorted(id(p) for own in owned.values() for p in own) == sorted(map(id, game.parameters()))  # each once

    for turn in game.turns(batch):
        game.zero_grad()
        sum(turn.losses.values()).backward()
        played.append(turn.players)
        for who, parameters in owned.items():
            assert {p.grad is not None for p in parameters} == {who in turn.players}

    assert played == order


def test_the_structure_constraint_reaches_both_generators(batch):
    game = new_game("cyclegan", structure=5)

    next(game.turns(batch)).losses["structure"].backward()

    assert all(generator[0].weight.grad.any() for generator in (game.network.mr_to_ct, game.network.ct_to_mr))
    assert "structure" not in next(new_game("cyclegan").turns(batch)).losses


def test_a_discriminator_sees_only_what_both_sets_cover(batch):
    game, with_face = new_game(), batch["mr"].clone()
    batch["counted"][..., :10] = 0
    with_face[..., :10] = 1

    assert torch.equal(game.judge("mr", with_face, batch)[0], game.judge("mr", batch["mr"], batch)[0])


def test_the_pool_fills_and_then_returns_earlier_images_half_of_the_time():
    torch.manual_seed(0)
    pool = Pool((4, 4))

    returned = np.array([pool(torch.full((1, 1, 4, 4), float(n))).mean().item() for n in range(450)])

    assert np.array_equal(returned[:50], np.arange(50))
    assert 0.4 < (returned < np.arange(450))[50:].mean() < 0.6


def test_obscuring_leaves_no_shade_that_tells_dense_bone_from_air(batch):
    batch["ct"] = torch.zeros(64, 1, 32, 32)
    batch["ct"][..., 16:] = (1700 + 1000) / 4500
    marked = torch.where(batch["ct"] > 0, -0.6, -1.0)

    seen = Physics(obscure=True).obscured(marked, batch)

    assert seen[..., :16].mean().item() == pytest.approx(seen[..., 16:].mean().item(), abs=0.02)


def test_the_average_follows_the_translator_and_stays_behind_it():
    game = Disentangling(build_network({"name": "disentangled", "width": 4}), 10, Weights(), Physics(), JUDGES)
    start = copy.deepcopy(game.network.state_dict())
    torch.nn.init.ones_(game.translator.similarity.gamma.bias)
    assert same_weights(game.network.state_dict(), start)

    game.average(steps_before=1000)

    assert torch.allclose(game.network.similarity.gamma.bias, torch.tensor(0.1))


@given(st.floats(0, 1), st.integers(1, 300), st.integers(0, 99))
def test_a_corresponding_slice_exists(share, count, seed):
    random = np.random.default_rng(seed)

    assert 0 <= corresponding_index(share, count, random) < count
    assert (corresponding_index(0, count, random), corresponding_index(1, count, random)) == (0, count - 1)


def test_the_middle_of_160_slices_is_77_to_83():
    random = np.random.default_rng(0)

    assert {corresponding_index(0.5, 160, random) for _ in range(200)} == set(range(77, 84))


def ramp_volume(folder, axis, slices):
    """Its values tell where along an axis a pixel is."""
    shape = [24, 24, 24]
    shape[axis] = slices
    image = np.indices(shape)[axis] / (slices - 1)
    folder.mkdir()
    np.save(folder / "cubes.npy", packed(np.stack([image, np.ones(shape), np.ones(shape)])))
    return Volume(
        folder.name, folder, False, [[0, index] for index in range(shape[0])], False, [], [[0, n] for n in shape]
    )


@pytest.mark.parametrize(("corresponding", "least", "most"), [(True, 0.98, 1), (False, -0.25, 0.25)])
def test_slices_correspond_between_scans_of_different_widths(corresponding, least, most, tmp_path):
    mr, ct = ramp_volume(tmp_path / "mr", 0, 160), ramp_volume(tmp_path / "ct", 0, 110)
    samples = Samples([mr], [ct], CubicSlicing(1, ("sagittal",), (16, 16)), Sampling(corresponding), (0, 0), 150)

    places = np.array([[samples[n][key].max() for key in ("mr", "ct")] for n in range(150)])

    assert least < np.corrcoef(places.T)[0, 1] < most


@pytest.mark.parametrize("axis", [1, 2])
def test_the_two_crops_share_their_flips(axis, tmp_path):
    mr, ct = (ramp_volume(tmp_path / name, axis, 24) for name in ("mr", "ct"))
    samples = Samples([mr], [ct], CubicSlicing(1, ("sagittal",), (16, 16)), Sampling(), (0, 0), 20)

    rising = [[bool(samples[n][key][0, 9, 9] > samples[n][key][0, 7, 7]) for key in ("mr", "ct")] for n in range(20)]

    assert {tuple(pair) for pair in rising} == {(True, True), (False, False)}


def test_heads_are_cut_to_the_same_length_from_their_tops(head):
    whole = head.mask.values > 0
    short = np.pad(whole[..., 20:], ((3, 0), (0, 0), (0, 9)))

    coverage = Coverage.of([[body.sum(axis=(0, 1))] for body in (whole, short)], spacing_mm=4)

    parts = [body[tuple(slice(*ends) for ends in coverage.extent(body))] for body in (whole, short)]
    assert np.array_equal(*parts)


def test_limbs_are_cut_around_their_middles():
    long, short = np.ones((9, 9, 50), dtype=bool), np.ones((9, 9, 20), dtype=bool)

    coverage = Coverage.of([[body.sum(axis=(0, 1))] for body in (long, short)], spacing_mm=4)

    assert (coverage.extent(long)[2], coverage.extent(short)[2]) == ([15, 35], [0, 20])
