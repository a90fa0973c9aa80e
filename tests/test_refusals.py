"""Bad input to ``synthct predict`` names its cause, exits with 2 and writes nothing."""

import hashlib
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch

from support import TINY_SWIN, ball, changed, read, weights, write_model
from synthct.geometry import Scan
from synthct.io import nifti
from synthct.io.scans import read_scan, write_scan


@pytest.fixture
def refuses(synthct, tmp_path):
    def check(scan, *options, cause):
        if isinstance(scan, Scan):
            nib.save(nib.Nifti1Image(scan.values, scan.affine), tmp_path / "scan.nii")
            scan = tmp_path / "scan.nii"
        outcome = synthct("predict", "cbct", scan, "-o", tmp_path / "out/sct.nii.gz", *options).refused(cause)
        assert len(outcome.stderr.splitlines()) <= 2
        assert not (tmp_path / "out").exists()

    return check


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda v: np.full_like(v, -1000), "blank"),
        (lambda v: np.zeros_like(v), "blank"),
        (lambda v: np.full(v.shape, np.nan, np.float32), "blank"),
        (lambda v: np.random.default_rng(0).normal(-1000, 10, v.shape), "blank"),
        (lambda v: v[..., 4], "2D"),
        (lambda v: v[..., 4:5], "2D"),
        (lambda v: np.stack([v, v], -1), "4D"),
        (lambda v: v[..., :0], "empty"),
        (lambda v: (v + 1000) / 4000, "grey scale cannot be told"),
    ],
)
def test_what_is_no_cbct_volume(refuses, phantom, spoil, cause):
    refuses(Scan(spoil(phantom.cbct.values), phantom.cbct.affine), cause=cause)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (0.001, "cut short"), (0.9, "cut short")])
def test_a_file_cut_short(refuses, phantom, suffix, kept, cause, tmp_path):
    path = tmp_path / f"cbct{suffix}"
    write_scan(path, phantom.cbct)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])

    refuses(path, cause=cause)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_values_in_the_body_are_counted(refuses, phantom, value):
    spot = ball(phantom.cbct, (-30, 0, 0), 7)

    refuses(changed(phantom.cbct, spot, value), cause=f"{spot.sum()} voxels inside the body are non-finite")


@pytest.mark.parametrize("where", [np.s_[:, :, 5], np.s_[:40, :, 5], np.s_[:, :, 3:7]])
def test_non_finite_values_that_cut_through_the_skin(refuses, phantom, where):
    values = phantom.cbct.values.astype(np.float32)
    values[where] = np.nan

    refuses(Scan(values, phantom.cbct.affine), cause="non-finite")


def test_a_volume_past_the_limit_is_refused_from_its_header_alone(refuses, tmp_path):
    header = nib.Nifti1Image(np.zeros((2, 2, 2), np.int16), np.eye(4)).header
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "huge.mha").write_text(
        "ObjectType = Image\nNDims = 3\nDimSize = 2000 2000 2000\nElementSpacing = 1 1 1\n"
        "ElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )

    for name in ("huge.nii", "huge.mha"):
        refuses(tmp_path / name, cause="the limit is 500,000,000")


@pytest.mark.parametrize(("shift_mm", "cause"), [(0, "empty"), (900, "does not overlap"), (90, "does not fit")])
def test_a_mask_that_does_not_fit(refuses, phantom, shift_mm, cause, tmp_path):
    affine = phantom.mask.affine.copy()
    affine[0, 3] += shift_mm
    write_scan(tmp_path / "mask.nii", Scan(phantom.mask.values * bool(shift_mm), affine))
    wide = Scan(
        np.pad(phantom.cbct.values, ((40, 40), (0, 0), (0, 0)), constant_values=-1000), phantom.cbct.affine.copy()
    )
    wide.affine[0, 3] += 120

    refuses(wide, "--mask", tmp_path / "mask.nii", cause=cause)


@pytest.mark.parametrize(("offset", "factor", "given"), [(1000, 1, -1000), (0, 1, 0), (1000, 4, 0)])
def test_an_air_value_that_the_scan_contradicts(refuses, phantom, offset, factor, given):
    scan = Scan((phantom.cbct.values + offset) * factor, phantom.cbct.affine)

    refuses(scan, f"--air-value={given}", cause=f"Air cannot be at {given}")


def test_paths_and_options(refuses, synthct, case, tmp_path):
    refuses(tmp_path / "absent.nii", cause="does not exist")
    refuses(case, cause="holds no DICOM files")
    refuses(case / "cbct.nii.gz", "--device", "cuda:99", cause="no device cuda:99")
    refuses(case / "cbct.nii.gz", "--modle", "x", cause="--modle")
    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.mhd").refused("as one file")


def edit_description(folder, **changes):
    (folder / "model.json").write_text(json.dumps(read(folder / "model.json") | changes))


def edit_weights(folder, edit):
    """With the hash brought up to date, so that it is the loading that must notice."""
    state = weights(folder)
    edit(state)
    torch.save(state, folder / "model.pt")
    edit_description(folder, weights_sha256=hashlib.sha256((folder / "model.pt").read_bytes()).hexdigest())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda m: (m / "model.pt").unlink(), "no model.pt"),
        (lambda m: (m / "model.json").unlink(), "no model.json"),
        (lambda m: (m / "model.json").write_text("{"), "not valid JSON"),
        (lambda m: (m / "model.json").write_text("[]"), "does not describe a model"),
        (lambda m: shutil.copy(write_model(m / "other", add_hu=5) / "model.pt", m), "hash differs"),
        (lambda m: edit_description(m, modality="mr"), "for MR scans"),
        (lambda m: edit_description(m, purpose="pretraining"), "only pretrained"),
        (lambda m: edit_description(m, format_version=2), "format version 2"),
        (lambda m: edit_description(m, network=TINY_SWIN | {"width": 16}), "do not fit"),
        (lambda m: edit_description(m, network={"name": "os.system"}), "do not fit"),
        (lambda m: edit_weights(m, lambda state: state.pop("head.conv.bias")), "do not fit"),
        (lambda m: edit_weights(m, lambda state: state.update(extra=torch.zeros(1))), "do not fit"),
        (lambda m: edit_weights(m, lambda state: state.update(code=print)), "do not fit"),
        (lambda m: edit_weights(m, lambda state: state["head.conv.bias"].fill_(np.nan)), "non-finite weights"),
    ],
)
def test_a_wrong_model(refuses, case, spoil, cause, tmp_path):
    model = write_model(tmp_path / "model")
    spoil(model)

    refuses(case / "cbct.nii.gz", "--model", model, cause=cause)


def test_an_overflow_does_not_become_a_blank_image(synthct, case, tmp_path):
    model = write_model(tmp_path / "model")
    edit_weights(model, lambda state: state["stem.conv.weight"].fill_(3e38))

    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--model", model).refused("non-finite")

    assert not (tmp_path / "sct.nii").exists()


def test_a_file_is_replaced_only_when_asked_and_never_if_it_is_the_input(synthct, case, tmp_path):
    scan, output = shutil.copy(case / "cbct.nii.gz", tmp_path), tmp_path / "sct.nii.gz"
    output.write_text("earlier work")

    synthct("predict", "cbct", scan, "-o", output).refused("--overwrite")
    assert output.read_text() == "earlier work"
    synthct("predict", "cbct", scan, "-o", scan, "--overwrite").refused("one of the inputs")
    synthct("predict", "cbct", scan, "-o", output, "--overwrite").ok()
    assert read_scan(output).values.min() == -1024


def test_a_full_disk_leaves_the_earlier_file_and_no_part_of_the_new_one(synthct, case, tmp_path, monkeypatch):
    def fill_the_disk(path, *_):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(nifti, "write", fill_the_disk)
    (tmp_path / "sct.nii").write_text("earlier work")

    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--overwrite").refused("No space left")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier work"]
