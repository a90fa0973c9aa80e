"""Dose, range and path length in slabs, where physics gives the answer."""

import numpy as np
import pytest

from synthct.dose import engine
from synthct.dose.comparing import compare_doses, distal_depths_mm, dvh
from synthct.dose.paths import path_lengths_mm
from synthct.geometry import Scan

SPACING = np.full(3, 2.0)
X, DEPTH, Z = np.meshgrid(np.arange(-39, 40, 2.0), np.arange(-7, 170, 2.0), np.arange(-39, 40, 2.0), indexing="ij")
WATER = ((DEPTH > 0) & (DEPTH < 160)).astype(np.float32)
BODY = Scan(WATER > 0, np.diag([-2.0, -2.0, 2.0, 1.0]))
TARGET = (np.abs(X) < 10) & (np.abs(Z) < 10) & (np.abs(DEPTH - 100) < 10)
DOWN = np.array([0.0, 1.0, 0.0])


def with_slab(density):
    return np.where((DEPTH > 20) & (DEPTH < 60), np.float32(density), WATER)


@pytest.fixture(scope="module")
def protons():
    return engine.proton_plan(BODY, WATER, TARGET, [(0, 0)])


def range_mm(plan, density):
    return 100 + distal_depths_mm(plan.doses(density)[0], TARGET, DOWN, SPACING).mean()


def test_a_path_length_is_the_sum_of_thickness_times_stopping_power():
    lengths = path_lengths_mm([WATER, with_slab(1.5), 1.05 * WATER], BODY.values, SPACING)

    to_front, to_back = lengths[:, 0, 54], lengths[:, 0, 18]
    assert to_front == pytest.approx([80, 80 + 0.5 * 40, 84], abs=0.1)
    assert to_back == pytest.approx([80, 80, 84], abs=0.1)
    assert lengths[0, 0, 9] == pytest.approx(40 * 2**0.5, abs=0.7)


def test_a_proton_field_covers_its_target_evenly_and_stops_behind_it(protons):
    dose = protons.doses(WATER)[0]

    assert protons.directions[0] == pytest.approx(DOWN)
    assert np.percentile(dose[TARGET], (2, 98)) == pytest.approx([1, 1], abs=0.08)
    assert 110 < range_mm(protons, WATER) < 118
    assert dose[DEPTH > 130].max() < 0.01


def test_proton_range_follows_the_water_equivalent_depth(protons):
    in_water = range_mm(protons, WATER)

    assert range_mm(protons, 1.05 * WATER) == pytest.approx(in_water / 1.05, abs=0.5)
    assert range_mm(protons, with_slab(1.5)) == pytest.approx(in_water - 20, abs=0.5)
    assert range_mm(protons, with_slab(0.3)) == pytest.approx(in_water + 28, abs=0.5)
    assert range_mm(protons, np.where(np.abs(DEPTH - 30) < 2, np.float32(4), WATER)) == pytest.approx(
        in_water - 12, abs=0.5
    )


def test_photon_dose_falls_with_depth_and_behind_a_slab_as_six_megavolts_do():
    """In a small field, their dose falls by about 4.6% for each centimetre of water, and by the inverse square."""
    plan = engine.photon_plan(BODY, WATER, TARGET, [(0, 0)])
    water, behind_bone = (plan.doses(density)[0, 20, :, 20] for density in (WATER, with_slab(1.5)))
    depths = DEPTH[0, :, 0]
    near, far = np.searchsorted(depths, (51, 131))

    assert 10 < depths[water.argmax()] < 18
    assert water[far] / water[near] == pytest.approx(np.exp(-0.0046 * 80) * (951 / 1031) ** 2, rel=0.03)
    assert behind_bone[far] / water[far] == pytest.approx(np.exp(-0.0046 * 20), rel=0.015)


def test_gamma_allows_either_its_dose_or_its_distance():
    flat, ramp = np.full(X.shape, 100.0), 20 + 10 * np.abs(X)

    def rates(reference, dose):
        figures = compare_doses(reference[:, :6, :6], dose[:, :6, :6], np.ones_like(X[:, :6, :6], bool), SPACING)[0]
        return [round(figures[f"gamma_{n}_percent"] / 10) for n in (3, 2, 1)]

    assert rates(flat, flat) == [10, 10, 10]
    assert rates(flat, flat + 2.5) == [10, 0, 0]
    assert rates(ramp, 20 + 10 * np.abs(X - 1.6)) == [10, 10, 0]


def test_a_dvh_of_an_even_slope():
    found = dvh(np.linspace(0, 100, 1001), np.ones(1001, bool))

    assert [found[name] for name in ("D98", "D95", "D50", "D2", "Dmean")] == pytest.approx([2, 5, 50, 98, 50])
    assert found["volumes_percent"][30] == pytest.approx(70, abs=0.1)
