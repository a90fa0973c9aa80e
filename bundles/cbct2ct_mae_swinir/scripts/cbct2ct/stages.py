"""The paper's two kinds of stage, and their augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from monai.transforms import Compose, RandFlipd, RandRotate90d, Transform
from torch import nn

from scripts.cbct2ct.augment import RandDenseSpotd, RandGasPocketd, RandRegiond, RandWarpd
from scripts.cbct2ct.imitate import RandImitateCBCTd, RandNarrowViewd
from scripts.cbct2ct.losses import PerceptualLoss
from scripts.cbct2ct.pretraining import HidePatchesd, MaskedAutoencoder
from scripts.cbct2ct.residual import ResidualNetwork
from scripts.cbct2ct.swinir import SwinIR
from scripts.cbct2ct.two_stage import TwoStageNetwork
from synthct.checks import check_number
from synthct.errors import Refusal
from synthct.model_files import PRETRAINING
from synthct.slicing import Slicing
from synthct.training.crops import Crops
from synthct.training.stacks import Stack
from synthct.training.stage import Task
from synthct.training.trainer import SupervisedStage
from synthct.transforms.shade import RandShaded


@dataclass
class Pretraining(SupervisedStage):
    paired: ClassVar[bool] = False
    purpose: ClassVar[str] = PRETRAINING

    def prepare(self, network: nn.Module) -> None:
        if not isinstance(_pretrained_part(network), SwinIR):
            raise Refusal("Masked pretraining needs a Swin network. Leave pretrain out of the stages.")

    def begin(self, network: nn.Module, makes_ct: bool) -> nn.Module:
        swin = _pretrained_part(network)
        assert isinstance(swin, SwinIR)
        return MaskedAutoencoder(swin)

    def crops(self, task: Task, stacks: Sequence[Stack], count: int) -> Crops:
        crops = super().crops(task, stacks, count)
        if isinstance(task.network, TwoStageNetwork):  # its fine stage needs no whole slices
            crops.size = min(crops.size, task.network.window)
        return crops


def _pretrained_part(network: nn.Module) -> nn.Module:
    return network.fine if isinstance(network, TwoStageNetwork) else network


@dataclass
class Finetuning(SupervisedStage):
    def prepare(self, network: nn.Module) -> None:
        if isinstance(self.loss, PerceptualLoss):
            self.loss.load(next(network.parameters()).device)

    def begin(self, network: nn.Module, makes_ct: bool) -> nn.Module:
        assert isinstance(network, ResidualNetwork)
        if not makes_ct:  # a pretrained head predicts the whole image, which the global residual would double
            network.start_as_identity()
        return network


def pretraining_augmentation(flips: bool, patch_pixels: int, hidden_share: float) -> Compose:
    return Compose([*_flips(["image"]) * flips, HidePatchesd(patch_pixels, hidden_share)])


def pair_augmentation(
    slicing: Slicing,
    flips: bool,
    warp: float,
    shading: float,
    inserts: float,
    imitation: float = 0.0,
    narrowing: float = 0.0,
) -> Compose:
    """The paper's flips and quarter turns, and more for small cohorts. 0 turns any of those off.

    Args:
        warp: The largest relative zoom, and the largest rotation in radians.
        shading: The strength of ``RandShaded``.
        inserts: The share of crops that get a drawn pocket of gas, and alike for a dense spot and another region.
        imitation: The share of crops whose CBCT is simulated from their CT.
        narrowing: The share of crops that are cut to a narrow field of view.
    """
    check_number("warp", warp, 0, 0.5)
    check_number("shading", shading, 0, 1)
    check_number("inserts", inserts, 0, 1)
    check_number("imitation", imitation, 0, 1)
    check_number("narrowing", narrowing, 0, 1)
    keys = ["image", "label", "counted"]
    steps: list[Transform] = [RandImitateCBCTd(slicing, imitation)] if imitation else []
    if narrowing:
        steps.append(RandNarrowViewd(slicing, narrowing))
    steps += _flips(keys) * flips
    if warp:
        steps.append(RandWarpd(keys, warp, 0.7))
    if inserts:
        steps += [kind(slicing, inserts) for kind in (RandGasPocketd, RandDenseSpotd, RandRegiond)]
    if shading:
        steps.append(RandShaded("image", shading, 0.8))
    return Compose(steps)


def _flips(keys: list[str]) -> list[Transform]:
    return [RandFlipd(keys, 0.5, 0), RandFlipd(keys, 0.5, 1), RandRotate90d(keys, 0.75)]
