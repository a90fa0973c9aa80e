"""MetaImage and NRRD, through SimpleITK."""

import locale
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan
from synthct.io.formats import METAIMAGE, scan_suffix
from synthct.io.itk_headers import NOTE, corrections
from synthct.io.limits import check_affine, check_shape


@contextmanager
def _any_letters_in_paths() -> Iterator[None]:
    """ITK hands the C library a path in UTF-8, which Windows takes for its own code page unless it is told."""
    before = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, ".UTF8" if sys.platform == "win32" else before)
    try:
        yield
    finally:
        locale.setlocale(locale.LC_CTYPE, before)


@_any_letters_in_paths()
def read(path: Path, may_be_slice: bool = False) -> Scan:
    is_metaimage = scan_suffix(path) in METAIMAGE
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if is_metaimage else "NrrdImageIO")
    reader.SetFileName(str(path))
    with _refusing_damage(path):
        reader.ReadImageInformation()
    shape, channels = reader.GetSize(), reader.GetNumberOfComponents()
    check_shape(path, shape if channels == 1 else (*shape, *[1] * (3 - len(shape)), channels), may_be_slice)
    stated = corrections(path)

    affine = np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (len(shape), -1))[:3, :3] * reader.GetSpacing()[:3]
    affine[:3, 3] = reader.GetOrigin()[:3]
    affine[:3] *= stated.to_lps_mm[:, None]
    check_affine(path, shape, affine)
    with _refusing_damage(path):
        image = reader.Execute()
    values = sitk.GetArrayViewFromImage(image).T.reshape(shape[:3])
    if values.dtype.kind not in "iuf":
        raise Refusal(f"{path} holds complex values. Export it as a grey-scale volume.")
    values = values.astype(np.float32)
    values *= stated.slope
    values += stated.intercept
    return Scan(values, LPS_TO_RAS @ affine)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    """Refuse a damaged file. MetaIO tells of some only on the process's stderr, and returns garbage."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as complaints:
        os.dup2(complaints.fileno(), 2)
        try:
            yield
            complaints.seek(0)
            damaged = re.search(rb"fail|not read completely", complaints.read(), re.IGNORECASE) is not None
        except RuntimeError:
            damaged = True
        finally:
            os.dup2(saved, 2)
            os.close(saved)
    if damaged:
        raise Refusal(f"{path} is cut short, damaged or lacks its data file. Copy or export it again.")


@_any_letters_in_paths()
def write(path: Path, scan: Scan, note: str = "") -> None:
    affine = LPS_TO_RAS @ scan.affine
    image = sitk.GetImageFromArray(scan.values.T)
    image.SetSpacing(scan.spacing_mm.tolist())
    image.SetDirection((affine[:3, :3] / scan.spacing_mm).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    if note:
        image.SetMetaData(NOTE, note)
    sitk.WriteImage(image, str(path), useCompression=True)
    # ITK does not notice every short write, as on a full disk.
    try:
        read(path, may_be_slice=True)
    except Refusal:
        raise OSError("it does not read back whole") from None
