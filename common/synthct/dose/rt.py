"""A case's structures, plan and doses, from the DICOM files in its folder. All lie in the planning CT's frame."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pydicom
from matplotlib.path import Path as Polygon

from synthct.dicom.survey import leniently, read_header
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan
from synthct.io.folders import is_dicom

TARGETS = ("PTV", "CTV", "GTV")
NO_ORGANS = {"SUPPORT", "FIXATION", "MARKER", "ISOCENTER"}


@dataclass(frozen=True)
class RtFiles:
    """``doses`` are the site's own: the CT's, and then the synthetic CT's."""

    structures: Path | None
    plan: Path | None
    doses: list[Path]

    @classmethod
    def of(cls, folder: Path) -> Self:
        found: dict[str, list[Path]] = {"RTSTRUCT": [], "RTPLAN": [], "RTDOSE": []}
        for path in sorted(folder.iterdir()):
            if not path.name.startswith(".") and is_dicom(path):
                if (header := read_header(path)) is None:
                    raise Refusal(f"{path} is cut short or damaged. Export it again.")
                found.get(str(header.get("Modality")), []).append(path)
        for kind in ("RTSTRUCT", "RTPLAN"):
            if len(found[kind]) > 1:
                raise Refusal(f"{folder} holds {len(found[kind])} {kind} files. Keep one.")
        synthetic = [bool(re.search("sct|synth", path.name, re.IGNORECASE)) for path in found["RTDOSE"]]
        if len(synthetic) > 1 and sorted(synthetic) != [False, True]:
            raise Refusal(f"{folder} must hold two RTDOSE files, with sct in the name of the synthetic CT's alone.")
        doses = found["RTDOSE"][:: -1 if synthetic[0] else 1] if len(synthetic) == 2 else []
        return cls(next(iter(found["RTSTRUCT"]), None), next(iter(found["RTPLAN"]), None), doses)


@contextmanager
def opened(path: Path, frame: str | None = None) -> Iterator[pydicom.Dataset]:
    """A file's dataset, which must lie in that frame of reference, if one is known. Whatever it lacks is refused."""
    try:
        with leniently():
            dataset = pydicom.dcmread(path, force=True)
            frames = {one.get("ReferencedFrameOfReferenceUID") for one in dataset.get("StructureSetROISequence", [])}
            if (
                frame
                and (frames := (frames | {dataset.get("FrameOfReferenceUID")}) - {None, ""})
                and frame not in frames
            ):
                raise Refusal(f"{path} is in another frame of reference than the CT. Give the planning CT's own.")
            yield dataset
    except (AttributeError, EOFError, IndexError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise Refusal(f"{path} cannot be used ({str(error)[:200]}). Export it again, or take it out.") from None


def read_structures(path: Path, grid: Scan, frame: str | None) -> tuple[dict[str, np.ndarray], str | None]:
    """The masks on a grid with LPS axes, without the empty ones, and the name of the target among them."""
    with opened(path, frame) as dataset:
        names = {one.ROINumber: str(one.get("ROIName") or one.ROINumber) for one in dataset.StructureSetROISequence}
        observed = dataset.get("RTROIObservationsSequence", [])
        kinds = {one.ReferencedROINumber: one.get("RTROIInterpretedType") for one in observed}
        masks, targets = {}, []
        for roi in dataset.ROIContourSequence:
            name, kind = names[roi.ReferencedROINumber], kinds.get(roi.ReferencedROINumber)
            closed = [one for one in roi.get("ContourSequence", []) if one.ContourGeometricType.startswith("CLOSED")]
            contours = [np.array(one.ContourData, float).reshape(-1, 3) for one in closed]
            if contours and kind not in NO_ORGANS and (mask := _filled(contours, grid)).any():
                name += f" ({roi.ReferencedROINumber})" * (name in masks)
                masks[name] = mask
                targets += [
                    (n, name) for n, word in enumerate(TARGETS) if kind == word or name.upper().startswith(word)
                ]
    return masks, min(targets, key=lambda target: target[0])[1] if targets else None


def read_dose(path: Path) -> tuple[Scan, str | None]:
    """The dose, and its frame of reference."""
    with opened(path) as dataset:
        offsets, (across, down) = (
            np.array(dataset.GridFrameOffsetVector, float),
            np.reshape(dataset.ImageOrientationPatient, (2, 3)),
        )
        if len(offsets) < 2 or np.ptp(np.diff(offsets)) > 0.05:
            raise ValueError("its slices are not evenly spaced")
        affine, spacing = np.eye(4), np.array(dataset.PixelSpacing, float)
        columns = (across * spacing[1], down * spacing[0], np.cross(across, down) * np.diff(offsets).mean())
        affine[:3] = np.column_stack([*columns, dataset.ImagePositionPatient])
        values = dataset.pixel_array.T.astype(np.float32) * np.float32(dataset.DoseGridScaling)
        return Scan(values, LPS_TO_RAS @ affine), dataset.get("FrameOfReferenceUID")


def _filled(contours: list[np.ndarray], grid: Scan) -> np.ndarray:
    """Each slice gets the nearest plane's contours, of which one inside another is a hole."""
    if any(np.ptp(points[:, 2]) > 0.5 for points in contours):
        raise ValueError("its contours are not axial")
    origin, mask = (LPS_TO_RAS @ grid.affine)[:3, 3], np.zeros(grid.values.shape, bool)
    heights = np.array([points[0, 2] for points in contours]).round(1)
    planes = np.unique(heights)
    thickness = np.median(np.diff(planes)) if len(planes) > 1 else grid.spacing_mm[2]
    for k, height in enumerate(origin[2] + grid.spacing_mm[2] * np.arange(grid.values.shape[2])):
        if abs((plane := planes[np.abs(planes - height).argmin()]) - height) <= thickness / 2 + 0.05:
            for index in np.flatnonzero(heights == plane):
                corners = (contours[index][:, :2] - origin[:2]) / grid.spacing_mm[:2]
                low, high = (end.astype(int).clip(0, mask.shape[:2]) for end in (corners.min(0), corners.max(0) + 1))
                points = np.moveaxis(np.indices(high - low), 0, -1) + low
                inside = Polygon(corners).contains_points(points.reshape(-1, 2)).reshape(high - low)
                mask[low[0] : high[0], low[1] : high[1], k] ^= inside
    return mask
