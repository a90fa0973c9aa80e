"""The way from an MR to the cubes that a network takes, and the way back to HU on the MR's own grid."""

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from synthct.anatomy.mr import top_signal
from synthct.errors import Refusal
from synthct.geometry import Scan, cubic_grid, flat_grid, resample
from synthct.io.limits import MAX_CUBES, check_resampled
from synthct.transforms.tensors import Data, as_scan, as_tensor, in_order_of

BORDER_VOXELS = 4


class NormalizeMRd(MapTransform):
    """Map the signal inside ``body`` to 0..1, and all else to 0.

    Args:
        top: The signal that maps to 1. By default it is the scan's own, so the scan's scale does not matter.
    """

    def __init__(self, top: float | None = None) -> None:
        super().__init__(("image", "body"))
        self.top = top

    def __call__(self, data: Data) -> Data:
        scan, body = (as_scan(data[key]) for key in self.keys)
        own = top_signal(scan.values, body.values)
        if self.top is not None and not 0.1 < own / self.top < 3:
            raise Refusal(
                f"The MR's signal reaches {own:.4g}, but the model has the fixed range 0..{self.top:g}. "
                "Give a scan on that scale, or use a model that was trained without mr_top."
            )
        values = np.where(body.values, np.nan_to_num(scan.values / np.float32(self.top or own)).clip(0, 1), 0)
        return {**data, "image": in_order_of(data["image"], Scan(values.astype(np.float32), scan.affine))}


class ToCubesd(MapTransform):
    """Resample to cubes along the patient's LPS axes, around ``body`` with a border of zeros.

    The grid depends on where the body is and on nothing else, so neither on the plane of acquisition nor on
    how much air a file holds. A single slice stays one, in its own plane.
    """

    def __init__(self, keys: KeysCollection, spacing_mm: float, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.spacing_mm = spacing_mm

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        body = as_scan(data["body"]).oriented()
        affine, shape = (flat_grid if body.is_slice else cubic_grid)(body, self.spacing_mm)
        borders = BORDER_VOXELS * np.not_equal(body.values.shape, 1)
        affine[:, 3] -= affine[:, :3] @ borders
        shape = tuple((shape + 2 * borders).tolist())
        check_resampled(shape, self.spacing_mm, MAX_CUBES)
        for key in self.key_iterator(data):
            data[key] = as_tensor(resample(as_scan(data[key]).oriented(), affine, shape))
        return data


class FromCubesd(MapTransform):
    """Resample ``pred``, which lies where ``image`` does, onto the grid that ``mask`` has kept."""

    def __init__(self) -> None:
        super().__init__(("pred", "image", "mask"))

    def __call__(self, data: Data) -> Data:
        cubes = Scan(np.asarray(data["pred"][0].detach().cpu()), as_scan(data["image"]).affine)
        own = as_scan(data["mask"]).oriented()
        return {**data, "pred": in_order_of(data["mask"], resample(cubes, own.affine, own.values.shape))}
