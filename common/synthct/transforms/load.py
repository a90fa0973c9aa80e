"""Reading scans and masks into a data dictionary."""

import logging
from pathlib import Path

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from synthct.io.scans import read_counterpart, read_mask, read_scan
from synthct.transforms.tensors import Data, as_scan, as_tensor, with_values

logger = logging.getLogger(__name__)


class LoadScand(MapTransform):
    """Replace each path by its scan, in true values and in the file's own voxel order."""

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            path = Path(data[key])
            scan = read_scan(path)
            if np.array_equal(np.abs(scan.affine), np.eye(4)):
                logger.warning(
                    f"{path} has 1 mm voxels at the origin, as a file has when its geometry was lost. "
                    "If that is not the scan's true geometry, the result is wrong: convert it again."
                )
            data[key] = as_tensor(scan)
            data[key].meta["filename_or_obj"] = str(path)
        return data


class LoadCounterpartd(MapTransform):
    """Replace each path by its scan, which must have the voxels of the scan at ``like_key``, in any axis order."""

    read = staticmethod(read_counterpart)

    def __init__(self, keys: KeysCollection, like_key: str = "image", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.like_key = like_key

    def __call__(self, data: Data) -> Data:
        data, like = dict(data), data[self.like_key]
        for key in self.key_iterator(data):
            data[key] = with_values(like, self.read(Path(data[key]), as_scan(like)))
        return data


class LoadMaskd(LoadCounterpartd):
    """Replace each path by a boolean mask, resampled by position onto the grid of the scan at ``like_key``."""

    read = staticmethod(read_mask)
