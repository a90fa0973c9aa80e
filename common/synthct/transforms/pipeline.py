"""The way from a scan in HU to the slices that a network takes, and the way back."""

import torch
from monai.transforms import (
    BorderPadd,
    CastToTyped,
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
from synthct.slicing import Slicing
from synthct.transforms.intensity import NormalizeHUd, RestoreHUd
from synthct.transforms.outline import FillOutsided
from synthct.transforms.resample import ResampleSlicesd, RestoreDetaild

BORDER_PIXELS = 2


def to_slices(slicing: Slicing) -> list[Transform]:
    """``image`` in HU with air outside ``body``, to axial slices in 0..1 at the model's pixel size.

    Cropping to the body makes the result independent of how much air a file holds. For the way back,
    ``source`` keeps the normalised scan on its own grid, and ``share`` has each new pixel's share of body.
    """
    return [
        NormalizeHUd("image", slicing.window_hu),
        CopyItemsd(("image", "body"), names=("source", "share")),
        CastToTyped("share", torch.float32),
        *regridding(("image", "share"), slicing),
    ]


def regridding(keys: tuple[str, ...], slicing: Slicing) -> list[Transform]:
    """The spatial part of ``to_slices``. It crops by the first channel of ``image``, and pads with 0, which is air."""
    return [
        Orientationd(keys, AXIAL, labels=(("L", "R"), ("P", "A"), ("I", "S"))),
        CropForegroundd(keys, "image", channel_indices=0, start_coord_key=None, end_coord_key=None),
        ResampleSlicesd(keys, slicing.spacing_mm),
        BorderPadd(keys, (BORDER_PIXELS, BORDER_PIXELS, 0)),
        SpatialPadd(keys, (slicing.crop_pixels, slicing.crop_pixels, -1)),
        DivisiblePadd(keys, (8, 8, 1)),
    ]


def postprocessing(slicing: Slicing, preprocessing: Compose) -> Compose:
    """The network's output at ``pred`` to float32 HU on the scan's own grid, with air outside ``mask``."""
    return Compose(
        [
            ConcatItemsd(("pred", "image", "share"), "pred"),
            Invertd("pred", preprocessing, orig_keys="image", nearest_interp=False),
            RestoreDetaild(slicing.window_hu),
            RestoreHUd("pred", slicing.window_hu),
            FillOutsided("pred", "mask"),
        ]
    )
