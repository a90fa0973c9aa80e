import numpy as np
import pytest
from scipy import ndimage

from support import ball, changed, positions_lps_mm
from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import to_hu
from synthct.anatomy.pairs import moved_gas
from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.simulation.phantom import draw_phantom


@pytest.fixture(scope="module")
def fine():
    return draw_phantom((200, 180, 6), (1.5, 1.5, 3.0))


def misplaced_share(outline, body):
    """Of the body's voxels, how many are wrong by more than one pixel."""
    body, near = body > 0, np.ones((3, 3, 1))
    wrong = (outline & ~ndimage.binary_dilation(body, near)) | (~outline & ndimage.binary_erosion(body, near))
    return wrong.sum() / body.sum()


def test_outline_follows_tissue_that_fades_to_minus_750(fine):
    shading = np.interp(positions_lps_mm(fine.ct)[1], (-98, 0), (0.25, 1))
    cbct = Scan((fine.ct.values + 1000) * shading - 1000, fine.ct.affine)

    assert misplaced_share(cbct.values > -500, fine.mask.values) > 0.1  # what a fixed threshold gives
    assert misplaced_share(outline_body(cbct), fine.mask.values) < 0.002


def test_outline_keeps_gas_and_bolus_and_drops_couch_and_haze(fine):
    x, y, _ = positions_lps_mm(fine.ct)
    couch = (abs(x) < 140) & (((y > 103) & (y < 107)) | ((y > 125) & (y < 129)))
    bolus = (abs(x) < 40) & (y > -108) & (y < 0) & (fine.mask.values == 0)
    cbct = changed(changed(fine.cbct, couch, 100), bolus, -400)

    outline = outline_body(Scan(np.maximum(cbct.values, -880), cbct.affine))

    assert outline[ball(cbct, (44, -32, 0), 8)].all()
    assert outline[bolus].mean() > 0.95
    assert not outline[couch].any()
    assert misplaced_share(outline, fine.mask.values | bolus) < 0.002


def test_only_gas_that_one_scan_lacks_has_moved(fine):
    new, gone, kept = (ball(fine.ct, centre, 9) for centre in ((-45, -20, 0), (54, 32, 0), (44, -32, 0)))

    moved = moved_gas(changed(fine.cbct, new, -900), changed(fine.ct, gone, -1000).values, fine.mask.values > 0)

    assert moved[new].all()
    assert moved[gone].all()
    assert not moved[kept].any()
    assert moved[fine.mask.values > 0].mean() < 0.08


@pytest.mark.parametrize("offset", [0, 1000])
def test_scale_is_told_in_a_view_that_holds_no_air(fine, offset):
    inside = fine.cbct.values[55:105, 60:130].astype(np.float32)
    assert inside.min() > -600

    assert np.array_equal(to_hu(Scan(inside + offset, fine.cbct.affine)).values, inside)


@pytest.mark.parametrize("rescale", [lambda v: (v + 1000) / 2000, lambda v: (v + 1000) / 8, lambda v: 10 * (v + 1000)])
def test_a_scale_that_cannot_be_told_is_refused(fine, rescale):
    with pytest.raises(Refusal, match="grey scale cannot be told"):
        to_hu(Scan(rescale(fine.cbct.values.astype(np.float32)), fine.cbct.affine))
