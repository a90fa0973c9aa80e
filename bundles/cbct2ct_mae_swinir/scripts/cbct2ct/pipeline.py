"""How this bundle reads a CBCT."""

from collections.abc import Sequence

from monai.inferers import Inferer
from monai.transforms import Compose

from synthct.checks import check_number
from synthct.model import Model
from synthct.predicting.predictor import Predictor
from synthct.slicing import Slicing
from synthct.transforms.align import AlignCTd
from synthct.transforms.load import LoadCounterpartd
from synthct.transforms.outline import FillOutsided, MarkComparabled
from synthct.transforms.pipeline import to_slices
from synthct.transforms.reading import outlining, source_reading
from synthct.transforms.register import RegisterCTd


def reading(air_value: float | None = None, min_quality: float | None = None) -> Compose:
    """The paths ``image`` and, optionally, ``mask`` and ``planning_ct``, to a CBCT in HU with air outside its body."""
    return Compose(
        [
            *source_reading("cbct", air_value),
            RegisterCTd("planning_ct", "cbct", extend=True, min_quality=min_quality),
            FillOutsided("image", "body"),
        ]
    )


def preprocessing(slicing: Slicing, air_value: float | None = None, min_quality: float | None = None) -> Compose:
    """The same paths to the slices that a network takes."""
    return Compose([*reading(air_value, min_quality).transforms, *to_slices(slicing)])


def members(models: Sequence[Model], inferer: Inferer) -> list[Predictor]:
    """What an ensemble runs on a scan after ``reading``."""
    return [Predictor.after_reading(model.slicing, model.network, inferer) for model in models]


def training_reading(air_value: float | None, exclude_moved_gas: bool, mask_margin_mm: float) -> Compose:
    """The outlined CBCT, and where there is a CT at ``label``, that too, aligned, and what is ``comparable``."""
    check_number("mask_margin_mm", mask_margin_mm, 0, 20)
    return Compose(
        [
            *outlining("cbct", air_value),
            LoadCounterpartd("label", allow_missing_keys=True),
            AlignCTd(),
            MarkComparabled(exclude_moved_gas, mask_margin_mm),
            FillOutsided(("image", "label"), "body", allow_missing_keys=True),
        ]
    )
