"""From stored values to HU, to what a network takes, and back."""

from collections.abc import Sequence

from monai.config import KeysCollection
from monai.transforms import MapTransform, ScaleIntensityRanged, Transform

from synthct.anatomy.calibration import to_hu
from synthct.transforms.tensors import Data, as_axial, in_order_of


class CorrectAirOffsetd(MapTransform):
    """Shift a CBCT so that its air is at −1000 HU. A scan whose scale cannot be told is refused.

    Args:
        air_value: The value that air has in the scan. By default it is told from the scan.
    """

    def __init__(self, keys: KeysCollection, air_value: float | None = None) -> None:
        super().__init__(keys)
        self.air_value = air_value

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            data[key] = in_order_of(data[key], to_hu(as_axial(data[key]), self.air_value))
        return data


class NormalizeHUd(ScaleIntensityRanged):
    """Clip HU to a fixed window and map that to 0..1, so that metal changes no other tissue's value."""

    def __init__(self, keys: KeysCollection, window_hu: Sequence[float], allow_missing_keys: bool = False) -> None:
        super().__init__(keys, window_hu[0], window_hu[1], 0.0, 1.0, clip=True, allow_missing_keys=allow_missing_keys)


class RestoreHUd(ScaleIntensityRanged):
    """Map 0..1 back to the window in HU, and clip to it."""

    def __init__(self, keys: KeysCollection, window_hu: Sequence[float]) -> None:
        super().__init__(keys, 0.0, 1.0, window_hu[0], window_hu[1], clip=True)


class KeepFloatd(Transform):
    """Tell MONAI Label that the result is in floating point. It would write HU as bytes, like a segmentation."""

    def __call__(self, data: Data) -> Data:
        return {**data, "result_dtype": "float32"}
