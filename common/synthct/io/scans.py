"""The one way in, whatever the format, and the way out into one file. A DICOM series needs ``SaveScand``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from synthct.dicom import reader
from synthct.dicom.origin import Origin
from synthct.errors import Refusal
from synthct.files import written_whole
from synthct.geometry import Scan, on_same_voxels, resample_mask
from synthct.io import itk, itk_headers, nifti
from synthct.io.formats import DICOM, NIFTI, file_format, input_format

SIMULATED, SYNTHETIC = "simulated by synthct", "synthetic CT by synthct"  # notes in the headers of our files


@dataclass(frozen=True)
class Located:
    """A scan whose voxels are not read yet. Only DICOM has an ``origin``."""

    origin: Origin | None
    read: Callable[[], Scan]
    is_synthetic: bool  # a synthetic CT that synthct made


def locate_scan(path: Path, series: str | None = None, option: str = "--series", may_be_slice: bool = False) -> Located:
    """Find the scan at ``path``. Among several DICOM series, ``series`` chooses, which the user sets by ``option``.

    Args:
        may_be_slice: Take a file that is one voxel thick. DICOM is always a volume.
    """
    if (kind := input_format(path)) == DICOM:
        stack, origin = reader.locate(path, series, option)
        return Located(origin, partial(reader.read, path, stack, origin), origin.is_synthetic)
    check_scan(path, series, option)
    return Located(
        None, partial((nifti if kind in NIFTI else itk).read, path, may_be_slice), read_note(path) == SYNTHETIC
    )


def check_scan(path: Path, series: str | None = None, option: str = "--series") -> None:
    """Refuse a path and a choice of series that do not name one scan."""
    if input_format(path) == DICOM:
        reader.check_choice_of_series(path, series, option)
    elif series is not None:
        raise Refusal(f"{path} is not DICOM, and has no series to choose from. Leave out {option}.")


def read_scan(path: Path, series: str | None = None, may_be_slice: bool = False) -> Scan:
    """Read one 3D volume in its true values, as float32, in its own voxel order."""
    return locate_scan(path, series, may_be_slice=may_be_slice).read()


def write_scan(path: Path, scan: Scan, note: str = "") -> None:
    """Write a scan whole or not at all. Its header holds the geometry and the note, and nothing else."""
    with staged_scan(path, scan, note):
        pass


@contextmanager
def staged_scan(path: Path, scan: Scan, note: str = "") -> Iterator[None]:
    """The same, but the file appears only once the block has ended well."""
    suffix = file_format(path)
    with written_whole(path, f"partial{suffix}") as staged:
        (nifti if suffix in NIFTI else itk).write(staged, scan, note)
        yield


def read_note(path: Path) -> str:
    """What ``write_scan`` noted in a file. DICOM has none."""
    if (kind := input_format(path)) == DICOM:
        return ""
    return nifti.read_note(path) if kind in NIFTI else itk_headers.read_fields(path).get(itk_headers.NOTE, "")


def read_mask(path: Path, like: Scan) -> np.ndarray:
    """Read a mask onto the grid of ``like``, by position. Values above zero are inside."""
    mask = read_scan(path, may_be_slice=like.is_slice)
    if not np.isfinite(mask.values).all() or mask.values.min() < 0 or len(np.unique(mask.values[mask.values > 1])) > 64:
        raise Refusal(f"{path} holds an image's values, not a mask's. Give a mask of 0 outside and 1 inside.")
    if not mask.values.any():
        raise Refusal(f"The mask {path} is empty. Give one that marks the body.")
    inside = resample_mask(Scan(mask.values > 0, mask.affine), like)
    if not inside.any():
        raise Refusal(f"The mask {path} does not overlap the scan. Give the mask that belongs to this scan.")
    return inside


def read_counterpart(path: Path, like: Scan) -> np.ndarray:
    """Read a scan that has the voxels of ``like``, in whichever axis order, into the order of ``like``."""
    scan = read_scan(path, may_be_slice=like.is_slice)
    values = on_same_voxels(scan, like)
    if values is None:
        raise Refusal(
            f"{path} is on another grid ({scan.describe_grid()}) than its counterpart ({like.describe_grid()}). "
            "Register and resample one onto the other first."
        )
    return values
