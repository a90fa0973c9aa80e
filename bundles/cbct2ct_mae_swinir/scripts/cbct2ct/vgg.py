"""The first four blocks of VGG16, with weights trained on ImageNet."""

import logging
import pickle
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from torch import nn

from synthct.errors import Refusal

REPOSITORY, FILE = "timm/vgg16.tv_in1k", "model.safetensors"
BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512))
TAPS = (3, 8, 15, 22)

logger = logging.getLogger("synthct.vgg")


class VGGFeatures(nn.Module):
    """Takes ``(B, 1, H, W)`` in 0..1, and gives the last activations of each block."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        for block in BLOCKS:
            for outputs in block:
                layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()]
                inputs = outputs
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[:-1])

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        mean, deviation = image.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        values, taps = (image - mean) / deviation, []
        for index, layer in enumerate(self.features):
            values = layer(values)
            if index in TAPS:
                taps.append(values)
        return taps


def load_vgg(path: Path | None = None) -> VGGFeatures:
    """Frozen VGG16 features from timm's ``.safetensors`` or torchvision's ``.pth``; with no path, downloaded."""
    path, network = path or _download(), VGGFeatures()
    if not path.is_file():
        raise Refusal(f"The VGG weights {path} do not exist. Check vgg_file.")
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                weights = {name: file.get_tensor(name) for name in network.state_dict()}
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            weights = {name: stored[name] for name in network.state_dict()}
        network.load_state_dict(weights)
    except (SafetensorError, RuntimeError, LookupError, TypeError, EOFError, pickle.UnpicklingError):
        raise Refusal(f"{path} does not hold VGG16's weights. Give {FILE} of {REPOSITORY} on Hugging Face.") from None
    return network.requires_grad_(False).eval()


def _download() -> Path:
    if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE), str):
        logger.info(
            f"The perceptual loss uses VGG16 weights that were downloaded earlier from Hugging Face ({REPOSITORY})."
        )
        return Path(cached)
    logger.info(f"Downloading VGG16 weights for the perceptual loss from Hugging Face ({REPOSITORY}, 553 MB, once).")
    try:
        return Path(hf_hub_download(REPOSITORY, FILE))
    except Exception as error:  # the hub's client raises many kinds, for no network, a proxy or a full disk
        raise Refusal(
            f"VGG16 could not be downloaded ({type(error).__name__}). Fetch {FILE} of {REPOSITORY} "
            "elsewhere, and name it with --vgg-file (vgg_file in a config)."
        ) from None
