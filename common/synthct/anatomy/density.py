"""How dense each voxel is, in a scan whose brightness may vary severalfold across the body.

The functions here take HU with axial slices along the last axis, and use no fixed threshold for
tissue: a voxel is compared with the level of the tissue around it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import enclosing_disc, fill_holes, widened
from synthct.errors import Refusal
from synthct.geometry import Scan, bounding_box, resize_slices, size_at_spacing
from synthct.slabs import by_slabs

LEVEL_GRID_MM = 3.0
LEVEL_SIGMA_MM = 7.0
LEVEL_ROUNDS = 8
DARKEST_LEVEL = 120.0  # above air, so that noise in air is never followed as tissue
TISSUE_SHARE = 0.55  # of the local level; what is darker has no say in it
FIRM_SHARE = 0.5  # of the local tissue level
SKIN_SHARE = 0.28  # the skin may fade to this
FAR_SIGMA_MM = 24.0


def unknown_as_air(hu: np.ndarray) -> np.ndarray:
    """The array itself, if all of it is finite."""
    return hu if np.isfinite(hu).all() else by_slabs(lambda slab: np.where(np.isfinite(slab), slab, -1000), hu)


def _height(hu: np.ndarray) -> np.ndarray:
    height = np.add(hu, 1000, dtype=np.float32)
    height[~np.isfinite(height)] = 0
    return np.maximum(height, 0, out=height)


@dataclass(frozen=True)
class Brightness:
    """How bright a scan's air and tissue are.

    Attributes:
        haze: How far scatter lifts air above −1000 HU.
        typical: The height of the scan's usual tissue above that air.
        coarse: Each voxel's height above that air, in slices with pixels of 3 mm.
    """

    haze: float
    typical: float
    coarse: np.ndarray

    @classmethod
    def of(cls, scan: Scan) -> Self:
        size = size_at_spacing(scan.values.shape, scan.spacing_mm, LEVEL_GRID_MM)
        coarse = np.zeros((*size, scan.values.shape[2]), np.float32)
        if (shown := np.flatnonzero(~(scan.values.max(axis=(0, 1)) <= -1000))).size:
            part = slice(shown[0], shown[-1] + 1)
            coarse[..., part] = by_slabs(lambda hu: resize_slices(_height(hu), size), scan.values[..., part])
        if not (coarse > 300).any():
            raise Refusal("The scan shows no body: nothing in it is denser than lung. Check that it is the right file.")
        typical = float(np.median(coarse[coarse > 300]))

        # Scatter lifts air above −1000 HU, but only inside the field of view.
        seen = enclosing_disc((coarse > coarse.min() + 1).any(axis=2), np.full(2, LEVEL_GRID_MM))
        air = coarse[seen[..., None] & ~fill_holes(coarse > typical / 2)]
        haze = float(np.median(air)) if air.size else 0.0
        return cls(haze, typical - haze, coarse - haze)

    def above_air(self, hu: np.ndarray) -> np.ndarray:
        return _height(hu) - self.haze

    def tissue_level(self) -> np.ndarray:
        """The soft tissue's height around each voxel of ``coarse``.

        It starts from the clearly bright voxels and follows a gradual darkening outwards, but does not cross a sharp
        edge such as the skin.
        """
        level = np.full_like(self.coarse, max(self.typical, DARKEST_LEVEL))
        if (lit := self.coarse > TISSUE_SHARE * min(self.typical, DARKEST_LEVEL)).any():
            reach = 4 * LEVEL_SIGMA_MM / LEVEL_GRID_MM + 1
            box = bounding_box(lit, np.array([reach, reach, 0]))
            level[box] = by_slabs(self._followed, self.coarse[box])
        return level

    def _followed(self, coarse: np.ndarray) -> np.ndarray:
        coarse = coarse.clip(0, 1.2 * self.typical)  # bone counts as tissue
        level, blurred = np.full_like(coarse, self.typical), _blur(coarse.shape, LEVEL_SIGMA_MM / LEVEL_GRID_MM)
        prior = 0.01  # far from any tissue, the level returns to the typical one
        for _ in range(LEVEL_ROUNDS):
            tissue = (coarse > TISSUE_SHARE * level).astype(np.float32)
            level = (blurred(coarse * tissue) + prior * self.typical) / (blurred(tissue) + prior)
            level = np.maximum(level, DARKEST_LEVEL)
        return level

    def skin_level(self, heights: np.ndarray, body: np.ndarray) -> np.ndarray:
        """The height of the nearest tissue beneath the skin, everywhere in slices with pixels of 3 mm.

        What lies beside the body is compared with this. ``tissue_level`` would follow a thin mask as if it were
        dark tissue, and knows nothing of the shading a few centimetres from the skin.
        """
        spacing = np.full(2, LEVEL_GRID_MM)
        shell = ~widened(~body, LEVEL_GRID_MM, spacing) & widened(~body, 4 * LEVEL_GRID_MM, spacing)
        heights = heights.clip(0, 1.1 * self.typical)
        level, weights = np.full_like(heights, self.typical), shell * heights / np.float32(self.typical)
        for sigma_mm, prior in ((FAR_SIGMA_MM, 1e-5), (LEVEL_SIGMA_MM, 0.003)):
            blurred = _blur(heights.shape, sigma_mm / LEVEL_GRID_MM)
            level = (blurred(heights * weights) + prior * level) / (blurred(weights) + prior)
            weights = (shell & (heights > TISSUE_SHARE * level)).astype(np.float32)
        return np.maximum(level, max(DARKEST_LEVEL, SKIN_SHARE * self.typical))


def _blur(shape: tuple[int, ...], sigma_pixels: float) -> Callable[[np.ndarray], np.ndarray]:
    """A Gaussian filter within slices. In small ones, it is several times faster as two products of matrices."""
    import torch  # here, so that reading and scoring scans starts without it. Unlike numpy, it keeps to the CPU quota.

    rows, columns = (
        torch.from_numpy(ndimage.gaussian_filter1d(np.eye(n, dtype=np.float32), sigma_pixels, axis=0))
        for n in shape[:2]
    )

    def blurred(values: np.ndarray) -> np.ndarray:
        slices = torch.from_numpy(np.ascontiguousarray(values, np.float32))
        return (columns @ (rows @ slices.flatten(1)).reshape(slices.shape)).numpy()

    return blurred


def relative_density(scan: Scan) -> np.ndarray:
    """Each voxel's height above air, as a share of the soft tissue's height nearby: 0 in air, about 1 in tissue."""
    brightness = Brightness.of(scan)

    def relative(hu: np.ndarray, level: np.ndarray) -> np.ndarray:
        return brightness.above_air(hu) / resize_slices(level, hu.shape[:2])

    return by_slabs(relative, scan.values, brightness.tissue_level())
