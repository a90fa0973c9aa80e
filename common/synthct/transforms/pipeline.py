"""The way from a scan in HU to the slices that a network takes, and the way back."""

from collections.abc import Mapping

from monai.transforms import BorderPadd, Compose, ConcatItemsd, DivisiblePadd, Invertd, SpatialPadd, Transform

from synthct.slicing import Slicing
from synthct.transforms.intensity import KeepFloatd
from synthct.transforms.resample import FromSlicesd, ToSlicesd
from synthct.transforms.steady import SteadyCorrectiond

BORDER_PIXELS = 2


def to_slices(slicing: Slicing, keys: Mapping[str, str] | None = None, for_crops: bool = False) -> list[Transform]:
    """``image`` in HU with air outside ``body``, to axial slices in 0..1 at the model's pixel size, padded with air.

    Cropping to the body makes the result independent of how much air a file holds, and spares the network that air.

    Args:
        keys: As for ``ToSlicesd``. By default, what ``postprocessing`` needs.
        for_crops: Training will cut its crops from them.
    """
    keys = keys or {"image": "image", "share": "body"}
    # A network that keeps detail has large crops, and is built so that the air around the body changes nothing.
    least = 16 if slicing.keeps_detail and not for_crops else slicing.crop_pixels
    return [
        ToSlicesd(keys, slicing),
        BorderPadd(tuple(keys), (BORDER_PIXELS, BORDER_PIXELS, 0)),
        SpatialPadd(tuple(keys), (least, least, -1)),
        DivisiblePadd(tuple(keys), (8, 8, 1)),
    ]


def postprocessing(slicing: Slicing, preprocessing: Compose) -> Compose:
    """The network's output at ``pred`` to float32 HU on the scan's own grid, with air outside ``mask``."""
    return Compose(
        [
            *[SteadyCorrectiond(slicing)] * slicing.keeps_detail,
            ConcatItemsd(("pred", "image", "share"), "pred"),
            Invertd("pred", preprocessing, orig_keys="image", nearest_interp=False),
            FromSlicesd(slicing),
            KeepFloatd(),
        ]
    )
