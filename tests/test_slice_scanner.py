"""The simulator that training uses, beside the cone-beam one and the physics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from support import read, same_weights, weights
from synthct.io.scans import write_scan
from synthct.simulation.acquisition import Acquisition
from synthct.simulation.batches import seeded, side_by_side
from synthct.simulation.case import simulate
from synthct.simulation.phantom import draw_phantom
from synthct.simulation.sitting import draw_sitting, scan_sittings
from synthct.simulation.slice_scanner import scan_slices
from synthct.simulation.subject import Subject

IDEAL, PIXEL_MM = Acquisition(view_mm=300), 4.0
RADIUS = np.hypot(*(np.indices((96, 96)) - 48)) * PIXEL_MM


@pytest.fixture(scope="module")
def subject():
    return Subject.of(draw_phantom((65, 55, 24), (PIXEL_MM,) * 3).ct)


def on_canvas(volume):
    return np.pad(volume[..., 12], ((16, 15), (21, 20)))


def scanned(density, *scanners, motion=0.0):
    """HU, for each scanner."""
    slices = torch.tensor(density, dtype=torch.float32).expand(len(scanners), 1, -1, -1)
    settings = side_by_side([replace(IDEAL, **faults) for faults in scanners])
    with seeded(np.random.default_rng(0)):
        found = scan_slices(
            slices, torch.tensor(motion).float().expand_as(slices), 0 * settings.kvp + PIXEL_MM, settings
        )
    return 1000 * found[:, 0].numpy() - 1000


def test_ideal_scanners_give_the_ct_back(subject):
    density, body = on_canvas(subject.density.values), on_canvas(subject.body)

    scans = scanned(density, {}, {"arc_degrees": 200, "start_degrees": 300}, {"half_fan": True, "view_mm": 380})

    assert np.abs(scans - (1000 * density - 1000))[:, body].mean(axis=1).max() < 5


@pytest.mark.parametrize("fault", [{"scatter": 0.06}, {"hardening": 1, "bowtie_mm": 20}, {"flood_bow": 0.5}])
def test_a_fault_shades_the_slice_as_it_does_in_the_cone_beam(subject, fault):
    body = ndimage.binary_erosion(on_canvas(subject.body), iterations=2)
    spoiled, ideal = (simulate(subject, replace(IDEAL, **one), np.random.default_rng(0))[0] for one in (fault, {}))
    expected = on_canvas(spoiled.values - ideal.values)[body]

    error = np.subtract(*scanned(on_canvas(subject.density.values), fault, {}))[body]

    assert np.abs(expected).mean() > 10
    assert np.abs(error - expected).mean() < 0.25 * np.abs(expected).mean()


def test_scanners_in_one_batch_do_not_mix(subject):
    density, fault = on_canvas(subject.density.values), {"scatter": 0.05, "start_degrees": 100, "arc_degrees": 200}

    together, alone = scanned(density, {"half_fan": True, "lag": 0.03}, fault)[1], scanned(density, fault)[0]

    assert np.abs(together - alone).max() < 0.5


def test_a_view_that_cuts_the_body_has_a_bright_rim():
    (cbct,) = scanned(RADIUS < 140, {"view_mm": 200, "extrapolation_mm": 0})

    assert cbct[(RADIUS > 88) & (RADIUS < 98)].mean() > cbct[RADIUS < 30].mean() + 100


def test_gas_that_moves_draws_streaks_far_from_itself_and_leaves_the_mean():
    swing = 0.5 * (np.roll(RADIUS, 12, 0) < 10)

    streaks = np.subtract(*(scanned(RADIUS < 100, {"motion_cycles": 4}, motion=one)[0] for one in (swing, 0 * swing)))

    far = (np.roll(RADIUS, 12, 0) > 20) & (RADIUS < 90)
    assert streaks[far].std() > 10
    assert abs(streaks[RADIUS < 90].mean()) < 3


def test_some_sittings_need_no_correction_and_others_much(subject):
    slices, random = np.where(subject.body, subject.density.values, -1)[..., 11:13], np.random.default_rng(0)
    drawn = [draw_sitting(np.moveaxis(slices, 2, 0), PIXEL_MM, PIXEL_MM, 128, random) for _ in range(80)]

    with seeded(random):
        cbct, ct, body = scan_sittings([sitting for sitting, _ in drawn], torch.stack([one for _, one in drawn]))

    errors = ((cbct - ct).abs() * body).sum((1, 2, 3)) / body.sum((1, 2, 3))
    assert 0.05 < (errors < 0.1).float().mean() < 0.3
    assert 0.25 < (errors > 100).float().mean() < 0.75
    assert (ct * body).amax() > 2000  # metal, which the phantom lacks


def test_training_on_simulations_repeats_exactly_and_another_seed_differs(train, tmp_path):
    for number in range(2):
        write_scan(tmp_path / f"cts/P{number}.nii.gz", draw_phantom((66, 56, 8 + number), (4.0, 4.0, 4.0)).ct)

    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        train(tmp_path / "cts", tmp_path / name, stages="finetune_l1", seed=seed, max_steps=2).ok()

    assert same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same_weights(weights(tmp_path / "a"), weights(tmp_path / "c"))
    assert read(tmp_path / "a/model.json")["data"]["trained_on_simulations"]
