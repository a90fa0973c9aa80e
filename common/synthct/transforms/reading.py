"""The first steps for any CBCT or MR: from paths to an outlined scan."""

from monai.transforms import MapTransform, Transform

from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import AIR_HU
from synthct.anatomy.masks import widened
from synthct.anatomy.mr import outline_mr
from synthct.anatomy.tissues import METAL_HU
from synthct.checks import check_number
from synthct.geometry import Scan
from synthct.qa.grid import Coarse
from synthct.slabs import slabs
from synthct.transforms.intensity import CorrectAirOffsetd
from synthct.transforms.load import LoadMaskd, LoadScand
from synthct.transforms.outline import OutlineBodyd
from synthct.transforms.tensors import Data, as_axial, as_tensor
from synthct.transforms.view import MarkFieldOfViewd

RIM_MM = 8.0


def outlining(modality: str, air_value: float | None = None, may_be_slice: bool = False) -> list[Transform]:
    """From the paths ``image`` and, optionally, ``mask`` and ``planning_ct``. A CBCT is brought to HU."""
    if air_value is not None:
        check_number("air_value", air_value, -32768, 65535)
    return [
        LoadScand("image", modality, may_be_slice=may_be_slice),
        LoadScand("planning_ct", "ct", allow_missing_keys=True),
        LoadMaskd("mask", allow_missing_keys=True),
        *[CorrectAirOffsetd("image", air_value)] * (modality == "cbct"),
        OutlineBodyd(outline_body if modality == "cbct" else outline_mr),
    ]


def source_reading(modality: str, air_value: float | None = None, may_be_slice: bool = False) -> list[Transform]:
    """The same, and then all that a synthetic CT of the scan will be checked against."""
    return [*outlining(modality, air_value, may_be_slice), MarkFieldOfViewd(modality), KeepOverviewd(modality)]


class KeepOverviewd(MapTransform):
    """Keep a small copy of ``image`` at ``overview``, and at ``metal_ml`` what the copy is too coarse to show."""

    def __init__(self, modality: str) -> None:
        super().__init__(("image", "outline"))
        self.is_mr = modality == "mr"

    def __call__(self, data: Data) -> Data:
        scan, outline = (as_axial(data[key]) for key in self.keys)
        if scan.is_slice:
            return data
        grid, parts = Coarse.around(outline), [] if self.is_mr else slabs(scan.values.shape)
        dense = ((part, scan.values[..., part] >= METAL_HU) for part in parts)
        # The rim of a view that cuts the body can be as bright as metal.
        metal = sum(
            int((at & ~widened(~outline.values[..., k], RIM_MM, scan.spacing_mm)).sum()) for k, at in dense if at.any()
        )
        overview = Scan(grid.means(scan, 0 if self.is_mr else AIR_HU), grid.affine)
        return {**data, "overview": as_tensor(overview), "metal_ml": float(metal * scan.spacing_mm.prod() / 1000)}
