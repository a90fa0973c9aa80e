"""Reading scans and masks into a data dictionary."""

from collections.abc import Hashable
from pathlib import Path

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from synthct.dicom.origin import Origin
from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.io.scans import Located, locate_scan, read_counterpart, read_mask
from synthct.transforms.tensors import Data, as_scan, as_tensor, with_values

SHOWN = {"CT": "a CT or a CBCT", "MR": "an MR"}


def locate(data: Data, key: Hashable, may_be_slice: bool = False) -> Located:
    """The scan at the path at ``key``. In a folder of several, it is the DICOM series at ``KEY_series``."""
    series = data.get(f"{key}_series")
    option = "--series" if key == "image" else "--ct-series"
    return locate_scan(Path(data[key]), None if series is None else str(series), option, may_be_slice)


class LoadScand(MapTransform):
    """Replace each path, of a DICOM folder or a file, by its scan, in true values and in its own voxel order.

    A DICOM scan's patient and study go to ``KEY_origin``. Scans of different patients in one dictionary are refused.

    Args:
        modality: ``cbct``, ``ct`` or ``mr``. A DICOM series that says otherwise is refused, and so is one of our
            synthetic CTs as a CBCT or an MR.
        may_be_slice: Take a file that is one voxel thick.
    """

    def __init__(
        self,
        keys: KeysCollection,
        modality: str | None = None,
        allow_missing_keys: bool = False,
        may_be_slice: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.modality = modality and ("MR" if modality == "mr" else "CT")
        self.is_source, self.may_be_slice = modality in ("cbct", "mr"), may_be_slice

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            path, located = Path(data[key]), locate(data, key, self.may_be_slice)
            if origin := located.origin:
                if self.modality not in (None, origin.modality):
                    raise Refusal(
                        f"{path} is {SHOWN[origin.modality]}, by its header, and {SHOWN[str(self.modality)]} is "
                        "needed here. Give the right scan, or choose the other of cbct and mr."
                    )
                _require_one_patient(data, path, origin)
                data[f"{key}_origin"] = origin.to_json()
            if located.is_synthetic and self.is_source:
                raise Refusal(f"{path} is a synthetic CT, by its header. Give the scan that it was made from.")
            scan = located.read()
            if not origin and _has_lost_geometry(scan):
                raise Refusal(
                    f"{path} has 1 mm voxels at the origin, as a file has when its geometry was lost, so its size and "
                    "its sides are unknown. Convert it again from the original. If it is true, give it another origin."
                )
            data[key] = as_tensor(scan)
            data[key].meta["filename_or_obj"] = str(path)
        return data


def _has_lost_geometry(scan: Scan) -> bool:
    """Whether it has a bare array's affine, in any axis order. A single slice is only ever scored, which needs none."""
    return not scan.is_slice and bool(
        np.isin(np.abs(scan.affine[:3, :3]), (0, 1)).all() and not scan.affine[:3, 3].any()
    )


def _require_one_patient(data: Data, path: Path, origin: Origin | None) -> None:
    for other in (Origin.from_json(text) for key, text in data.items() if str(key).endswith("_origin")):
        if origin and other and (differences := origin.differences_from(other)):
            raise Refusal(
                f"{path} is another patient's than the scan that it is to go with: the {' and '.join(differences)} "
                "differ. Give one patient's scans. If they are, give both the same identity, or convert one first."
            )


class LoadCounterpartd(MapTransform):
    """Replace each path by its scan, which must have the voxels of the scan at ``like_key``, in any axis order."""

    read = staticmethod(read_counterpart)

    def __init__(self, keys: KeysCollection, like_key: str = "image", allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.like_key = like_key

    def __call__(self, data: Data) -> Data:
        data, like = dict(data), data[self.like_key]
        for key in self.key_iterator(data):
            _require_one_patient(data, Path(data[key]), locate(data, key).origin)
            data[key] = with_values(like, self.read(Path(data[key]), as_scan(like)))
        return data


class LoadMaskd(LoadCounterpartd):
    """Replace each path by a boolean mask, resampled by position onto the grid of the scan at ``like_key``."""

    read = staticmethod(read_mask)
