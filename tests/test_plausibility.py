"""Each way in which unpaired training fails is found without the patient's own CT."""

import numpy as np
import pytest
from scipy import ndimage

from scripts.mr2ct import plausibility
from synthct.simulation.phantom import draw_head


@pytest.fixture(scope="module")
def judge():
    """Scores a function of one head's MR and true CT, against two other heads' CTs."""
    head, others = draw_head(), [draw_head(seed=seed) for seed in (1, 2)]
    places = range(12, 80, 5)
    shares = [
        plausibility.tissue_shares([(one.ct.values[i], one.mask.values[i] > 0) for i in places], 2.0) for one in others
    ]

    def scores(translate):
        mr, body = head.mr.values / 500, head.mask.values > 0
        hu = translate(mr, head.ct.values.astype(float), body)
        slices = [plausibility.Translation(mr[i], hu[i], body[i]) for i in places]
        return plausibility.measure(slices, np.array(shares), 2.0)

    return scores


def moved(ct, pixels):
    return ndimage.shift(ct, (0, *pixels), order=0, mode="nearest")


def test_the_true_ct_passes_and_ranks_above_a_poorer_one(judge):
    true, thin_skull = judge(lambda mr, ct, body: ct), judge(lambda mr, ct, body: ndimage.grey_erosion(ct, (1, 2, 2)))

    assert plausibility.faults(true) == []
    assert plausibility.implausibility(true) < plausibility.implausibility(thin_skull)


@pytest.mark.parametrize(
    ("translate", "fault"),
    [
        (lambda mr, ct, body: np.where(body, np.where(mr > 0.85, 900, 20), -1000), "contrast is inverted"),
        (lambda mr, ct, body: 100 - ct, "outline"),
        (lambda mr, ct, body: np.broadcast_to(ct[45], ct.shape), "outline"),
        (lambda mr, ct, body: np.full_like(ct, -1000), "outline"),
        (lambda mr, ct, body: np.where(body, 0.0, -1000), "does not follow the MR"),
        (lambda mr, ct, body: moved(ct, (3, 0)), "shifted by about 6 mm"),
        (lambda mr, ct, body: np.where(body, np.maximum(moved(ct, (0, -3)), -400), -1000), "shifted"),
        (lambda mr, ct, body: np.where(ct > 250, -900, ct), "0% of the body is bone"),
        (lambda mr, ct, body: np.where(body, ct + 400, ct), "of the body is bone"),
    ],
    ids=["bone on fat", "negative", "one image", "blank", "water", "shift", "inner shift", "hollow skull", "offset"],
)
def test_a_failure_is_named(judge, translate, fault):
    assert fault in "; ".join(plausibility.faults(judge(translate)))
