"""Where a series' slices lie, and the regular grid that holds them. All of it is told from the headers."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from synthct.dicom.frames import Frame
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS
from synthct.io.limits import check_affine, check_shape

SAME_PLACE_MM = 0.015
ROUNDING_MM = 0.11  # some scanners give positions to one decimal
REGION_STEPS = 3  # so many equal steps in a row are the protocol's
GAP_RATIO = 1.5


@dataclass(frozen=True)
class Stack:
    """Slices in the order of their positions.

    Attributes:
        slices: For each position, the frames that lie there: one, and any copies.
        affine: From the regular grid to RAS millimetres.
        places: ``(slices, 3)``: each slice's first pixel on that grid, in voxels.
    """

    slices: list[list[Frame]]
    affine: np.ndarray
    shape: tuple[int, int, int]
    places: np.ndarray

    def on_grid(self, planes: np.ndarray, outside: float) -> np.ndarray:
        """``(slice, row, column)`` values as an ``(I, J, K)`` array, interpolated only where they lie off the grid."""
        if self.places[:, :2].any():
            padding = [(0, new - old) for new, old in zip(self.shape[1::-1], planes.shape[1:], strict=True)]
            planes = np.pad(planes, [(0, 0), *padding], constant_values=outside)
            for plane, (i, j, _) in zip(planes, self.places, strict=True):
                plane[:] = ndimage.shift(plane, (j, i), order=1, mode="grid-constant", cval=outside)
        if np.array_equal(self.places[:, 2], np.arange(self.shape[2])):
            return planes.T
        result = np.empty(self.shape[::-1], dtype=np.float32)
        for k, index in enumerate(np.interp(range(len(result)), self.places[:, 2], range(len(planes))).round(3)):
            below, share = int(index), float(index % 1)
            result[k] = planes[below] * (1 - share) + planes[below + 1] * share if share else planes[below]
        return result.T


def stack_slices(path: Path, frames: list[Frame]) -> Stack:
    """Refuses slices that do not belong together, a gap, and a volume beyond the limits."""
    axes, (size, pixel_mm) = _axes(frames[0]), _slice_grid(frames)
    slices = _by_position(path, frames, axes[2])
    positions = np.array([copies[0].position for copies in slices]) @ axes.T  # along row, column and normal
    heights, count = positions[:, 2], len(slices)
    if count < 2:
        raise Refusal(f"{path} has all its images at one position, so it is no volume. Export the whole series.")
    tolerance = min(ROUNDING_MM, 0.2 * float(np.median(np.diff(heights))))

    step, first = np.polyfit(np.arange(count), heights, 1)
    if np.abs(first + step * np.arange(count) - heights).max() <= tolerance:
        levels = np.arange(count, dtype=float)
    else:
        step, anchor = _finest_region(slices, heights, tolerance)
        first = anchor - step * np.floor((anchor - heights[0]) / step + 0.5)
        levels = (heights - first) / step

    corner, shifts = positions[:, :2].mean(axis=0), np.zeros((count, 2))
    # A rounded orientation makes straight slices seem to drift. More than that is a gantry's tilt.
    if np.abs(positions[:, :2] - corner).max() > ROUNDING_MM + 3e-4 * np.ptp(heights):
        corner = positions[:, :2].min(axis=0)
        shifts = ((positions[:, :2] - corner) / pixel_mm).round(4)
    columns, rows = (int(n) for n in size + np.ceil(shifts.max(axis=0)))
    shape = columns, rows, int(np.floor(levels[-1] + 0.5)) + 1

    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes.T * (*pixel_mm, step), (*corner, first) @ axes
    check_shape(path, shape)
    check_affine(path, shape, affine)
    return Stack(slices, LPS_TO_RAS @ affine.round(9), shape, np.column_stack([shifts, levels]))


def describe_position(frame: Frame) -> str:
    """As in ``z = -12.5 mm``, along the patient's axis that the slices are stacked on."""
    axis = int(np.abs(_axes(frame)[2]).argmax())
    return f"{'xyz'[axis]} = {round(float(frame.position[axis]), 2):g} mm"


def _axes(frame: Frame) -> np.ndarray:
    """The directions of a row, a column and the normal, as rows, with the rounding taken out."""
    stated = frame.orientation.reshape(2, 3)
    if not np.allclose(stated @ stated.T, np.eye(2), atol=0.02):
        raise Refusal(f"{frame.path} has a broken ImageOrientationPatient: its axes are not square. Export it again.")
    left, _, right = np.linalg.svd(stated, full_matrices=False)
    row, column = left @ right
    return np.array([row, column, np.cross(row, column)])


def _slice_grid(frames: list[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """The size and pixel spacing that all slices have, along a row and then along a column."""

    def facts(frame: Frame) -> tuple[np.ndarray, np.ndarray, object]:
        size = np.array([frame.header.get("Columns") or 0, frame.header.Rows])
        return size, frame.numbers("PixelSpacing", 2)[::-1], frame.header.get("FrameOfReferenceUID")

    size, pixel_mm, reference = facts(frames[0])
    if (pixel_mm <= 0).any():
        raise Refusal(f"{frames[0].path} has no valid PixelSpacing, which cannot be guessed. Export the series again.")
    for frame in frames:
        own_size, own_mm, own_reference = facts(frame)
        differences = {
            "size": (own_size != size).any(),
            "pixel spacing": (np.abs(own_mm - pixel_mm) * size > ROUNDING_MM).any(),
            "frame of reference": own_reference != reference,
        }
        for name in filter(differences.get, differences):
            raise Refusal(f"{frame.path} has another {name} than {frames[0].path.name} in its series. Export one scan.")
    return size, pixel_mm


def _by_position(path: Path, frames: list[Frame], normal: np.ndarray) -> list[list[Frame]]:
    slices: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda frame: frame.position @ normal):
        if not slices or (frame.position - slices[-1][0].position) @ normal > SAME_PLACE_MM:
            slices.append([frame])
        elif np.abs(frame.position - slices[-1][0].position).max() > ROUNDING_MM:
            raise Refusal(f"{path} has slices side by side at {describe_position(frame)}. Export one stack.")
        else:
            slices[-1].append(frame)
    return slices


def _finest_region(slices: list[list[Frame]], heights: np.ndarray, tolerance: float) -> tuple[float, float]:
    """The step and the first height of the most finely sliced region. A gap is refused."""
    steps, starts = np.diff(heights), [0]
    for index, step in enumerate(steps):
        if abs(step - steps[starts[-1]]) > tolerance:
            starts.append(index)
    runs = [range(*ends) for ends in itertools.pairwise([*starts, len(steps)])]
    sizes = [float(steps[run].mean()) for run in runs]
    regions = [n for n, run in enumerate(runs) if len(run) >= REGION_STEPS] or [int(np.argmin(sizes))]
    finest = min(regions, key=sizes.__getitem__)

    for n in sorted(set(range(len(runs))) - set(regions)):
        beside = [sizes[m] for m in (n - 1, n + 1) if 0 <= m < len(runs)]
        around = [sizes[m] for m in [m for m in regions if m < n][-1:] + [m for m in regions if m > n][:1]]
        usual = max(min(max(beside), max(around)), sizes[finest])
        is_multiple = abs(sizes[n] - round(sizes[n] / usual) * usual) <= 2 * tolerance
        if sizes[n] >= GAP_RATIO * usual and (len(runs[n]) == 1 or is_multiple):
            below, above = (slices[runs[n].start + side][0] for side in (0, 1))
            raise Refusal(
                f"A slice is missing from {below.path.parent}: there is a gap of {sizes[n]:.4g} mm between "
                f"{describe_position(below)} and {describe_position(above)}, where slices are {usual:.4g} mm apart. "
                "Export the whole series again."
            )
    return sizes[finest], float(heights[runs[finest].start])
