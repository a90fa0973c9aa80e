"""NIfTI, through nibabel."""

import zlib
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from synthct.errors import Refusal
from synthct.geometry import Scan, is_sheared, same_positions
from synthct.io.limits import check_affine, check_shape

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by the three lowest bits of xyzt_units: metres and microns


def read(path: Path, may_be_slice: bool = False) -> Scan:
    try:
        with ImageOpener(str(path)) as stream:
            # By content: nibabel's own look-up stumbles over an extension in mixed case.
            kind = nib.Nifti2Image if nib.Nifti2Header.may_contain_header(stream.read(540)) else nib.Nifti1Image
            stream.seek(0)
            image = kind.from_stream(stream.fobj)
            check_shape(path, image.shape, may_be_slice)
            if image.get_data_dtype().kind not in "iuf":
                raise Refusal(f"{path} holds colour or complex values. Export it as a grey-scale volume.")
            affine = _affine(path, image.header, image.shape[:3])
            check_affine(path, image.shape, affine)
            values = np.array(image.get_fdata(dtype=np.float32)).reshape(image.shape[:3])
            stream.read(1)  # gzip verifies its checksum only at the end of the stream
    except PermissionError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError, nib.wrapstruct.WrapStructError):
        raise Refusal(f"{path} is cut short, damaged or not NIfTI. Copy or export it again.") from None
    return Scan(values, affine)


def read_note(path: Path) -> str:
    """The description in a NIfTI-1 header. Empty if it cannot be read, which ``read`` then tells."""
    with suppress(OSError, EOFError, zlib.error), ImageOpener(str(path)) as stream:
        return str(stream.read(228)[148:].rstrip(b"\0").decode("latin-1"))
    return ""


def _affine(path: Path, header: nib.Nifti1Header, shape: tuple[int, ...]) -> np.ndarray:
    sform, qform = header.get_sform(coded=True)[0], header.get_qform(coded=True)[0]
    if sform is None and qform is None:
        raise Refusal(
            f"{path} has neither a qform nor an sform, so left cannot be told from right. "
            "Convert it again from the original, keeping the geometry."
        )
    # Programs differ in which of the two they believe. A qform cannot hold a shear, so there they may differ.
    if (
        sform is not None
        and qform is not None
        and not is_sheared(sform)
        and not same_positions(sform, qform, shape, 0.5)
    ):
        raise Refusal(
            f"{path} has a qform and an sform that put it in different places. "
            "Set both to the true geometry, or set the code of the wrong one to 0."
        )
    affine = np.array(qform if sform is None else sform, dtype=np.float64)
    affine[:3] *= MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    return affine


def write(path: Path, scan: Scan, note: str = "") -> None:
    image = nib.Nifti1Image(scan.values, scan.affine)
    image.set_sform(scan.affine, code="scanner")
    image.set_qform(scan.affine, code="unknown" if is_sheared(scan.affine) else "scanner")
    image.header["descrip"] = note
    image.header.set_xyzt_units("mm")
    nib.save(image, path)
