"""TorchScript and ONNX networks with a user's own ``model.json``."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn import functional as F

from support import BUNDLE, ball, changed, positions_lps_mm, read
from synthct.geometry import on_same_voxels
from synthct.io.scans import write_scan

ABOUT = {
    "file": "net.ts",
    "modality": "cbct",
    "anatomy": "abdomen",
    "axes": "PL",
    "spacing_mm": 3,
    "input_hu": [-1024, 3000],
    "input_range": [-1, 1],
    "output_hu": [-1024, 3000],
    "output_range": [-1, 1],
}
MR = {"modality": "mr", "input_hu": None, "spacing_mm": 4, "input_range": [0, 1], "output_range": [0, 1]}


class Same(torch.nn.Module):
    def forward(self, image):
        return image


class Ramp(torch.nn.Module):
    """Adds up to 400 HU along one of its axes."""

    def __init__(self, axis):
        super().__init__()
        self.axis = 2 + axis

    def forward(self, image):
        return image + 0.2 * torch.ones_like(image).cumsum(self.axis) / image.shape[self.axis]


class Halving(torch.nn.Module):
    """Like a U-Net, it needs even sides."""

    def forward(self, image):
        return image + 0 * F.interpolate(F.avg_pool2d(image, 2), scale_factor=2.0)


class TwoChannels(torch.nn.Module):
    def forward(self, image):
        return torch.cat([image, image], 1)


class SliceCount(torch.nn.Module):
    def forward(self, image):
        return torch.full_like(image, image.shape[2])


def foreign(folder, network=None, **about):
    folder.mkdir(exist_ok=True)
    torch.jit.script(network or Same()).save(str(folder / "net.ts"))
    (folder / "model.json").write_text(json.dumps(ABOUT | about))
    return folder


def inner(mask):
    return ndimage.binary_erosion(mask.values > 0, np.ones((5, 5, 1)))


@pytest.mark.parametrize(
    ("about", "offset"),
    [
        ({}, 0),
        ({"input_hu": [-1000, 2000], "output_hu": [-900, 2100]}, 100),
        ({"input_range": [0, 255], "output_range": [0, 255]}, 0),
        ({"axes": "SPL", "patch": [8, 32, 48]}, 0),
        ({"axes": ["LP", "IP", "SR"]}, 0),
    ],
)
def test_an_identity_returns_the_scan_on_the_stated_scales(predict, phantom, about, offset, tmp_path):
    sct = predict(phantom.ct, "--model", foreign(tmp_path, **about)).values

    inside = inner(phantom.mask) & (phantom.ct.values > -1000)
    assert sct[inside] == pytest.approx(phantom.ct.values[inside] + offset, abs=1)


@pytest.mark.parametrize(("axes", "axis"), [("PL", 0), ("PL", 1), ("RA", 0), ("IP", 0), ("SAR", 0), ("SAR", 1)])
def test_the_network_s_axes_run_as_stated_however_the_scan_is_stored(predict, phantom, axes, axis, tmp_path):
    sct = predict(phantom.ct.oriented("IRA"), "--model", foreign(tmp_path, Ramp(axis), axes=axes))

    added, inside = on_same_voxels(sct, phantom.ct) - phantom.ct.values, inner(phantom.mask)
    letter = axes[axis]
    along = positions_lps_mm(phantom.ct)["LPSRAI".index(letter) % 3] * (1 if letter in "LPS" else -1)
    assert np.corrcoef(added[inside], along[inside])[0, 1] > 0.95


def test_a_volume_gets_the_stated_slice_spacing_and_returns_to_its_place(predict, phantom, tmp_path):
    scan = changed(phantom.ct, ball(phantom.ct, positions_lps_mm(phantom.ct)[:, 44, 30, 3], 7), 2500)
    counting = foreign(tmp_path / "count", SliceCount(), axes="SPL", slice_mm=1, output_range=[-1024, 3000])

    count = predict(scan, "--model", counting).values[inner(phantom.mask)]
    sct = predict(scan, "--model", foreign(tmp_path / "same", axes="SPL", slice_mm=1)).values

    assert np.median(count) == pytest.approx(3 * scan.values.shape[2], abs=1)
    assert ndimage.center_of_mass(sct > 1800) == pytest.approx(ndimage.center_of_mass(scan.values > 1800), abs=0.1)


def test_a_z_score_is_taken_inside_the_body(predict_mr, head, tmp_path):
    about = MR | {"input_range": "Z-score", "output_range": [-4, 4], "output_hu": [-400, 400]}

    sct = predict_mr(head.mr, "--model", foreign(tmp_path, **about)).values

    assert (sct[sct > -1024].mean(), sct[sct > -1024].std()) == pytest.approx((0, 100), abs=20)


def test_onnx_of_a_fixed_size_is_run_in_patches(predict, phantom, tmp_path):
    torch.onnx.export(Halving().eval(), (torch.zeros(1, 1, 32, 48),), tmp_path / "net.onnx", external_data=False)

    sct = predict(phantom.ct, "--model", foreign(tmp_path, file="net.onnx") / "net.onnx").values

    assert sct[inner(phantom.mask)] == pytest.approx(phantom.ct.values[inner(phantom.mask)], abs=1)


def test_a_size_that_does_not_suit_is_told_and_can_be_padded(synthct, predict, phantom, case, tmp_path):
    command = ("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--model")
    about = {"axes": "SP", "slice_mm": 10}

    synthct(*command, foreign(tmp_path / "odd", Halving(), **about)).refused("does not run on 1×1×3×", "size_multiple")
    synthct(*command, foreign(tmp_path / "even", Halving(), size_multiple=2, **about)).ok()


@pytest.mark.checked
def test_it_gets_dicom_qa_ensembles_and_commissioning(synthct, phantom, tmp_path):
    case, model = tmp_path / "case", foreign(tmp_path / "model", data_source="A large cohort")
    for name in ("cbct", "ct"):
        write_scan(case / f"{name}.nii", phantom.ct)
    archive = shutil.make_archive(tmp_path / "model", "zip", model)

    synthct("predict", "cbct", case / "cbct.nii", "-o", tmp_path / "sct", "--model", archive, "--model", BUNDLE).ok()
    synthct("commission", "--model", model, "--data", case, "-o", tmp_path / "report", "--no-dose").ok()

    assert len(list((tmp_path / "sct").glob("*.dcm"))) == phantom.ct.values.shape[2]
    told = read(tmp_path / "sct_qa/report.json")["models"][0]
    assert (told["network"], told["data"]) == ("torchscript", "A large cohort")
    assert read(tmp_path / "report/report.json")["recipe"]["weights_sha256"] == [told["weights_sha256"]]


@pytest.mark.checked
def test_wrong_units_fail_the_check(synthct, case, tmp_path):
    model = foreign(tmp_path / "model", input_range=[0, 1])

    assert synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct", "--model", model).status == 3
    assert not (tmp_path / "sct").exists()


def test_its_identity_covers_what_changes_the_image_and_not_how_that_is_typed(synthct, case, tmp_path):
    model = foreign(tmp_path / "model")

    def identity(about, encoding="utf-8"):
        (model / "model.json").write_text(json.dumps(about, indent=1).replace("\n", "\r\n"), encoding=encoding)
        options = ("-o", tmp_path / "sct.nii", "--model", model, "--overwrite")
        return synthct("predict", "cbct", case / "cbct.nii.gz", *options).ok().stderr.split()[1]

    typed = ABOUT | {"modality": "CBCT ", "axes": ["pl"], "spacing_mm": 3.0, "patch": None, "format_version": 1}
    typed |= {"size_multiple": 1.0, "output_hu": [str(end) for end in ABOUT["output_hu"]]}
    assert identity(ABOUT) == identity(typed, "utf-8-sig") == identity(dict(reversed(typed.items())), "utf-16")
    assert identity(ABOUT) != identity(ABOUT | {"axes": "LP"})


@pytest.mark.parametrize(
    ("network", "about", "cause"),
    [
        (None, {"axes": None, "output_hu": None}, "lacks axes, output_hu"),
        (None, {"file": None}, "lacks file"),
        (None, {"input_hu": None}, "input_hu is null"),
        (None, {"spacing": 1}, "Did you mean spacing_mm?"),
        (None, {"axes": "xy"}, "axes is 'XY'"),
        (None, {"axes": "LR"}, "axes is 'LR'"),
        (None, {"spacing_mm": [1, 1]}, "spacing_mm is [1, 1]"),
        (None, {"output_hu": [3000, -1024]}, "low end first"),
        (None, {"input_range": "z-score"}, "low and its high end"),
        (None, {"mr_top": 1000}, "for mr alone"),
        (None, {"patch": [64, 64, 64]}, "a size for each"),
        (None, {"file": "../net.ts"}, "none of that name"),
        (None, {"file": "model.json"}, "cannot be opened as torchscript"),
        (None, {"sha256": "0" * 64}, "sha256 that is stated"),
        (None, {"format_version": 2}, "format version 2"),
        (None, {"input_range": [-1024, 3000]}, "far from the output_range"),
        (None, MR, "is for MR"),
        (TwoChannels(), {}, "one channel"),
    ],
)
def test_refusals(synthct, case, network, about, cause, tmp_path):
    model = foreign(tmp_path / "model", network, **about)

    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--model", model).refused(cause)

    assert not (tmp_path / "sct.nii").exists()


def test_a_network_that_was_traced_with_dropout_on_is_refused(synthct, case, tmp_path):
    model = foreign(tmp_path / "model", input_range=[0, 1], output_range=[0, 1])
    torch.jit.trace(torch.nn.Dropout(0.02), torch.ones(1, 1, 8, 8), check_trace=False).save(str(model / "net.ts"))

    synthct("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--model", model).refused("eval()")


def test_files_that_are_not_what_they_seem(synthct, train, cohort, case, tmp_path):
    model = foreign(tmp_path / "model")
    command = ("predict", "cbct", case / "cbct.nii.gz", "-o", tmp_path / "sct.nii", "--model")

    synthct("pack", "cbct", "-o", tmp_path, "--model", model).refused("cannot be packed")
    train(cohort, tmp_path / "run", init_dir=model).refused("cannot be trained further")
    synthct(*command, shutil.copy(model / "net.ts", model / "other.ts")).refused("describes net.ts")
    shutil.copy(BUNDLE / "models/model.pt", model / "net.ts")
    synthct(*command, model).refused("weights alone will not do")
    (model / "model.json").write_text(json.dumps(ABOUT)[:-1] + ', "axes": "LP"}')
    synthct(*command, model).refused("axes twice")
    (model / "model.json").unlink()
    synthct(*command, model).refused("Write one for the network")
