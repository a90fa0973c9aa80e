"""The way from a scan in HU to the slices that a network takes, and the way back."""

from monai.transforms import (
    BorderPadd,
    Compose,
    ConcatItemsd,
    CopyItemsd,
    CropForegroundd,
    DivisiblePadd,
    Invertd,
    Orientationd,
    SpatialPadd,
    Transform,
)

from synthct.geometry import AXIAL
from synthct.model import Slicing
from synthct.transforms.intensity import NormalizeHUd, RestoreHUd
from synthct.transforms.outline import FillOutsided
from synthct.transforms.resample import ResampleSlicesd, RestoreDetaild

BORDER_PIXELS = 2


def to_slices(slicing: Slicing) -> list[Transform]:
    """``image`` in HU with air outside ``body``, to axial slices in 0..1 at the model's pixel size.

    Cropping to the body makes the result independent of how much air a file holds. ``source`` keeps
    the normalised scan on its own grid.
    """
    return [NormalizeHUd("image", slicing.window_hu), CopyItemsd("image", names="source"), *regridding(slicing)]


def regridding(slicing: Slicing) -> list[Transform]:
    """The spatial part of ``to_slices``. It crops by the first channel of ``image``, and pads with 0, which is air."""
    return [
        Orientationd("image", AXIAL, labels=(("L", "R"), ("P", "A"), ("I", "S"))),
        CropForegroundd("image", "image", channel_indices=0, start_coord_key=None, end_coord_key=None),
        ResampleSlicesd("image", slicing.spacing_mm),
        BorderPadd("image", (BORDER_PIXELS, BORDER_PIXELS, 0)),
        SpatialPadd("image", (slicing.crop_pixels, slicing.crop_pixels, -1)),
        DivisiblePadd("image", (8, 8, 1)),
    ]


def postprocessing(slicing: Slicing, preprocessing: Compose) -> Compose:
    """The network's output at ``pred`` to float32 HU on the scan's own grid, with air outside ``mask``."""
    return Compose(
        [
            ConcatItemsd(("pred", "image"), "pred"),
            Invertd("pred", preprocessing, orig_keys="image", nearest_interp=False),
            RestoreDetaild("pred", "source"),
            RestoreHUd("pred", slicing.window_hu),
            FillOutsided("pred", "mask"),
        ]
    )
