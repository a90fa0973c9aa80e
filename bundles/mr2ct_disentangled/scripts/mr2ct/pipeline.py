"""How this bundle reads an MR, and how its result gets back."""

from collections.abc import Sequence

import torch
from monai.transforms import Compose, Transform

from scripts.mr2ct.disentangled import Disentangled, WithCode
from synthct.checks import check_number
from synthct.errors import Refusal
from synthct.inferer import PlanesInferer
from synthct.model import Model
from synthct.predicting.predictor import Predictor
from synthct.slicing import CubicSlicing
from synthct.transforms.cubes import FromCubesd, NormalizeMRd, ToCubesd
from synthct.transforms.intensity import KeepFloatd, RestoreHUd
from synthct.transforms.outline import FillOutsided
from synthct.transforms.reading import source_reading


def reading() -> Compose:
    """The paths ``image`` and, optionally, ``mask``, to an MR with its outline."""
    return Compose(source_reading("mr", may_be_slice=True))


def preprocessing(slicing: CubicSlicing) -> Compose:
    """The same paths to the cubes that a network takes."""
    return Compose([*reading().transforms, *_to_cubes(slicing)])


def postprocessing(slicing: CubicSlicing) -> Compose:
    """The network's output at ``pred`` to float32 HU on the MR's own grid, with air outside ``mask``."""
    return Compose([FromCubesd(), RestoreHUd("pred", slicing.window_hu), FillOutsided("pred", "mask"), KeepFloatd()])


def trained_network(model: Model) -> torch.nn.Module:
    if isinstance(model.network, Disentangled) and not model.network.code_count:
        raise Refusal(f"The model {model.label} has no CT appearance code, so it makes no CT. Use another model.")
    return model.network


def members(models: Sequence[Model], appearance_codes: int | None, mixed_precision: bool) -> list[Predictor]:
    """What an ensemble runs on a scan after ``reading``: each model with the first so many of its stored codes."""
    if appearance_codes is None:
        appearance_codes = 3 if len(models) == 1 else 1
    check_number("appearance_codes", appearance_codes, 1, whole=True)
    predictors = []
    for model in models:
        network, slicing = trained_network(model), model.slicing
        networks = [network]
        if isinstance(network, Disentangled):
            networks = [WithCode(network, code) for code in range(min(appearance_codes, int(network.code_count)))]
        inferer = PlanesInferer(slicing.planes, mixed_precision, progress=True)
        predictors += [
            Predictor(Compose(_to_cubes(slicing)), one, inferer, postprocessing(slicing)) for one in networks
        ]
    return predictors


def _to_cubes(slicing: CubicSlicing) -> list[Transform]:
    return [NormalizeMRd(slicing.mr_top), ToCubesd("image", slicing.spacing_mm)]
