"""DICOM series built in code, straight from the standard's definitions and without synthct's writer."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from synthct.geometry import LPS_TO_RAS, Scan, on_same_voxels

NAME = "Müller^Zoë"
FRAME = "1.2.3.1"
NEWER_THAN_THE_VALIDATOR = "is not a recognized standard attribute - (0x0008,0x001c)  ?"  # SyntheticData


def decimals(numbers):
    return [f"{number:.8g}" for number in np.ravel(numbers)]


def slices_of(scan, modality="CT", slope=1, intercept=None, dtype="<u2", **attributes):
    """A dataset for each slice. ``slope`` and ``intercept`` may be lists."""
    count, affine = scan.values.shape[2], LPS_TO_RAS @ scan.affine
    intercept = (-1024 if modality == "CT" else 0) if intercept is None else intercept
    common = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPClassUID": uid.CTImageStorage if modality == "CT" else uid.MRImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": modality,
        "PatientName": NAME,
        "PatientID": "MRN4711",
        "PatientBirthDate": "19540607",
        "PatientPosition": "HFS",
        "StudyInstanceUID": "1.2.3",
        "StudyDate": "20240229",
        "FrameOfReferenceUID": FRAME,
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 3,
        "Manufacturer": "Scanner Works",
        "StationName": "ROOM2",
        "ImageOrientationPatient": decimals((affine[:3, :2] / scan.spacing_mm[:2]).T),
        "PixelSpacing": decimals(scan.spacing_mm[1::-1]),
        "Columns": scan.values.shape[0],
        "Rows": scan.values.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int("i" in dtype),
    }
    slices = []
    for k, (m, b) in enumerate(zip(*(np.broadcast_to(n, count) for n in (slope, intercept)), strict=True)):
        one = Dataset()
        one.update(common | attributes)
        one.SOPInstanceUID, one.InstanceNumber = uid.generate_uid(), k + 1
        one.ImagePositionPatient = decimals((affine @ (0, 0, k, 1))[:3])
        one.RescaleSlope, one.RescaleIntercept = decimals([m, b])
        one.add_new("PixelData", "OW", np.rint((scan.values[..., k].T - b) / m).astype(dtype).tobytes())
        slices.append(one)
    return slices


def save(slices, folder, name="IM{}.dcm", syntax=uid.ExplicitVRLittleEndian):
    for number, one in enumerate(slices):
        one.file_meta = FileMetaDataset()
        one.file_meta.TransferSyntaxUID = syntax
        (path := folder / name.format(number)).parent.mkdir(parents=True, exist_ok=True)
        one.save_as(path, enforce_file_format=True)
    return folder


def export(scan, folder, modality="CT", **options):
    return save(slices_of(scan, modality, **options), folder)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def enhanced(slices):
    """The same slices as one multi-frame file."""
    first = slices[0]
    whole = item(**{element.keyword: element.value for element in first if element.keyword != "PixelData"})
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        del whole[keyword]
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing)],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                item(RescaleSlope=one.RescaleSlope, RescaleIntercept=one.RescaleIntercept)
            ],
        )
        for one in slices
    ]
    whole.add_new("PixelData", "OW", b"".join(one.PixelData for one in slices))
    return whole


def load(folder):
    """A written series' datasets, from the feet up, and their HU where the standard puts them."""
    slices = sorted(map(pydicom.dcmread, folder.glob("*.dcm")), key=lambda one: one.ImagePositionPatient[2])
    first, affine = slices[0], np.eye(4)
    affine[:3, :2] = np.reshape(first.ImageOrientationPatient, (2, 3)).T * first.PixelSpacing[::-1]
    affine[:3, 2] = np.subtract(slices[-1].ImagePositionPatient, first.ImagePositionPatient) / (len(slices) - 1)
    affine[:3, 3] = first.ImagePositionPatient
    values = np.stack([pydicom.pixels.apply_modality_lut(one.pixel_array, one).T for one in slices], axis=-1)
    return slices, Scan(values, LPS_TO_RAS @ affine)


def assert_same(scan, expected, within=0.0):
    values = on_same_voxels(scan, expected)
    assert values is not None, f"{scan.describe_grid()} is not {expected.describe_grid()}"
    assert np.abs(values - expected.values).max() <= within + 1e-3


def program(name):
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        pytest.skip(f"{name} is not installed")
    return path


def run(name, *arguments):
    return subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, errors="replace")


def assert_valid(files):
    for done in (*(run("dciodvfy", file) for file in files), run("dcentvfy", *files)):
        assert done.returncode == 0, done.stderr
        errors = [line for line in done.stderr.splitlines() if "Error" in line]
        assert [line for line in errors if not line.strip().endswith(NEWER_THAN_THE_VALIDATOR)] == []
