"""The first steps for any CBCT or MR: from paths to an outlined scan."""

import numpy as np
from monai.transforms import MapTransform, Transform

from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import AIR_HU
from synthct.anatomy.mr import outline_mr, top_signal
from synthct.checks import check_number
from synthct.geometry import Scan, cropped
from synthct.qa.grid import Coarse
from synthct.report.viewer import as_levels
from synthct.transforms.intensity import CorrectAirOffsetd
from synthct.transforms.load import LoadMaskd, LoadScand
from synthct.transforms.outline import OutlineBodyd
from synthct.transforms.tensors import Data, as_axial, as_tensor
from synthct.transforms.view import MarkFieldOfViewd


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
    """Keep two small copies of ``image``: coarse voxels at ``overview``, and its own as bytes at ``picture``."""

    def __init__(self, modality: str) -> None:
        super().__init__(("image", "outline"))
        self.is_mr = modality == "mr"

    def __call__(self, data: Data) -> Data:
        scan, outline = (as_axial(data[key]) for key in self.keys)
        if scan.is_slice:
            return data
        grid = Coarse.around(outline)
        overview = Scan(grid.means(scan, 0 if self.is_mr else AIR_HU), grid.affine)
        around = cropped(scan, grid.box)
        values = (
            around.values / np.float32(top_signal(around.values, outline.values[grid.box]))
            if self.is_mr
            else around.values
        )
        picture = Scan(as_levels(values, "mr" if self.is_mr else "hu"), around.affine)
        return {**data, "overview": as_tensor(overview), "picture": as_tensor(picture)}
