import copy
import os
import subprocess
import sys

import gdcm
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation

from dicom_support import assert_same, decimals, enhanced, export, item, save, slices_of
from support import positions_lps_mm
from synthct.dicom.identity import POSITIONS
from synthct.geometry import Scan
from synthct.io.scans import read_scan


def noise(shape=(10, 8, 7), affine=None):
    affine = np.diag([-1.5, -2.0, 2.5, 1.0]) if affine is None else affine
    return Scan(np.random.default_rng(0).integers(-1000, 2000, shape).astype(np.float32), affine)


SCAN = noise()


@pytest.fixture
def convert(synthct, tmp_path_factory):
    def run(folder, *options):
        output = tmp_path_factory.mktemp("converted") / "scan.nii"
        synthct("convert", folder, "-o", output, *options).ok()
        return read_scan(output)

    return run


@pytest.fixture
def refuses(synthct, tmp_path_factory):
    def check(folder, *causes, options=()):
        output = tmp_path_factory.mktemp("refused") / "scan.nii"
        outcome = synthct("convert", folder, "-o", output, *options).refused(*causes)
        assert len(outcome.stderr.splitlines()) == 1
        assert "Müller" not in outcome.stderr
        assert not output.exists()

    return check


@given(
    angles=st.tuples(*[st.sampled_from([0, 90, 180, 270]) | st.floats(-180, 180)] * 3),
    spacing=st.tuples(*[st.floats(0.3, 6)] * 3),
    downwards=st.booleans(),
    origin=st.tuples(*[st.floats(-900, 900)] * 3),
    position=st.sampled_from(POSITIONS),
    slopes=st.lists(st.sampled_from([0.125, 0.3, 1, 2.36166]), min_size=7, max_size=7),
    intercepts=st.lists(st.sampled_from([-1000, -1024, -1100.5]), min_size=7, max_size=7),
    dtype=st.sampled_from(["<u2", "<i2"]),
    order=st.permutations(range(7)),
    multi_frame=st.booleans(),
)
def test_any_orientation_spacing_rescale_and_file_order(
    tmp_path_factory, angles, spacing, downwards, origin, position, slopes, intercepts, dtype, order, multi_frame
):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing * (1, 1, 1 - 2 * downwards)
    affine[:3, 3] = origin
    scan = noise(affine=affine)
    slices = slices_of(scan, slope=slopes, intercept=intercepts, dtype=dtype, PatientPosition=position)
    slices = [slices[k] for k in order]
    for number, one in enumerate(slices):
        one.InstanceNumber = number // 2 or None

    result = read_scan(save([enhanced(slices)] if multi_frame else slices, tmp_path_factory.mktemp("series")))

    k = np.s_[:: -1 if downwards else 1]
    assert np.abs(positions_lps_mm(result)[..., k] - positions_lps_mm(scan)).max() < 0.01
    assert (np.abs(result.values[..., k] - scan.values) <= np.array(slopes) / 2 + 1e-3).all()


@pytest.mark.parametrize("name", ["{}", "IM{}.IMA", "ein Ördner/{0}/scan {0}.dcm", "1.2.840.{}.nii.x"])
def test_names_nesting_and_litter(convert, tmp_path, name):
    save(slices_of(SCAN), tmp_path, name)
    for litter in (".DS_Store", "Thumbs.db", "notes.txt", "viewer/run.exe", "._IM0.IMA", "__MACOSX/0"):
        (tmp_path / litter).parent.mkdir(exist_ok=True)
        (tmp_path / litter).write_bytes(b"MZ" + bytes(300))
    (tmp_path / "empty.lock").touch()

    assert_same(convert(tmp_path), SCAN)


def test_a_dicomdir(convert, tmp_path):
    export(SCAN, tmp_path / "loose", StudyID="1", StudyTime="1200", AccessionNumber="")
    disc = FileSet()
    for path in (tmp_path / "loose").iterdir():
        disc.add(path)
    disc.write(tmp_path / "disc")

    assert_same(convert(tmp_path / "disc"), SCAN)
    assert_same(convert(tmp_path / "disc/DICOMDIR"), SCAN)


def test_files_without_a_preamble(convert, tmp_path):
    for k, one in enumerate(slices_of(SCAN)):
        one.save_as(tmp_path / str(k), implicit_vr=True, little_endian=True)

    assert_same(convert(tmp_path), SCAN)


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessProcess14_1", "JPEG2000Lossless", "JPEGLSLossless", "RLELossless", "ImplicitVRLittleEndian"]
)
def test_compression(convert, refuses, tmp_path, syntax):
    scan = noise((32, 32, 3))
    for path in export(scan, tmp_path, intercept=0, dtype="<i2").iterdir():
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian

    assert_same(convert(tmp_path), scan)
    os.truncate(path, path.stat().st_size - 300)
    refuses(tmp_path, path.name, "damaged")


@pytest.mark.parametrize("kept_bytes", [0, 60, 140, 400, 700, -10])
def test_an_end_slice_cut_short(refuses, tmp_path, kept_bytes):
    path = export(SCAN, tmp_path) / "IM6.dcm"
    path.write_bytes(path.read_bytes()[:kept_bytes])

    refuses(tmp_path, "IM6.dcm", "cut short")


def test_what_holds_no_volume(refuses, tmp_path):
    refuses(tmp_path, str(tmp_path), "no DICOM files")
    refuses(export(SCAN, tmp_path / "one") / "IM0.dcm", "a single slice", "Name the folder")
    refuses(export(SCAN, tmp_path / "pet", Modality="PT"), "no CT or MR")
    (tmp_path / "export.zip").write_bytes(b"PK")
    refuses(tmp_path / "export.zip", "Unpack")


def test_the_one_usable_series_is_taken(convert, tmp_path):
    export(SCAN, tmp_path)
    save(slices_of(SCAN, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:2], tmp_path, "scout{}")
    save(slices_of(SCAN, Modality="RTDOSE", SOPClassUID=uid.RTDoseStorage)[:1], tmp_path, "dose")
    save([item(SOPClassUID=uid.RTPlanStorage, SOPInstanceUID="1.9", Modality="RTPLAN")], tmp_path, "plan")

    assert_same(convert(tmp_path), SCAN)


def test_several_series_are_listed_and_chosen_from(convert, refuses, tmp_path):
    other = Scan(SCAN.values + 1, SCAN.affine)
    export(SCAN, tmp_path, SeriesDescription="Pelvis\x1b[2J")
    save(slices_of(other, SeriesNumber=12), tmp_path, "B{}")

    refuses(tmp_path, '3 (CT, 7 images, "Pelvis [2J")', "12 (CT", "--series")
    refuses(tmp_path, "no series 4", "12 (CT", options=("--series", 4))
    assert_same(convert(tmp_path, "--series", "012"), other)

    save(slices_of(other, SeriesInstanceUID="1.2.77", PatientID="other"), tmp_path, "C{}")
    refuses(tmp_path, "of 2 patients", "3 = 1.2.77", options=("--series", 3))
    assert_same(convert(tmp_path, "--series", "1.2.77"), other)


@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        ("PatientID", "other", "different patients"),
        ("FrameOfReferenceUID", "1.5", "another frame of reference"),
        ("PixelSpacing", [2.2, 1.5], "another pixel spacing"),
        ("ImageOrientationPatient", decimals([1, 0, 0, 0, 0.995, 0.0998]), "another orientation"),
        ("ImagePositionPatient", None, "ImagePositionPatient"),
        ("RescaleSlope", 0, "RescaleSlope of 0"),
        ("RescaleIntercept", None, "RescaleIntercept"),
    ],
)
def test_a_slice_that_does_not_belong(refuses, tmp_path, keyword, value, cause):
    slices = slices_of(SCAN)
    setattr(slices[6], keyword, value)

    refuses(save(slices, tmp_path), cause)


def test_a_slice_exported_twice(convert, refuses, tmp_path):
    slices = slices_of(SCAN)
    twin = slices_of(SCAN, intercept=-2000, SeriesInstanceUID=slices[0].SeriesInstanceUID)[2]
    assert_same(convert(save([*slices, twin], tmp_path)), SCAN)

    twin.RescaleIntercept = -1990
    refuses(save([*slices, twin], tmp_path), "two different slices", "z = 5 mm")
    echoes = slices_of(Scan(SCAN.values + 9, SCAN.affine), SeriesInstanceUID=twin.SeriesInstanceUID)
    refuses(save([*slices, *echoes], tmp_path), "2 volumes")


def ramp(heights, tilt_deg=0.0):
    """Slices at any heights whose values are a linear function of position, which resampling must keep."""
    slices = []
    for z in heights:
        affine = np.diag([-2.0, -2.0, 1.0, 1.0])
        affine[:3, :3] = Rotation.from_euler("x", tilt_deg, degrees=True).as_matrix() @ affine[:3, :3]
        affine[2, 3] = z
        plane = Scan(np.zeros((12, 30, 1)), affine)
        slices += slices_of(Scan(linear(plane), affine), slope=0.25, SeriesInstanceUID="1.4")
    return slices


def linear(scan):
    return np.tensordot((3, 5, 20), positions_lps_mm(scan), 1) - 100


@pytest.mark.parametrize(
    ("steps", "tilt_deg"),
    [
        ([2] * 8, 20),
        ([2] * 8, -12),
        ([1.25] * 4 + [3.125] + [5] * 3, 0),
        ([2] * 4 + [4] * 4, 0),
        ([4] * 3 + [1] + [7] * 3, 18),
    ],
)
def test_tilt_and_regions_are_resampled_to_true_positions(convert, tmp_path, steps, tilt_deg):
    scan = convert(save(ramp(np.cumsum([0, *steps]), tilt_deg), tmp_path))

    axes = scan.affine[:3, :3] / scan.spacing_mm
    assert np.allclose(axes.T @ axes, np.eye(3), atol=1e-5)
    assert scan.spacing_mm[2] * (scan.values.shape[2] - 0.5) >= sum(steps) * np.cos(np.radians(tilt_deg))
    assert np.abs(scan.values - linear(scan))[:, 9:-9, :-1].max() < 0.3


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([2, 2, 2, 4, 2, 2, 2], "gap of 4 mm between z = 6 mm and z = 10 mm"),
        ([4, 2, 2, 2, 2], "z = 0 mm and z = 4 mm"),
        ([2, 2, 2, 4, 4, 2, 2, 2], "gap of 4 mm"),
        ([2, 6, 2], "gap of 6 mm"),
        ([2, 2, 2, 2, 5, 5, 10, 5, 5], "gap of 10 mm"),
        ([0.6, 0.7, 0.6, 0.6, 1.2, 0.7, 0.6], "gap of 1.2 mm"),
    ],
)
def test_a_missing_slice(refuses, tmp_path, steps, cause):
    refuses(save(ramp(np.cumsum([0, *steps])), tmp_path), "slice is missing", cause)


def test_rounded_positions_leave_the_voxels_alone(convert, tmp_path):
    scan = noise((6, 6, 24), np.diag([-1, -1, 0.625, 1]))
    slices = slices_of(scan)
    for one in slices:
        one.ImagePositionPatient = [round(x, 1) for x in one.ImagePositionPatient]

    assert_same(convert(save(slices, tmp_path)), scan)


@pytest.mark.parametrize(
    ("dtype", "intercept", "stored", "vr", "stated"),
    [
        ("<i2", -1024, -2000, "SS", -2000),
        ("<i2", 0, -1500, "US", 64036),
        ("<u2", -1024, 65535, "US", 65535),
        ("<i2", 0, 0, "SS", 0),
    ],
)
def test_padding_is_air_and_monochrome1_changes_nothing(convert, tmp_path, dtype, intercept, stored, vr, stated):
    values = SCAN.values.copy()
    values[5, 4] = 0
    padded, expected = values.copy(), values
    padded[:2, :2], expected[:2, :2] = stored + intercept, -1000
    slices = slices_of(
        Scan(padded, SCAN.affine), intercept=intercept, dtype=dtype, PhotometricInterpretation="MONOCHROME1"
    )
    for one in slices:
        one.add_new("PixelPaddingValue", vr, stated)

    assert_same(convert(save(slices, tmp_path)), Scan(expected, SCAN.affine))


def test_limits_are_checked_from_the_headers(refuses, tmp_path, monkeypatch):
    slices = slices_of(SCAN, Rows=5000, PixelSpacing=[0.1, 0.1])
    refuses(save(slices, tmp_path), "too large", "4096 a side")

    monkeypatch.setattr("synthct.dicom.survey.MAX_FILES", 6)
    refuses(save(copy.deepcopy(slices), tmp_path), "over 6 files")


def test_the_wrong_modality_for_the_model(synthct, head, tmp_path):
    ct, mr = export(head.ct, tmp_path / "a"), export(head.mr, tmp_path / "b", "MR")

    synthct("predict", "mr", ct, "-o", tmp_path / "out").refused("is a CT or a CBCT")
    synthct("predict", "cbct", mr, "-o", tmp_path / "out").refused("is an MR")
    assert not (tmp_path / "out").exists()


def test_a_folder_named_dl_in_the_working_folder(tmp_path):
    export(SCAN, tmp_path / "dl")

    subprocess.run([sys.executable, "-m", "synthct", "convert", "dl", "-o", "scan.nii"], cwd=tmp_path, check=True)

    assert_same(read_scan(tmp_path / "scan.nii"), SCAN)
