import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.io.scans import read_mask, read_scan, write_scan

AXCODES = ["".join(c) for axes in itertools.permutations(("LR", "PA", "SI")) for c in itertools.product(*axes)]


@pytest.fixture(scope="module")
def oblique():
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", (7, -11, 19), degrees=True).as_matrix() * (0.8, -1.3, 2.5)
    affine[:3, 3] = 31, -47, 120
    return Scan(np.random.default_rng(0).normal(0, 500, (7, 9, 5)).astype(np.float32), affine)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".nrrd"])
def test_itk_finds_each_written_voxel_at_its_position(oblique, suffix, tmp_path):
    write_scan(tmp_path / f"scan{suffix}", oblique)
    image = sitk.ReadImage(tmp_path / f"scan{suffix}")

    for index in [(0, 0, 0), (6, 2, 1), (3, 8, 4)]:
        assert image[index] == oblique.values[index]
        ras = (oblique.affine @ (*index, 1))[:3]
        assert image.TransformIndexToPhysicalPoint(index) == pytest.approx(ras * (-1, -1, 1), abs=1e-3)


@pytest.mark.parametrize("name", ["a.mha", "a.mhd", "a.nrrd", "a.nhdr", "a.nii.gz"])
def test_every_format_that_itk_writes_reads_the_same(oblique, name, tmp_path):
    write_scan(tmp_path / "source.nii", oblique)
    sitk.WriteImage(sitk.ReadImage(tmp_path / "source.nii"), tmp_path / name)

    scan = read_scan(tmp_path / name)

    assert np.array_equal(scan.values, oblique.values)
    assert scan.affine == pytest.approx(oblique.affine, abs=1e-4)


@pytest.mark.parametrize("kind", ["qform only", "sform only", "fourth axis", "capitals", "scaled", "metres", "nifti2"])
def test_nifti_as_programs_save_it(oblique, kind, tmp_path):
    values, path = np.rint(oblique.values), tmp_path / "scän 1.nii.gz"
    stored = {"fourth axis": values[..., None], "scaled": (2 * values + 8000).astype(np.uint16)}.get(kind, values)
    affine = np.diag([1e-3, 1e-3, 1e-3, 1]) @ oblique.affine if kind == "metres" else oblique.affine
    image = (nib.Nifti2Image if kind == "nifti2" else nib.Nifti1Image)(stored, None)
    image.set_qform(affine, code=int(kind != "sform only"))
    image.set_sform(affine, code=int(kind != "qform only"))
    image.header.set_xyzt_units("meter" if kind == "metres" else "mm")
    if kind == "scaled":
        image.header.set_slope_inter(0.5, -4000)
    nib.save(image, path)

    scan = read_scan(path.rename(tmp_path / "SCAN.NII.GZ") if kind == "capitals" else path)

    assert np.array_equal(scan.values, values)
    assert scan.affine == pytest.approx(oblique.affine, abs=1e-3)


@pytest.mark.parametrize(("codes", "cause"), [((0, 0), "neither a qform nor an sform"), ((1, 1), "different places")])
def test_nifti_whose_left_is_in_doubt_is_refused(oblique, codes, cause, tmp_path):
    image = nib.Nifti1Image(oblique.values, None)
    image.set_qform(oblique.affine, code=codes[0])
    image.set_sform(oblique.affine @ np.diag([-1, 1, 1, 1]), code=codes[1])
    nib.save(image, tmp_path / "scan.nii")

    with pytest.raises(Refusal, match=cause):
        read_scan(tmp_path / "scan.nii")


def test_a_flipped_bit_in_a_compressed_file_is_refused(oblique, tmp_path):
    write_scan(tmp_path / "scan.nii", oblique)
    stored = bytearray(gzip.compress((tmp_path / "scan.nii").read_bytes(), compresslevel=0))
    stored[-100] ^= 1
    (tmp_path / "scan.nii.gz").write_bytes(stored)

    with pytest.raises(Refusal, match="damaged"):
        read_scan(tmp_path / "scan.nii.gz")


@given(axcodes=st.sampled_from(AXCODES))
def test_reorienting_moves_no_voxel(oblique, axcodes):
    turned = oblique.oriented(axcodes)

    assert turned.axcodes == axcodes
    for pick in (np.argmax, np.argmin):
        places = [s.affine @ (*np.unravel_index(pick(s.values), s.values.shape), 1) for s in (oblique, turned)]
        assert places[0] == pytest.approx(places[1])


def test_a_mask_of_255_on_a_finer_grid_is_placed_by_position(phantom, tmp_path):
    fine = phantom.mask.values.repeat(3, 0).repeat(3, 1) * np.uint8(255)
    to_coarse = np.array([[1 / 3, 0, 0, -1 / 3], [0, 1 / 3, 0, -1 / 3], [0, 0, 1, 0], [0, 0, 0, 1]])
    write_scan(tmp_path / "mask.nrrd", Scan(fine, phantom.mask.affine @ to_coarse).oriented("SAR"))

    assert np.array_equal(read_mask(tmp_path / "mask.nrrd", phantom.cbct), phantom.mask.values > 0)
