"""Registering a CT to the scan in a data dictionary."""

import logging
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

import numpy as np
from monai.transforms import MapTransform

from synthct.anatomy.body import refuse_gaps
from synthct.anatomy.calibration import AIR_HU
from synthct.anatomy.ct import outline_ct
from synthct.anatomy.masks import fill_holes
from synthct.anatomy.view import field_of_view, find_cut
from synthct.checks import check_number
from synthct.dicom.origin import Origin
from synthct.dicom.spatial import find_registrations
from synthct.errors import Refusal, plain_errors
from synthct.geometry import Scan
from synthct.io.limits import check_shape
from synthct.registration.align import Aligner
from synthct.registration.volumes import Volume
from synthct.transforms.tensors import Data, as_scan, as_tensor
from synthct.warp import Mapping, warp

OVERHANG_MM = 10.0  # for less of the CT beyond its ends, a grid is not lengthened
MOST_REGISTRATIONS = 3

logger = logging.getLogger(__name__)


class Region(IntEnum):
    """What a voxel of the registered CT is. ``CUT`` is body at the edge of that CT's own field of view."""

    UNSEEN = 0
    AIR = 1
    BODY = 2
    CUT = 3


class RegisterCTd(MapTransform):
    """Register the CT at ``key``, if there is one, to ``image``. It follows ``MarkFieldOfViewd``.

    ``registered`` gets the CT on the grid of ``image``, with air where it has no data, ``registered_regions`` each
    voxel's ``Region``, and ``registration`` a report, whose ``faults`` say why it is not to be trusted.
    A DICOM registration object is looked for at the path at ``registration_file``, or else with the two series.

    Args:
        modality: Of ``image``: ``cbct`` or ``mr``.
        deformable: Refine the rigid result.
        extend: Extend the grid, by whole voxels, to hold the CT's body.
        min_quality: In place of the usual bar. 0 accepts any registration.
        strict: Refuse a registration with faults.
    """

    def __init__(
        self,
        key: str,
        modality: str,
        deformable: bool = False,
        extend: bool = False,
        min_quality: float | None = None,
        strict: bool = True,
    ) -> None:
        super().__init__(key, allow_missing_keys=True)
        self.modality, self.deformable, self.extend, self.strict = modality, deformable, extend, strict
        self.min_quality = min_quality
        if min_quality is not None:
            check_number("min_quality", min_quality, 0, 1)

    def __call__(self, data: Data) -> Data:
        if (key := self.keys[0]) not in data:
            return data
        scan, body, view = (as_scan(data[name]).oriented() for name in ("image", "outline", "view"))
        # An MR that was resampled or cropped is 0 beyond what it saw.
        seen = fill_holes(np.nan_to_num(scan.values) != 0) if self.modality == "mr" else view.values > 0
        name = data[key].meta.get("filename_or_obj", "The CT")
        with plain_errors(name):
            ct, regions = examined(as_scan(data[key]).oriented())
        moving = Volume.of(ct, regions.values >= Region.BODY, regions.values > Region.UNSEEN, "ct")
        starts = self._starts(data)

        logger.info("Registering the CT.")
        aligner = Aligner(Volume.of(scan, body.values & seen, seen, self.modality), moving, self.modality == "mr")
        alignment = aligner.rigid(starts)
        faults = alignment.quality.faults(self.min_quality)  # a deformation could make any two scans look alike
        are_dicom = all(f"{one}_origin" in data for one in ("image", key))  # only a conversion flips a scan
        if not (faults or are_dicom or self.min_quality == 0) and aligner.fits_better_mirrored(alignment):
            faults = ["the CT fits better with left and right swapped, so one of the scans is mirrored"]
        if faults and self.strict:
            raise Refusal(
                f"{name} does not register to the scan: {' and '.join(faults)}. Give this patient's CT of the same "
                "body part. synthct prepare draws the attempt, and --min-quality lowers the bar."
            )
        if self.deformable and not faults:
            alignment = aligner.deformed(alignment)

        affine, shape = _extended(scan, moving, alignment.mapping) if self.extend else (scan.affine, scan.values.shape)
        check_shape(Path(name), shape)
        moved, moved_regions = (
            warp(one, affine, shape, fill, alignment.mapping) for one, fill in ((ct, AIR_HU), (regions, 0))
        )
        moved.values[moved_regions.values == Region.UNSEEN] = AIR_HU
        axcodes = as_scan(data["image"]).axcodes
        return {
            **data,
            "registered": as_tensor(moved.oriented(axcodes)),
            "registered_regions": as_tensor(moved_regions.oriented(axcodes)),
            "registration": {**alignment.report(), "summary": str(alignment), "faults": faults},
        }

    def _starts(self, data: Data) -> list[tuple[str, np.ndarray]]:
        keys, given = ("image", self.keys[0]), data.get("registration_file")
        origins = (Origin.from_json(data.get(f"{key}_origin")) for key in keys)
        fixed, moving = (origin.attributes.get("FrameOfReferenceUID") if origin else None for origin in origins)
        matrices: list[np.ndarray] = []
        if fixed and moving and fixed != moving:
            paths = [Path(data[key].meta["filename_or_obj"]).absolute() for key in keys]
            beside = [paths[0].parent] * (paths[0] != paths[1] and paths[0].parent == paths[1].parent)
            for places in [[Path(given)]] if given else [paths, beside]:
                with suppress(Refusal, PermissionError):  # the folder above may be anything
                    matrices = matrices or find_registrations(places, fixed, moving)
        if given and not matrices:
            raise Refusal(
                f"{given} holds no rigid DICOM registration between two frames of reference that these scans have. "
                "Give the one that belongs to them, or leave out --registration."
            )
        as_stored = "shared frame of reference" if fixed and fixed == moving else "stored positions"
        return [*(("registration object", matrix) for matrix in matrices[:MOST_REGISTRATIONS]), (as_stored, np.eye(4))]


def examined(ct: Scan) -> tuple[Scan, Scan]:
    """A CT without padding or unknown values, and its regions."""
    body = outline_ct(ct)
    refuse_gaps(int((body & ~np.isfinite(ct.values)).sum()))
    ct = Scan(np.where(np.isfinite(ct.values) & (ct.values >= -1024), ct.values, np.float32(AIR_HU)), ct.affine)
    seen = field_of_view(ct, flat_back=True)
    body &= seen
    cut = find_cut(body, field_of_view(ct), ct.spacing_mm).across
    return ct, Scan(seen.astype(np.uint8) + body + cut, ct.affine)


def _extended(scan: Scan, ct: Volume, mapping: Mapping) -> tuple[np.ndarray, tuple[int, ...]]:
    indices = (np.linalg.inv(mapping.matrix @ scan.affine) @ ct.points(200_000))[:3]
    beyond = np.array([-indices.min(axis=1), indices.max(axis=1) + 1 - scan.values.shape])
    margin = np.array([1, 1, 0]) * OVERHANG_MM / scan.spacing_mm
    # Any overhang at the side would cut the body.
    added = np.where(beyond * scan.spacing_mm > (0, 0, OVERHANG_MM), np.rint(beyond + margin), 0).astype(int)
    affine = scan.affine.copy()
    affine[:, 3] = scan.affine @ (*-added[0], 1)
    return affine, tuple(int(n) for n in added.sum(axis=0) + scan.values.shape)
