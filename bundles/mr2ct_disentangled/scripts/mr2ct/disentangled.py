"""The paper's translator: a slice is a geometry that both modalities share, drawn in one modality's appearance."""

import torch
from torch import nn

from scripts.mr2ct.layers import Residual, conv, initialise, norm
from scripts.mr2ct.similarity import GeometrySimilarity
from scripts.mr2ct.translator import Translator
from synthct.layers import is_recording

CODE = 8  # values in an appearance code
STORED_CODES = 8  # of single training CTs, beside their mean


class GeometryEncoder(nn.Sequential):
    def __init__(self, width: int, blocks: int, instance_norm: bool, padding: str) -> None:
        super().__init__(
            conv(1, width, 7, padding=padding),
            nn.LeakyReLU(),
            *(conv(width, 2 * width, 3, 2, padding), norm(2 * width, instance_norm), nn.ReLU()),
            *(conv(2 * width, 4 * width, 3, 2, padding), norm(4 * width, instance_norm), nn.ReLU()),
            *(Residual(4 * width, instance_norm, padding) for _ in range(blocks)),
        )


class AppearanceEncoder(nn.Sequential):
    def __init__(self, width: int, padding: str) -> None:
        layers: list[nn.Module] = [conv(1, width, 7, padding=padding), nn.ReLU()]
        for before, after in ((1, 2), (2, 4), (4, 4), (4, 4)):
            layers += [conv(before * width, after * width, 4, 2, padding), nn.ReLU()]
        super().__init__(*layers, nn.AdaptiveAvgPool2d(1), conv(4 * width, CODE, 1), nn.Flatten())


class Generator(nn.Module):
    """Draws a geometry in an appearance. The code is appended to the features before each part."""

    def __init__(self, width: int, blocks: int, instance_norm: bool, padding: str) -> None:
        super().__init__()
        channels = 4 * width + CODE
        parts = [nn.Sequential(*(Residual(channels, instance_norm, padding) for _ in range(blocks)))]
        for _ in range(2):
            half = (channels + CODE) // 2
            larger = nn.ConvTranspose2d(channels + CODE, half, 3, 2, 1, 1)
            parts.append(nn.Sequential(larger, nn.GroupNorm(1, half) if instance_norm else nn.Identity(), nn.ReLU()))
            channels = half
        self.parts = nn.ModuleList([*parts, nn.Sequential(conv(channels + CODE, 1, 1), nn.Tanh())])

    def forward(self, features: torch.Tensor, code: torch.Tensor) -> torch.Tensor:
        for part in self.parts:
            spread = code[:, None, None].expand(features.shape[0], features.shape[2], features.shape[3], -1)
            features = part(torch.cat([features.permute(0, 2, 3, 1), spread], 3).permute(0, 3, 1, 2))
        return features


class Modality(nn.Module):
    """The three networks that one modality has for itself."""

    def __init__(self, width: int, appearance_width: int, blocks: int, instance_norm: bool, padding: str) -> None:
        super().__init__()
        self.geometry = GeometryEncoder(width, blocks, instance_norm, padding)
        self.appearance = AppearanceEncoder(appearance_width, padding)
        self.generator = Generator(width, blocks, instance_norm, padding)


class Disentangled(Translator):
    """Both modalities' networks, and the three modules that they share.

    Args:
        width: The first layer's channels. A geometry has four times as many.
        blocks: The residual blocks of each geometry encoder and generator, besides the shared one.
        similarity: Use the geometry similarity module.
        instance_norm: Without it, a tissue's HU does not depend on what else its slice shows.
        padding: ``reflect`` or ``zeros``.

    Attributes:
        ct_codes: The training CTs' mean appearance, then that of up to ``STORED_CODES`` single ones.
        code_count: How many of those are set.
    """

    ct_codes: torch.Tensor
    code_count: torch.Tensor

    def __init__(
        self,
        width: int = 64,
        appearance_width: int = 64,
        blocks: int = 3,
        similarity: bool = True,
        instance_norm: bool = True,
        padding: str = "reflect",
        knee_hu: float = 0.0,
    ) -> None:
        super().__init__(knee_hu)
        self.mr, self.ct = (Modality(width, appearance_width, blocks, instance_norm, padding) for _ in range(2))
        self.shared_encoder, self.shared_generator = (Residual(4 * width, instance_norm, padding) for _ in range(2))
        self.similarity = GeometrySimilarity(4 * width) if similarity else nn.Identity()
        self.geometry_channels = 4 * width
        self.register_buffer("ct_codes", torch.zeros(1 + STORED_CODES, CODE))
        self.register_buffer("code_count", torch.tensor(0))
        initialise(self, by_fan_in=not instance_norm)

    def shared_geometry(self, encoded: torch.Tensor) -> torch.Tensor:
        """From either modality's geometry encoder to the space that both share."""
        return self.similarity(self.shared_encoder(encoded))

    def redraw(self, modality: str, image: torch.Tensor) -> torch.Tensor:
        """An ``mr`` or ``ct`` slice from its own geometry and appearance."""
        own = self.mr if modality == "mr" else self.ct
        return own.generator(self.shared_generator(self.shared_geometry(own.geometry(image))), own.appearance(image))

    def to_ct(self, mr: torch.Tensor, code: int = 0) -> torch.Tensor:
        if not (self.training or is_recording()) and bool(self.code_count <= code):
            raise RuntimeError("This network has no CT appearance code, so it cannot make a CT. Train it first.")
        geometry = self.shared_geometry(self.mr.geometry(mr))
        return self.ct.generator(self.shared_generator(geometry), self.ct_codes[code][None])


class WithCode(nn.Module):
    """A translator that draws in one of its stored appearances."""

    def __init__(self, network: Disentangled, code: int) -> None:
        super().__init__()
        self.network, self.code = network, code

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image, self.code)
