"""The modality-independent neighbourhood descriptor, which structure-constrained CycleGAN preserves."""

import torch
from torch.nn import functional as F

REACH = 4  # a 9×9 search region
PATCH = 7
SIGMA = 2.0


def mind(image: torch.Tensor) -> torch.Tensor:
    """``(B, 1, H, W)`` to ``(B, 81, H, W)``: how much each pixel's patch resembles those around it, from 0 to 1."""
    with torch.autocast(image.device.type, enabled=False):  # half precision would lose the faint differences
        image, side = image.float(), 2 * REACH + 1
        shifted = F.unfold(F.pad(image, [REACH] * 4, "replicate"), side).unflatten(2, image.shape[2:])
        kernel = torch.exp(-((torch.arange(PATCH, device=image.device) - PATCH // 2) ** 2) / (2 * SIGMA**2))
        kernel = (kernel / kernel.sum()).repeat(side**2, 1, 1, 1)
        distance = F.pad((shifted - image) ** 2, [PATCH // 2] * 4, "replicate")
        distance = F.conv2d(F.conv2d(distance, kernel, groups=side**2), kernel.transpose(2, 3), groups=side**2)
        centre = side**2 // 2
        variance = distance[:, [centre - side, centre - 1, centre + 1, centre + side]].mean(1, keepdim=True)
        return torch.exp(-distance / (variance + 1e-6))
