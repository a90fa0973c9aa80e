import shutil

import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from scipy import ndimage

from dicom_agreement import against_headers, read_with
from dicom_support import assert_same, assert_valid, load, program
from synthct.anatomy.body import outline_body
from synthct.anatomy.view import field_of_view, find_cut
from synthct.geometry import LPS_TO_RAS, on_same_voxels
from synthct.io.scans import read_scan


@pytest.fixture(scope="module")
def archives(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    for archive in (real_data / "dicom").glob("*.tar.xz"):
        shutil.unpack_archive(archive, folder, filter="data")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    "name",
    [
        "abdomen-cbct-ct/ct",
        "catphan-cbct",
        "enhanced-mr/classic",
        "head-mr-oblique",
        "head-mr-positions/HFP",
        "head-mr-positions/HFDL",
        "headphantom-proton-plan",
    ],
)
def test_the_same_voxels_as_dcm2niix(archives, name):
    program("dcm2niix")

    assert_same(read_scan(archives / name), read_with("dcm2niix", archives / name))


def test_enhanced_is_its_classic_twin(archives):
    assert_same(read_scan(archives / "enhanced-mr/enhanced/asl.dcm"), read_scan(archives / "enhanced-mr/classic"))


def test_compressed_series_in_one_flat_folder(archives):
    head = read_scan(archives / "head-ct-mixed-jpeg", "2")

    assert head.values.shape == (512, 512, 34)
    assert head.affine[2] @ (0, 0, 33, 1) == pytest.approx(145.75)
    assert (head.values[0, 0] == -1000).all()
    assert read_scan(archives / "head-ct-mixed-jpeg", "601").values.shape[2] == 4


def test_a_tilted_and_uneven_head_lies_where_its_headers_say(archives):
    folder = archives / "head-ct-tilted"

    assert against_headers(read_scan(folder), sorted(folder.iterdir())) < 20  # stacked straight, it is over 300


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("abdomen-cbct-ct", (), "46049 (CT, 134 images"),
        ("head-mr-positions", ("--series", 2), "2 = 1.3.12"),
        ("head-ct-mixed-jpeg", ("--series", 1), "a localizer"),
        ("enhanced-mr", ("--series", 2001), "4 volumes"),
    ],
)
def test_refusals(synthct, archives, tmp_path, name, options, cause):
    synthct("convert", archives / name, "-o", tmp_path / "scan.nii", *options).refused(cause)


def test_one_volume_in_two_forms_is_one_and_a_field_maps_can_be_chosen(archives):
    assert read_scan(archives / "enhanced-mr", "1901").values.shape == (96, 96, 40)
    assert read_scan(archives / "enhanced-mr", "2001/M-TE2.3").values.shape == (80, 80, 53)


def inside_contours(rtstruct, name, scan):
    number = next(roi.ROINumber for roi in rtstruct.StructureSetROISequence if roi.ROIName == name)
    roi = next(roi for roi in rtstruct.ROIContourSequence if roi.ReferencedROINumber == number)
    inside, pixels = np.zeros(scan.values.shape, dtype=bool), np.argwhere(np.ones(scan.values.shape[:2]))
    to_index = np.linalg.inv(LPS_TO_RAS @ scan.affine)
    for contour in roi.ContourSequence:
        points = np.reshape(contour.ContourData, (-1, 3)) @ to_index[:3, :3].T + to_index[:3, 3]
        assert np.abs(points[:, 2] - round(points[0, 2])).max() < 0.01  # it lies on a slice
        near = pixels[((pixels >= points[:, :2].min(axis=0)) & (pixels <= points[:, :2].max(axis=0))).all(axis=1)]
        inside[(*near.T, round(points[0, 2]))] ^= Polygon(points[:, :2]).contains_points(near)
    return inside


@pytest.mark.slow
def test_the_varian_series(synthct, archives, real_data, tmp_path):
    folder = archives / "abdomen-cbct-ct"
    outcome = synthct("predict", "cbct", folder, "--series", 46049, "-o", tmp_path / "series").ok()
    synthct("convert", folder / "cbct", "-o", tmp_path / "cbct.nii").ok()
    synthct("predict", "cbct", tmp_path / "cbct.nii", "-o", tmp_path / "sct.nii").ok()

    slices, sct = load(tmp_path / "series")
    assert_valid([one.filename for one in slices[::20]])
    assert_same(sct, read_scan(tmp_path / "sct.nii"), within=0.5)
    known = read_scan(real_data / "cbct-ct-abdomen/fraction07/cbct.nii.gz").values
    assert np.array_equal(read_scan(tmp_path / "cbct.nii").values[113:374, 99:357, 55:101], known)
    assert "TRUNCATED" in outcome.stdout
    assert "TRUNCATED" in slices[0].SeriesDescription

    rtstruct, seen = pydicom.dcmread(folder / "rtstruct.dcm"), read_scan(tmp_path / "series_fov_mask.nii.gz").values > 0
    assert np.flatnonzero(seen.any(axis=(0, 1))).tolist() == list(range(38, 98))
    assert slices[0].FrameOfReferenceUID == rtstruct.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID
    lungs = inside_contours(rtstruct, "LUNG_L", sct) | inside_contours(rtstruct, "LUNG_R", sct)
    # The contours are the planning day's, when the lungs reached lower. Behind and from slice 90 up, all gas is lung.
    lung = (sct.values < -400) & ndimage.binary_erosion(sct.values > -1024, np.ones((5, 5, 1)))
    lung[..., :90] = lung[:, :256] = False
    moved = [np.roll(lungs, step, axis)[lung].mean() for step in (-9, 9) for axis in (0, 1)]
    print(f"Lung in its contours: {lungs[lung].mean():.0%}; with them moved by 10 mm, at most {max(moved):.0%}")
    assert lungs[lung].mean() > 0.88 > 0.82 > max(moved)


@pytest.mark.slow
def test_the_oblique_head(synthct, archives, tmp_path):
    synthct("predict", "mr", archives / "head-mr-oblique", "-o", tmp_path / "series").ok()
    synthct("convert", archives / "head-mr-oblique", "-o", tmp_path / "mr.nii").ok()
    synthct("predict", "mr", tmp_path / "mr.nii", "-o", tmp_path / "sct.nii").ok()

    (slices, series), file = load(tmp_path / "series"), read_scan(tmp_path / "sct.nii")
    assert_valid([one.filename for one in slices[::60]])
    assert on_same_voxels(file, series) is None
    indices = np.linalg.inv(file.affine) @ series.affine
    expected = ndimage.affine_transform(file.values, indices, output_shape=series.values.shape, order=1, cval=np.nan)
    print(f"Largest difference from the NIfTI path, interpolated: {np.nanmax(np.abs(series.values - expected)):.2f} HU")
    assert np.nanmax(np.abs(series.values - expected)) < 1


def test_a_round_phantom_in_clipped_air_is_not_truncated(archives):
    scan = read_scan(archives / "catphan-cbct").oriented()
    scan = type(scan)(scan.values[..., 20:32], scan.affine)
    body = outline_body(scan)

    assert find_cut(body, field_of_view(scan), scan.spacing_mm).describe(body) == ""
