"""The stages' losses.

Each takes a ``(B, 1, H, W)`` output and a ``(B, 2, H, W)`` target, whose second channel marks the
pixels that count. Each gives one value per crop, so that a batch may be split without changing its gradient.
"""

from pathlib import Path

import torch
from torch import nn

from scripts.cbct2ct.vgg import VGGFeatures, load_vgg
from synthct.checks import check_number


def _counted_mean(error: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    counted = target[:, 1:]
    return (error * counted).sum((1, 2, 3)) / counted.sum((1, 2, 3)).clamp(min=1)


def masked_l1(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return _counted_mean((output - target[:, :1]).abs(), target)


def masked_mse(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return _counted_mean((output - target[:, :1]).square(), target)


class PerceptualLoss(nn.Module):
    """L1 plus the difference in VGG16's features. The L1 stays, because features do not fix absolute HU.

    Args:
        vgg_file: Pretrained VGG16 weights. By default ``load`` downloads them.
    """

    features: VGGFeatures

    def __init__(self, vgg_file: Path | None = None, feature_weight: float = 0.05) -> None:
        super().__init__()
        check_number("feature_weight", feature_weight, 0)
        self.vgg_file, self.feature_weight = vgg_file, feature_weight

    def load(self, device: torch.device) -> None:
        self.features = load_vgg(self.vgg_file).to(device)

    def forward(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        label = target[:, :1]
        # Where a pixel does not count, the output is taken to be right.
        pairs = zip(self.features(torch.where(target[:, 1:] > 0, output, label)), self.features(label), strict=True)
        distances = [(ours.float() - theirs.float()).abs().mean((1, 2, 3)) for ours, theirs in pairs]
        return masked_l1(output, target) + self.feature_weight * torch.stack(distances).mean(0)
