"""What every network of this bundle does around its layers."""

import torch
from torch import nn
from torch.nn import functional as F


class ResidualNetwork(nn.Module):
    """Maps ``(B, 1, H, W)`` slices in 0..1, of any size, to the same slices plus a learned correction.

    Args:
        multiple: The layers need both sides to be a multiple of this.
        gain: The layers see the image times this, and their output is divided by it. Soft tissue spans
            a few hundredths of 0..1, so a gain above 1 shortens a small network's training.
    """

    def __init__(self, multiple: int, gain: float) -> None:
        super().__init__()
        self.multiple = multiple
        self.gain = float(gain)

    def correction(self, padded: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def start_as_identity(self) -> None:
        """Zero the correction, so that training starts from the uncorrected scan."""
        raise NotImplementedError

    def use_checkpointing(self) -> None:
        """Recompute activations in the backward pass in place of storing them, where that saves much."""

    def pad(self, image: torch.Tensor) -> torch.Tensor:
        height, width = image.shape[-2], image.shape[-1]
        below, right = -height % self.multiple, -width % self.multiple
        return F.pad(image, [0, right, 0, below], "reflect" if below < height and right < width else "replicate")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        correction = self.correction(self.pad(image) * self.gain)[..., : image.shape[-2], : image.shape[-1]]
        # Summed in the image's precision: bfloat16 would round soft tissue to steps of 8 HU.
        return image + correction.to(image.dtype) / self.gain
