"""The shipped CBCT model keeps the day's anatomy, on the drawn phantom and on a real scan."""

import numpy as np
import pytest
from scipy import ndimage

from support import ball, changed, positions_lps_mm
from synthct.io.scans import read_scan


@pytest.fixture(params=["drawn", "real"])
def day(request, phantom):
    """A CBCT, and a place in its liver."""
    if request.param == "drawn":
        return phantom.cbct, (-45, -12, 1.5)
    cbct = read_scan(request.getfixturevalue("real_data") / "cbct-ct-abdomen/fraction07/cbct.nii.gz")
    return cbct, tuple(positions_lps_mm(cbct)[:, 75, 130, 36])


def test_a_24_mm_pocket_of_air_stays_and_changes_little_else(predict, day):
    cbct, liver = day
    before = predict(cbct).values

    after = predict(changed(cbct, ball(cbct, liver, 12), -900)).values

    assert before[ball(cbct, liver, 12)].min() > -200
    assert after[ball(cbct, liver, 12)].mean() < -700
    assert after[ball(cbct, liver, 9)].max() < -700
    assert np.abs(after - before)[~ball(cbct, liver, 20) & (before > -1024)].mean() < 10


def test_a_5_mm_marker_stays_in_its_place_and_none_is_there_without_it(predict, day):
    cbct, liver = day
    marker, around = ball(cbct, liver, 2.5), ball(cbct, liver, 20)

    without, after = predict(cbct).values, predict(changed(cbct, marker, 2000)).values

    assert without[around].max() < 300
    assert after[marker].mean() > 1000
    assert after[around & ~ball(cbct, liver, 7)].max() < 400


def test_a_lost_centimetre_of_outline_is_air(predict, phantom):
    body = phantom.mask.values > 0
    thinner = ndimage.distance_transform_edt(body, (3, 3, 1000)) > 10

    sct = predict(changed(phantom.cbct, ~thinner, -1000)).values

    assert (sct[body & ~ndimage.binary_dilation(thinner)] == -1024).all()
    assert sct[ndimage.binary_erosion(thinner, np.ones((3, 3, 1))) & (phantom.ct.values > -200)].min() > -500


def test_neither_gas_nor_bone_is_drawn_into_plain_tissue(predict, phantom):
    plain = changed(phantom.cbct, phantom.mask.values > 0, -150)

    sct = predict(plain).values[ndimage.binary_erosion(phantom.mask.values, np.ones((5, 5, 1)))]

    assert -200 < sct.min() <= sct.max() < 200
