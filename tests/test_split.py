import json

import numpy as np
import pytest

from support import read, same_weights, small_phantom, weights
from synthct.geometry import Scan
from synthct.io.scans import write_scan

QUICK = {"stages": "finetune_l1", "max_steps": 1}


def test_a_patient_s_visits_stay_on_one_side(train, tmp_path):
    for number, name in enumerate(("a/fx1", "a/fx2", "b/fx1", "b/fx2")):
        small_phantom(number, slices=3 + number).write(tmp_path / "data" / name)

    train(tmp_path / "data", tmp_path / "run", **QUICK).ok()

    split = read(tmp_path / "run/split.json")
    assert sorted([split["train"], split["validation"]]) == [["a/fx1", "a/fx2"], ["b/fx1", "b/fx2"]]


def test_one_patient_gives_the_same_slab_of_every_visit_with_a_gap(train, tmp_path):
    small_phantom(0, slices=20).write(tmp_path / "data/fraction01")
    small_phantom(1, slices=12).write(tmp_path / "data/fraction02")

    train(tmp_path / "data", tmp_path / "run", **QUICK).ok()

    cases = read(tmp_path / "run/split.json")["cases"].values()
    assert [case["validation_heights_mm"] for case in cases] == [[-1.5, 1.5]] * 2
    assert min(abs(height) for case in cases for height in case["train_heights_mm"]) == 7.5


def test_the_held_out_slab_never_reaches_the_weights(train, tmp_path):
    """Not in pretraining either. With one validation a stage, the choice of checkpoint cannot differ."""
    phantom = small_phantom(slices=9)
    for name, added_hu in (("plain", 0), ("altered", 150)):
        phantom.write(tmp_path / name)
        values = phantom.ct.values.copy()
        values[..., 4] += np.int16(added_hu) * (values[..., 4] > -200)
        write_scan(tmp_path / name / "ct.nii.gz", Scan(values, phantom.ct.affine))
        train(
            tmp_path / name, tmp_path / f"run-{name}", stages="[pretrain,finetune_l1]", max_steps=12, validate_every=99
        ).ok()

    plain, altered = (read(tmp_path / f"run-{name}/finetune_l1/result.json")["best"] for name in ("plain", "altered"))
    assert altered["mae"] > plain["mae"] + 50
    assert same_weights(weights(tmp_path / "run-plain"), weights(tmp_path / "run-altered"))


def test_a_user_s_split_is_followed_and_a_run_s_own_can_be_reused(train, cohort, tmp_path):
    (tmp_path / "mine.json").write_text('{"validation": ["anna", "boris"]}', encoding="utf-8-sig")

    train(cohort, tmp_path / "a", **QUICK, split_file=tmp_path / "mine.json").ok()
    train(cohort, tmp_path / "b", **QUICK, split_file=tmp_path / "a/split.json", seed=3).ok()

    assert read(tmp_path / "a/split.json")["train"] == read(tmp_path / "b/split.json")["train"] == ["chen"]


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ({"train": ["anna", "boris"], "validation": ["anna"]}, "in validation too"),
        ({"validation": ["ana"]}, "ana"),
        ({"validation": ["anna", "boris", "chen"]}, "no case to train on"),
        ({"training": ["anna"], "validation": ["chen"]}, "not a split"),
    ],
)
def test_a_bad_split_is_refused(train, cohort, split, cause, tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps(split))

    train(cohort, tmp_path / "run", split_file=tmp_path / "mine.json").refused(cause)
