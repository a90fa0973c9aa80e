"""The steps from a registered CT to a training pair."""

import logging

import numpy as np
from monai.transforms import Compose, MapTransform
from scipy import ndimage

from synthct.anatomy.body import RIM_MM, outline_body
from synthct.anatomy.calibration import AIR_HU
from synthct.anatomy.masks import widened
from synthct.anatomy.mr import outline_mr
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, cropped
from synthct.preparation.face import face_on, find_brain
from synthct.transforms.intensity import CorrectAirOffsetd
from synthct.transforms.load import LoadScand
from synthct.transforms.outline import OutlineBodyd
from synthct.transforms.register import Region, RegisterCTd
from synthct.transforms.tensors import Data, as_scan, as_tensor, in_order_of
from synthct.transforms.view import MarkFieldOfViewd

PAIR = ("image", "registered", "mask")
SLACK_MM = 6.0  # by so much the two outlines may differ
MARGIN_MM = 10.0

logger = logging.getLogger(__name__)


def pairing(modality: str, deface: bool = False, deformable: bool = False, min_quality: float | None = None) -> Compose:
    """The paths ``image`` and ``ct`` to ``image``, ``registered`` and ``mask``, cropped and on one grid."""
    is_mr = modality == "mr"
    return Compose(
        [
            LoadScand("image", modality),
            LoadScand("ct", "ct"),
            *([] if is_mr else [CorrectAirOffsetd("image"), TrimBlankd("image")]),
            OutlineBodyd(outline_mr if is_mr else outline_body),
            MarkFieldOfViewd(modality),
            RegisterCTd("ct", modality, deformable, min_quality=min_quality, strict=False),
            MaskPaird(),
            Defaced(modality, deface),
            CropPaird(),
        ]
    )


class TrimBlankd(MapTransform):
    """Drop most of a CBCT's blank slices and margins, for speed. The grid's axis stays in its middle."""

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            own, scan = data[key], as_scan(data[key]).oriented()
            rows, columns, slices = bounding_box(scan.values > AIR_HU, (MARGIN_MM, MARGIN_MM, 1) / scan.spacing_mm)
            sides = [
                (min(one.start, n - one.stop), n) for one, n in zip((rows, columns), scan.values.shape, strict=False)
            ]
            box = (*(slice(spare, n - spare) for spare, n in sides), slices)
            data[key] = as_tensor(cropped(scan, box).oriented(as_scan(own).axcodes))
            data[key].meta["filename_or_obj"] = own.meta["filename_or_obj"]
        return data


class MaskPaird(MapTransform):
    """Set ``mask`` to the body that both scans show, less the rim of the field of view."""

    def __init__(self) -> None:
        super().__init__(("outline", "view", "registered_regions"))

    def __call__(self, data: Data) -> Data:
        outline, view, regions = (as_scan(data[key]).oriented() for key in self.keys)
        valid = (view.values > 0) & (regions.values > Region.UNSEEN)
        valid &= ~widened(view.values == 0, RIM_MM, view.spacing_mm)
        # A slice next to a blank one is partly blank itself.
        valid &= ndimage.binary_erosion(valid.any(axis=(0, 1)), border_value=1)
        mask = outline.values & valid & widened(regions.values >= Region.BODY, SLACK_MM, view.spacing_mm)
        return {**data, "mask": in_order_of(data["image"], Scan(mask, view.affine))}


class Defaced(MapTransform):
    """Turn the face into air in both scans, and take it out of the mask. It is found in the unmoved ``ct``.

    Args:
        enabled: If false, only warn when the CT shows a head.
    """

    def __init__(self, modality: str, enabled: bool = True) -> None:
        super().__init__(PAIR)
        self.air, self.enabled = (0 if modality == "mr" else AIR_HU, AIR_HU, False), enabled

    def __call__(self, data: Data) -> Data:
        brain = find_brain(as_scan(data["ct" if self.enabled else "registered"]).oriented())
        if not self.enabled:
            if brain:
                logger.warning("This is a head, and a face identifies a person. Pass --deface to remove it.")
            return data
        data, like = dict(data), as_scan(data["image"])
        face = face_on(like, LPS_TO_RAS @ np.linalg.inv(data["registration"]["ct_to_scan_lps"]) @ LPS_TO_RAS, brain)
        for key, air in zip(self.keys, self.air, strict=True):
            values = as_scan(data[key]).values
            data[key] = as_tensor(Scan(np.where(face, values.dtype.type(air), values), like.affine))
        return data


class CropPaird(MapTransform):
    """Crop to the mask with a margin in plane, and to its slices. An empty mask crops nothing."""

    def __init__(self) -> None:
        super().__init__(PAIR)

    def __call__(self, data: Data) -> Data:
        mask = as_scan(data["mask"]).oriented()
        if not mask.values.any():
            return data
        box, axcodes = (
            bounding_box(mask.values, (MARGIN_MM, MARGIN_MM, 0) / mask.spacing_mm),
            as_scan(data["mask"]).axcodes,
        )
        return {
            **data,
            **{k: as_tensor(cropped(as_scan(data[k]).oriented(), box).oriented(axcodes)) for k in self.keys},
        }
