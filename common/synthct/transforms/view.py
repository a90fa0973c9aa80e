"""A field of view that cuts the body: noticing it, and filling in the rest."""

import numpy as np
from monai.transforms import MapTransform

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.anatomy.completion import Voxel, completed
from synthct.anatomy.masks import widened
from synthct.anatomy.view import SMALLEST_CUT_MM2, field_of_view, find_cut
from synthct.geometry import Scan, bounding_box
from synthct.transforms.register import Region
from synthct.transforms.tensors import Data, as_axial, as_scan, as_tensor, in_order_of

RIM_MM = 20.0


class MarkFieldOfViewd(MapTransform):
    """Mark at ``view`` what was seen, limit ``mask`` to that, and say at ``truncation`` how the body is cut, if it is.

    It follows ``OutlineBodyd``. An MR's background may be blanked, so there only the grid's sides count as a cut.
    """

    def __init__(self, modality: str, key: str = "image") -> None:
        super().__init__((key, "outline", "mask"))
        self.modality = modality

    def __call__(self, data: Data) -> Data:
        scan, outline, mask = (as_axial(data[key]) for key in self.keys)
        seen = np.ones_like(outline.values) if self.modality == "mr" else field_of_view(scan)
        body = outline.values & seen
        marks = {"view": seen.view(np.uint8), "mask": mask.values & seen}
        return {
            **data,
            **{key: in_order_of(data["mask"], Scan(values, scan.affine)) for key, values in marks.items()},
            "truncation": "" if scan.is_slice else find_cut(body, seen, scan.spacing_mm).describe(body),
        }


class CompleteFromCTd(MapTransform):
    """Fill ``pred`` in beyond ``view`` from the CT that ``RegisterCTd`` left, on whose grid the result lies.

    ``view`` then holds each voxel's source, ``completion`` tells in words what was done, and ``truncation`` what the
    CT did not see either. Without a registered CT, nothing changes.
    """

    def __init__(self, key: str = "pred") -> None:
        super().__init__((key, "view", "outline", "mask"))

    def __call__(self, data: Data) -> Data:
        if "registered" not in data:
            return data
        ct, regions = (as_scan(data[key]).oriented() for key in ("registered", "registered_regions"))
        own = [as_scan(data[key]).oriented() for key in self.keys]
        before = np.rint(np.linalg.solve(ct.affine, own[0].affine[:, 3])[:3]).astype(int)
        padding = np.column_stack([before, np.subtract(ct.values.shape, own[0].values.shape) - before])
        sct = Scan(np.pad(own[0].values, padding, constant_values=OUTSIDE_HU), ct.affine)
        seen, outline, mask = (np.pad(one.values > 0, padding) for one in own[1:])

        # At the rim of the view, tissue fades to nothing or a user's mask ends. That would leave a ring of air.
        box, ct_body = bounding_box(seen, 1), regions.values >= Region.BODY
        kept = outline[box] & mask[box]
        rim = widened(ct_body[box] & ~seen[box], RIM_MM, ct.spacing_mm) | ~kept.any(axis=(0, 1))
        seen[box] &= ~(rim & ct_body[box] & ~kept)
        sources = completed(sct, seen, ct.values, regions.values > Region.UNSEEN, ct_body)

        body = outline & seen
        truncation = find_cut(body, sources != Voxel.UNSEEN, ct.spacing_mm).describe(body)
        if (
            not truncation
            and ((regions.values == Region.CUT) & ~seen).sum() * ct.spacing_mm[1:].prod() > SMALLEST_CUT_MM2
        ):
            truncation = "the body is cut off at the side in the planning CT too"
        share = (sources[sct.values > OUTSIDE_HU] == Voxel.PLANNING_CT).mean()
        axcodes = as_scan(data["view"]).axcodes
        return {
            **data,
            self.keys[0]: as_tensor(sct.oriented(axcodes)),
            "view": as_tensor(Scan(sources, ct.affine).oriented(axcodes)),
            "truncation": truncation,
            "completion": f"{share:.0%} of the body is the planning CT's ({data['registration']['summary']})",
        }
