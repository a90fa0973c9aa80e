"""A volume in HU as a classic CT series."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from synthct.dicom.origin import Origin
from synthct.dicom.survey import leniently
from synthct.errors import Refusal
from synthct.files import folder_written_whole
from synthct.geometry import LPS_TO_RAS, Scan, same_positions
from synthct.io.destinations import SIGNATURE, others_files
from synthct.io.limits import check_shape
from synthct.warp import warp

IMPLEMENTATION_UID = "2.25.126307768716303781883760185795539079073"
LOWEST_HU, HIGHEST_HU = -1024, 31743  # stored, these are 0 and 32767, which a reader of signed values gets right too
MAGIC_OFFSET = 128
SAME_HEIGHT_MM = 0.15


def write_series(folder: Path, scan: Scan, header: Dataset, origin: Origin | None = None) -> None:
    """Write a series whole or not at all, in place of any that we wrote there. ``header`` gets used up."""
    with staged_series(folder, scan, header, origin):
        pass


@contextmanager
def staged_series(folder: Path, scan: Scan, header: Dataset, origin: Origin | None = None) -> Iterator[None]:
    """The same, but the series appears only once the block has ended well."""
    scan = _axial(folder, scan)
    with leniently(), folder_written_whole(folder, others_files(folder)) as staged:
        # Until all are there, no file says that it is DICOM, so what a kill leaves behind is no series.
        files = []
        for one in _slices(scan, header, origin):
            files.append(staged / f"sct{one.InstanceNumber:04d}.dcm")
            with files[-1].open("xb") as stream:
                one.save_as(stream, enforce_file_format=True)
                stream.seek(MAGIC_OFFSET)
                stream.write(b"\xff" * 4)
        yield
        for file in files:
            with file.open("rb+") as stream:
                stream.seek(MAGIC_OFFSET)
                stream.write(b"DICM")


def _axial(folder: Path, scan: Scan) -> Scan:
    """The scan with square pixels along the patient's LPS axes. One that has them keeps its voxels."""
    scan = scan.oriented(contiguous=False)
    spacing = np.array([*[scan.spacing_mm[:2].min()] * 2, scan.spacing_mm[2]])
    affine = LPS_TO_RAS @ np.diag([*spacing, 1.0])
    affine[:, 3] = scan.affine[:, 3]
    if same_positions(affine, scan.affine, scan.values.shape, 0.01):
        return Scan(scan.values, affine)
    last = np.array(scan.values.shape) - 1
    shape = np.ceil(np.abs(scan.affine[:3, :3]) @ last / spacing - 0.99).astype(int) + 1
    check_shape(folder, shape.tolist())
    affine[:3, 3] += scan.affine[:3, :3] @ last / 2 - affine[:3, :3] @ (shape - 1) / 2
    return warp(scan, affine, shape, LOWEST_HU)


def _slices(scan: Scan, dataset: Dataset, origin: Origin | None) -> Iterator[Dataset]:
    """One dataset, changed into each slice in turn."""
    dataset.Columns, dataset.Rows = scan.values.shape[:2]
    dataset.PixelSpacing = _decimals(scan.spacing_mm[:2])
    dataset.SliceThickness = dataset.SpacingBetweenSlices = _decimals(scan.spacing_mm)[2]
    dataset.ImageOrientationPatient, dataset.GantryDetectorTilt = ["1", "0", "0", "0", "1", "0"], "0"
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 0
    dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType = "1", str(LOWEST_HU), "HU"
    dataset.WindowCenter, dataset.WindowWidth = "40", "400"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.ImplementationClassUID = uid.UID(IMPLEMENTATION_UID)
    dataset.file_meta.ImplementationVersionName = SIGNATURE

    references = functools.cache(_reference)
    for k, pixels in enumerate(_stored(scan.values)):
        dataset.SOPInstanceUID, dataset.InstanceNumber = uid.generate_uid(None), k + 1
        dataset.ImagePositionPatient = position = _decimals((LPS_TO_RAS @ scan.affine @ (0, 0, k, 1))[:3])
        dataset.SliceLocation = position[2]
        if origin and (images := _images_crossed(scan, k, origin)):
            dataset.SourceImageSequence = [references(*image) for image in images]
        dataset.add_new("PixelData", "OW", pixels.tobytes())
        yield dataset


def _stored(values: np.ndarray) -> Iterator[np.ndarray]:
    """Each slice's pixels. A few are converted at a time, which suits the cache whatever the order in memory."""
    for first in range(0, values.shape[2], 16):
        hu = values[..., first : first + 16].astype(np.float32)
        if not np.isfinite(hu).all():
            raise Refusal(
                "The result has non-finite voxels (NaN or infinite), which a CT cannot hold. Check the model."
            )
        yield from (np.rint(hu).clip(LOWEST_HU, HIGHEST_HU) - LOWEST_HU).astype("<u2").T


def _images_crossed(scan: Scan, k: int, origin: Origin) -> list[tuple[str, ...]]:
    """The source's images that a slice passes through. Beyond the source's ends, that is the nearest.

    Each is its SOP class and instance, and then the numbers of any frames.
    """
    columns, rows, _ = scan.values.shape
    corners = np.array(list(itertools.product((0, columns - 1), (0, rows - 1), [k], [1])))
    heights = (corners @ scan.affine.T)[:, :3] @ origin.normal
    last = max(0, bisect.bisect(origin.heights, heights.max() + SAME_HEIGHT_MM) - 1)
    first = min(last, bisect.bisect(origin.heights, heights.min() - SAME_HEIGHT_MM))
    frames: dict[tuple[str, ...], list[str]] = {}
    for image in filter(all, origin.images[first : last + 1]):
        frames.setdefault(tuple(image[:2]), []).extend(image[2:])
    return [(*uids, *sorted(numbers, key=int)) for uids, numbers in frames.items()]


def _reference(sop_class: str, instance: str, *frames: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, instance
    if frames:
        item.ReferencedFrameNumber = list(frames)
    return item


def _decimals(numbers: np.ndarray) -> list[str]:
    return [format_number_as_ds(round(float(number), 8) + 0.0) for number in numbers]
