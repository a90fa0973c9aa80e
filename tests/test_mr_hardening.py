"""The stage that teaches a head model other scanners and sequences, and the shipped model that came of it."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from mr_support import small_head
from scripts.mr2ct.draws import Draws
from scripts.mr2ct.heads import brain_depth_mm
from scripts.mr2ct.sequences import DEEPEST_MM, SEQUENCES, Rescanning
from support import ctrl_c_at, read, same_weights, weights
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan
from synthct.simulation.phantom import draw_head


@pytest.fixture(scope="module")
def fine_head():
    return draw_head((92, 112, 104), (2.0, 2.0, 2.0), 3)


def crops_of(head, count=32):
    hu = head.ct.values
    volumes = {"ct": (hu + 1000) / 4500, "depth": brain_depth_mm(hu, 2.0) / DEEPEST_MM, "mr_body": hu > -500}
    batch = {
        key: torch.tensor(v[len(v) // 2 + 5], dtype=torch.float32).expand(count, 1, -1, -1)
        for key, v in volumes.items()
    }
    return batch | {"mr": torch.zeros_like(batch["ct"])}, hu[len(hu) // 2 + 5]


def test_the_brain_is_found_inside_the_skull_and_the_scalp_is_not(fine_head):
    hu = fine_head.ct.values
    inside = brain_depth_mm(hu, 2.0) > 0

    assert inside[hu == 28].mean() > 0.95
    assert ndimage.distance_transform_edt(fine_head.mask.values > 0, 2.0)[inside].min() > 6


@pytest.mark.parametrize(("name", "fluid_is_bright"), [("T1", False), ("FLAIR", False), ("fast T2", True)])
def test_a_simulated_sequence_has_its_contrast_and_no_signal_in_air_or_dense_bone(fine_head, name, fluid_is_bright):
    batch, hu = crops_of(fine_head)
    torch.manual_seed(0)

    signal = Rescanning(2.0, [SEQUENCES[name]]).signal(batch, Draws(batch["mr"])).mean((0, 1)).numpy()

    brain, ventricle = (
        signal[hu == 28].mean(),
        signal[(hu > 0) & (hu < 12) & (batch["depth"][0, 0].numpy() > 0.5)].mean(),
    )
    assert ventricle > 1.5 * brain if fluid_is_bright else ventricle < 0.6 * brain
    assert max(signal[hu > 1050].mean(), signal[hu < -950].mean()) < 0.5 * brain


def test_thick_slices_and_noise_move_nothing():
    body = torch.zeros(256, 1, 40, 40)
    body[..., 12:22, 20:30] = 1
    ones = torch.ones_like(body)
    torch.manual_seed(0)

    image = Rescanning(2.0)({"ct": body * 1040 / 4500, "depth": 0 * body, "mr": 0.4 * body, "mr_body": ones}).mean(
        (0, 1)
    )

    assert ndimage.center_of_mass((image - image[:5].mean()).numpy()) == pytest.approx((16.5, 24.5), abs=0.15)


@pytest.mark.slow
def test_hardening_goes_on_from_the_unpaired_model_and_resumes_exactly(train_mr, unpaired_heads, tmp_path):
    settings = {"stages": "unpaired,harden", "spacing_mm": 4, "checkpoint_seconds": 0, "harden_batch_size": 2}
    train_mr(unpaired_heads, tmp_path / "whole", **settings).ok()
    with ctrl_c_at("harden", 3):
        assert train_mr(unpaired_heads, tmp_path / "cut", **settings).status == 130

    train_mr(unpaired_heads, tmp_path / "cut", "--resume", **settings).ok()

    assert [stage["stage"] for stage in read(tmp_path / "cut/model.json")["training"]] == ["unpaired", "harden"]
    assert same_weights(weights(tmp_path / "cut"), weights(tmp_path / "whole"))
    assert not same_weights(weights(tmp_path / "cut"), weights(tmp_path / "cut/unpaired"))


def test_hardening_needs_a_trained_model_and_heads(train_mr, unpaired_heads, cohort, tmp_path):
    train_mr(unpaired_heads, tmp_path / "first", stages="harden").refused("Put unpaired before it")
    write_scan(tmp_path / "data/mr1.nii", small_head().mr)
    write_scan(tmp_path / "data/ct2.nii", read_scan(cohort / "anna/ct.nii.gz"))

    train_mr(tmp_path / "data", tmp_path / "trunk", stages="unpaired,harden").refused("harden is for heads")


def test_the_shipped_model_finds_the_skull_in_thick_slices_with_bright_fluid(predict_mr, fine_head):
    """The contrast is set here by hand, and owes nothing to the simulator that the model was trained with."""
    hu = fine_head.ct.values
    signal = np.interp(
        hu, [-400, -100, -30, 0, 12, 24, 34, 42, 60, 500], [0, 0.6, 0.6, 1, 1, 0.4, 0.45, 0.2, 0.2, 0.03]
    )
    signal, hu = (ndimage.uniform_filter1d(values, 3, 2)[..., ::3] for values in (signal.astype(np.float32), hu))
    inside = hu > -500

    sct = predict_mr(Scan(signal, fine_head.ct.affine @ np.diag([1, 1, 3, 1]))).values

    assert np.abs(sct - hu)[inside].mean() < 0.6 * np.abs(hu[inside]).mean()
    assert (sct[hu > 1000] > 400).mean() > 0.85
