"""``synthct train`` notices a pair that is some millimetres off, and aligns it or says so."""

import re
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import ndimage

import simulated_cohort
from support import ball, changed, positions_lps_mm, small_phantom
from synthct.geometry import Scan, cropped
from synthct.io.scans import read_scan
from synthct.simulation.phantom import Abdomen, draw_phantom
from synthct.training import stacks
from synthct.transforms.tensors import as_scan

BRIEFLY = {"stages": "finetune_l1", "max_steps": 1}
SPINE_LPS_MM = (0, 42, 0)


@dataclass
class Taught:
    """What a run said of a pair, and the target and the counted voxels that went into its cache, in LPS order."""

    warnings: list[str]
    target: np.ndarray
    counted: np.ndarray


@pytest.fixture
def taught(train, tmp_path, monkeypatch):
    prepare_stack, cases = stacks.prepare_stack, []

    def watched(data, *rest):
        cases.append(data)
        return prepare_stack(data, *rest)

    def run(pair, **settings):
        folder = pair.write(tmp_path / "case", ".nii") if hasattr(pair, "write") else pair
        lines = train(folder, tmp_path / "run", **BRIEFLY, **settings).ok().stderr.splitlines()
        warnings = [line[line.index(str(folder)) :] for line in lines if "and its CT" in line]
        return Taught(warnings, *(as_scan(cases[0][key]).oriented().values for key in ("label", "comparable")))

    monkeypatch.setattr(stacks, "prepare_stack", watched)
    return run


@pytest.fixture(scope="module")
def tall():
    """Long enough for its organs to end, which alone tells a shift along the patient."""
    return small_phantom(slices=20)


def displaced(scan, by_lps_mm):
    """The anatomy moved by one vector, or by one for each voxel."""
    by = np.reshape(by_lps_mm, (3, 1, 1, 1)) if np.ndim(by_lps_mm) == 1 else by_lps_mm
    source = np.indices(scan.values.shape) - by / scan.spacing_mm[:, None, None, None]
    return Scan(ndimage.map_coordinates(scan.values, source, np.float32, order=1, mode="nearest"), scan.affine)


def number(pattern, text):
    return float(re.search(pattern.replace("#", r"([\d.]+)"), text)[1])


def error_hu(values, truth, where):
    return np.abs(values - truth.values)[where].mean()


def assert_untouched(result, ct):
    assert result.warnings == []
    assert np.array_equal(result.target[result.counted], ct.values.clip(-1024)[result.counted])


@pytest.mark.parametrize(
    ("shift_mm", "way"),
    [
        ((4, 0, 0), "to the right"),
        ((-16, 0, 0), "to the left"),
        ((0, -4, 0), "backwards"),
        ((0, 16, 0), "forwards"),
        ((0, 0, 4), "towards the feet"),
        ((0, 0, -16), "towards the head"),
    ],
)
def test_a_shifted_ct_is_moved_back_and_that_is_said(taught, tall, shift_mm, way):
    ct = displaced(tall.ct, shift_mm)

    result = taught(replace(tall, ct=ct), exclude_moved_gas=False)

    (warning,) = result.warnings
    assert number("are # mm apart", warning) == pytest.approx(np.linalg.norm(shift_mm), abs=1)
    assert number(f"the CT is moved # mm {way}\\.", warning) == pytest.approx(np.linalg.norm(shift_mm), abs=1)
    # Interpolating twice blurs, so the best that can be had is the true shift undone.
    best = error_hu(displaced(ct, np.negative(shift_mm)).values, tall.ct, result.counted)
    assert error_hu(result.target, tall.ct, result.counted) < best + 3
    assert error_hu(result.target, tall.ct, result.counted) < error_hu(ct.values, tall.ct, result.counted) / 2
    # The slices that the moved CT does not reach do not count.
    has_ct = [0 <= k + round(shift_mm[2] / 3) < 20 for k in range(20)]
    assert result.counted.any(axis=(0, 1)).tolist() == has_ct


def test_a_turned_ct_is_turned_back_in_any_voxel_order(taught, tall):
    x, y, _ = positions_lps_mm(tall.ct)
    ct = displaced(tall.ct, np.radians(4) * np.stack([-y, x, 0 * x]))
    pair = replace(tall, **{role: scan.oriented("SRA") for role, scan in (vars(tall) | {"ct": ct}).items()})

    result = taught(pair)

    (warning,) = result.warnings
    assert number("turned by #°", warning) == pytest.approx(4, abs=0.6)
    assert error_hu(result.target, tall.ct, result.counted) < 0.6 * error_hu(ct.values, tall.ct, result.counted)


def test_a_part_that_is_off_is_named_and_left_out_and_the_rest_stays(taught, tall):
    x, y, _ = positions_lps_mm(tall.ct)
    from_spine_mm = np.hypot(x - SPINE_LPS_MM[0], y - SPINE_LPS_MM[1])
    ct = displaced(tall.ct, np.reshape((8, 0, 0), (3, 1, 1, 1)) * np.exp(-((from_spine_mm / 45) ** 4)))

    result = taught(replace(tall, ct=ct))

    (warning,) = result.warnings
    assert number("up to # mm", warning) == pytest.approx(8, abs=1)
    assert "back part" in warning
    assert "synthct prepare --deformable" in warning
    place = [int(mm) for mm in re.search(r"LPS \((.+?)\)", warning)[1].split(",")]
    assert place == pytest.approx(SPINE_LPS_MM, abs=15)
    assert not result.counted[from_spine_mm < 25].any()
    assert result.counted[(from_spine_mm > 80) & (tall.ct.values > -200)].mean() > 0.95
    assert np.array_equal(result.target[result.counted], ct.values[result.counted])


def with_moved_gas_and_contrast(pair):
    ct = changed(pair.ct, (pair.ct.values < -200) & (pair.mask.values > 0) & ball(pair.ct, (44, -32, 4), 32), 30)
    ct = changed(ct, ball(ct, (34, -24, 4), 16), -1000)
    return replace(pair, ct=changed(ct, ball(ct, (-45, -12, 0), 14), 600))


def with_noise_and_a_narrow_view(pair):
    noisy = pair.cbct.values + np.random.default_rng(0).normal(0, 50, pair.cbct.values.shape) * pair.mask.values
    is_seen = np.hypot(*positions_lps_mm(pair.cbct)[:2]) < 90
    cbct = changed(Scan(noisy, pair.cbct.affine), ~is_seen, -1000)
    return replace(pair, cbct=cbct, mask=changed(pair.mask, ~is_seen, 0))


def uniform_along_the_patient(pair):
    """Any shift along the patient fits it equally well."""
    scans = {role: np.repeat(scan.values[..., 10:11], 20, axis=2) for role, scan in vars(pair).items()}
    scans["cbct"] = scans["cbct"] + np.random.default_rng(0).normal(0, 20, scans["ct"].shape) * scans["mask"]
    return replace(pair, **{role: Scan(values, pair.ct.affine) for role, values in scans.items()})


def with_a_ct_that_ends_early(pair):
    pair = uniform_along_the_patient(pair)
    return replace(pair, ct=changed(pair.ct, np.arange(20) >= 13, -1000))


def a_millimetre_off_in_thick_slices(_):
    pair = draw_phantom((88, 72, 6), (3.0, 3.0, 8.0))
    return replace(pair, ct=displaced(pair.ct, (1, 0, 0)))


@pytest.mark.parametrize(
    "vary",
    [
        with_moved_gas_and_contrast,
        with_noise_and_a_narrow_view,
        with_a_ct_that_ends_early,
        a_millimetre_off_in_thick_slices,
    ],
    ids=lambda vary: vary.__name__,
)
def test_a_pair_that_is_in_place_is_untouched_and_nothing_is_said(taught, tall, vary):
    pair = vary(tall)

    result = taught(pair, exclude_moved_gas=False)

    assert_untouched(result, pair.ct)
    assert result.counted[ndimage.binary_erosion(pair.mask.values, np.ones((5, 5, 1)))].all()


def thinned(case):
    """A real pair with every other pixel, for speed."""
    scans = (read_scan(case / f"{role}.nii.gz").oriented() for role in ("ct", "mask", "cbct"))
    return Abdomen(*(cropped(scan, np.s_[0::2, 0::2, 0:]) for scan in scans))


def test_a_real_pair_that_is_16_mm_apart_at_the_spine_is_moved_and_what_stays_off_is_named(taught, real_data):
    pair, good = (thinned(real_data / f"cbct-ct-abdomen{kind}/fraction07") for kind in ("", "-deformed"))

    result = taught(pair)

    def slices_off(values):
        """The shift along the patient at which the bones best fit those of the well-aligned CT."""
        bone = result.counted & (good.ct.values > 200)
        return min(range(-7, 8), key=lambda k: error_hu(np.roll(values, k, axis=2), good.ct, bone))

    moved, left = result.warnings
    assert "towards the head" in moved
    assert "synthct prepare --deformable" in left
    assert slices_off(pair.ct.values) == 5  # of 3 mm
    assert abs(slices_off(result.target)) <= 1


def test_the_same_pair_is_untouched_once_it_is_deformed_even_without_its_mask(taught, real_data, tmp_path):
    """That mask would hide the bowel, the contrast agent and the stent."""
    source = real_data / "cbct-ct-abdomen-deformed/fraction07"
    case = tmp_path / "case"
    case.mkdir()
    for name in ("cbct.nii.gz", "ct.nii.gz"):
        shutil.copyfile(source / name, case / name)

    assert_untouched(taught(case), read_scan(case / "ct.nii.gz").oriented())


@pytest.mark.slow
def test_a_chest_that_breathed_through_its_scan_is_not_turned(taught, real_data, tmp_path):
    """Its doubled ribs fit a little better after a turn by four degrees."""
    simulated_cohort.write_visit(
        simulated_cohort.visits(real_data / "ct-body/breast-flt013.nii.gz", 4)[1], tmp_path / "a", 21
    )

    assert_untouched(taught(tmp_path / "a"), read_scan(tmp_path / "a/ct.nii.gz").oriented())


def test_a_mirrored_ct_that_a_shift_makes_fit_is_still_suspected(taught, real_data):
    pair = thinned(real_data / "cbct-ct-abdomen-deformed/fraction02")

    result = taught(replace(pair, ct=Scan(pair.ct.values[::-1], pair.ct.affine)))

    assert "the CT is moved" in result.warnings[0]
    assert "neither is flipped" in result.warnings[0]
