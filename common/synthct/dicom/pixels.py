"""From stored pixels to true values."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from scipy import ndimage

from synthct.dicom.frames import Frame
from synthct.dicom.stack import describe_position
from synthct.errors import Refusal

AIR_RANGE_HU = (-1024, -1000)
DENSEST_HU = 3071
# A CT's RescaleType, as scanners spell HU or leave the unit open.
IN_HU = re.compile(r"|H\.?U\.?|.*HO?UND?SFIELD.*|US|UNSPECIFIED|UNKNOWN|NONE|NO ?UNITS?|CT.*|PIXEL ?VALUES?")
OTHER_QUANTITIES = {
    "ELECTRON_DENSITY",
    "EFF_ATOMIC_NUM",
    "MAT_SPECIFIC",
    "MAT_FRACTIONAL",
    "MAT_REMOVED",
    "VALUE_BASED",
}


def require_hu(path: Path, frame: Frame) -> None:
    """Refuse a CT of another quantity, such as the electron density that a dual-energy scanner gives."""
    unit = " ".join(frame.words("RescaleType")).upper()
    if not IN_HU.fullmatch(unit):
        raise Refusal(f"{path} is not in HU: its RescaleType is {unit[:64]!r}. Export the CT or CBCT in HU.")
    if other := sorted(OTHER_QUANTITIES.intersection(frame.words("ImageType"))):
        raise Refusal(f"{path} is not in HU: its ImageType says {other[0]}. Export the CT or CBCT in HU.")


def read_planes(path: Path, slices: list[list[Frame]]) -> np.ndarray:
    """``(slice, row, column)`` float32 values, with NaN for padding. Copies of a slice must agree."""
    by_file = defaultdict(list)
    for k, copies in enumerate(slices):
        for frame in copies:
            by_file[frame.path].append((k, frame))
    # Without any rescale, values are as stored. A slice that lacks what others have would be wrong.
    rescaled = any(
        frame.get(name) is not None for (frame, *_) in slices for name in ("RescaleSlope", "RescaleIntercept")
    )

    header = slices[0][0].header
    planes, filled = np.empty((len(slices), header.Rows, header.Columns), dtype=np.float32), set()
    for file, frames in by_file.items():
        stored = _decode(file)
        for k, frame in frames:
            values = _true_values(frame, stored[frame.index], rescaled)
            if k not in filled:
                planes[k] = values
                filled.add(k)
            elif not np.allclose(planes[k], values, rtol=1e-6, atol=1e-3, equal_nan=True):
                raise _disagreement(path, slices, frame)
    return planes


def _decode(file: Path) -> np.ndarray:
    syntax = None
    try:
        dataset = pydicom.dcmread(file, force=True)
        implied = uid.ImplicitVRLittleEndian if dataset.original_encoding[0] else uid.ExplicitVRLittleEndian
        syntax = dataset.file_meta.setdefault("TransferSyntaxUID", implied).value
        return pydicom.pixels.pixel_array(dataset).reshape(-1, dataset.Rows, dataset.Columns)
    except PermissionError:
        raise
    except Exception:  # each decoder fails in ways of its own
        if syntax is None or syntax in uid.UncompressedTransferSyntaxes or "PixelData" not in dataset:
            raise Refusal(f"{file} is cut short or damaged. Copy or export it again.") from None
        raise Refusal(
            f"{file} is damaged, or its compression ({syntax.name}) cannot be decoded. Export it uncompressed."
        ) from None


def _true_values(frame: Frame, stored: np.ndarray, rescaled: bool) -> np.ndarray:
    slope, intercept = 1.0, 0.0
    if rescaled:
        slope, intercept = (float(frame.numbers(name, 1)[0]) for name in ("RescaleSlope", "RescaleIntercept"))
    if slope == 0:
        raise Refusal(f"{frame.path} has a RescaleSlope of 0, which erases its values. Export the series again.")
    values = (stored * slope + intercept).astype(np.float32)
    if limits := _padding_limits(frame.header, stored.dtype):
        low, high = sorted(limit * slope + intercept for limit in limits)
        if low < AIR_RANGE_HU[0] or high > AIR_RANGE_HU[1]:
            padding = (stored >= limits[0]) & (stored <= limits[1])
            if high > AIR_RANGE_HU[1] and low <= DENSEST_HU:  # tissue may have that value too
                rim = np.pad(np.zeros(np.subtract(stored.shape, 2), dtype=bool), 1, constant_values=True)
                padding = ndimage.binary_propagation(padding & rim, mask=padding)
            values[padding] = np.nan
    return values


def _padding_limits(header: Dataset, dtype: np.dtype) -> list[int]:
    """The lowest and the highest stored value of padding. Writers mix up signed and unsigned here."""
    stated = [header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    numbers = [int.from_bytes(n, "little") if isinstance(n, bytes) else n for n in stated if isinstance(n, int | bytes)]
    limits = np.array(numbers, dtype=np.int64).astype(dtype)
    return [int(limits.min()), int(limits.max())] if numbers else []


def _disagreement(path: Path, slices: list[list[Frame]], frame: Frame) -> Refusal:
    if (volumes := min(map(len, slices))) > 1:
        return Refusal(
            f"{path} holds {volumes} volumes in one series, such as echoes or phases: the images at "
            f"{describe_position(frame)} differ, and their headers do not tell how. Export one of them by itself."
        )
    names = " and ".join(copy.path.name for copy in next(copies for copies in slices if frame in copies)[:2])
    return Refusal(f"{path} has two different slices at {describe_position(frame)}: {names}. Remove the wrong one.")
