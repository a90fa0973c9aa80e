"""Cases cached as stacks of axial slices."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from monai.transforms import Compose
from scipy import ndimage

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.predicting.predictor import Step
from synthct.slicing import Slicing
from synthct.training.cache import FEWEST_PIXELS_MM2, FULL_SCALE, CachedCase, Prepared, build_cache, packed
from synthct.training.patients import Source
from synthct.training.traces import intensities
from synthct.transforms.pipeline import to_slices
from synthct.transforms.tensors import Data, as_scan, as_tensor

MAX_DOUBT = 0.35  # the share of a resampled pixel that may come from voxels that are no fair target
NATIVE = ("image", "label", "mask", "body", "comparable")


@dataclass(frozen=True)
class Stack(CachedCase):
    affine: list[list[float]]
    body_ml: float = 1.0
    weight: float | None = None  # how often it is drawn from, if not as often as the others

    @property
    def heights_mm(self) -> np.ndarray:
        return self.affine[2][3] + self.affine[2][2] * np.array(self.slices)

    @property
    def slice_area(self) -> int:
        return self.planes()[0, 0].size

    def intensities(self) -> list[np.ndarray]:
        """Of every eighth slice."""
        return [intensities(self.planes()[k, 0] / FULL_SCALE) for k in self.slices[::8]] if self.is_paired else []

    def planes(self) -> np.ndarray:
        """``(K, C, H, W)`` at the model's pixel size, mapped from disk: image, and a pair's label and counted."""
        return np.load(self.folder / "planes.npy", mmap_mode="r")

    def native(self) -> Data:
        """These slices of a validation pair at their own resolution, as reading and outlining left them."""
        volumes = {key: np.load(self.folder / f"{key}.npy", mmap_mode="r")[self.slices] for key in NATIVE}
        affine = np.array(self.affine) * (1, 1, np.ptp(self.slices) / max(len(self.slices) - 1, 1) or 1, 1)
        return {key: as_tensor(Scan(np.moveaxis(v, 0, -1), affine)) for key, v in volumes.items()}


def cache_stacks(
    folder: Path, sources: Sequence[Source], validation: Sequence[Source], reading: Step, slicing: Slicing
) -> dict[str, Stack]:
    def keeps_native(source: Source) -> bool:
        return source in validation and source.is_paired

    entries = build_cache(
        folder,
        sources,
        lambda source: [asdict(slicing), keeps_native(source)],
        lambda source: prepare_stack(reading(dict(source.files)), slicing, keeps_native(source)),
    )
    return {
        s.name: Stack(s.name, path, s.is_paired, **facts) for s, (path, facts) in zip(sources, entries, strict=True)
    }


def prepare_stack(data: Data, slicing: Slicing, keep_native: bool) -> Prepared:
    axial = {key: as_scan(data[key]).oriented() for key in NATIVE if key in data}
    image = axial["image"]
    shown = np.flatnonzero((image.values > OUTSIDE_HU).any(axis=(0, 1)))
    affine = image.affine.copy()
    affine[:, 3] += affine[:, 2] * shown[0]
    volumes = {key: scan.values[..., shown[0] : shown[-1] + 1] for key, scan in axial.items()}

    channels: dict[str, np.ndarray] = {key: volumes[key] for key in ("image", "label") if key in volumes}
    if "label" in volumes:
        channels["doubt"] = volumes["body"] & ~volumes["comparable"]
    to_planes = Compose(to_slices(slicing, {key: key for key in channels}, for_crops=True))
    done = to_planes({key: as_tensor(Scan(values, affine)) for key, values in channels.items()})
    planes = np.stack([np.moveaxis(as_scan(done[key]).values, -1, 0) for key in channels], axis=1).copy()

    useful = planes[:, 0] > 0
    if "label" in volumes:
        # The ring of air around the body counts too, because the way back to the scan's grid reads it.
        planes[:, 2] = ndimage.maximum_filter(useful, (1, 3, 3)) & (planes[:, 2] < MAX_DOUBT)
        useful &= (planes[:, 2] > 0) & volumes["comparable"].max(axis=(0, 1))[:, None, None]
    slices = np.flatnonzero(useful.sum(axis=(1, 2)) * slicing.spacing_mm**2 >= FEWEST_PIXELS_MM2).tolist()
    if not slices:
        raise Refusal("No slice shows enough of the body to learn from. Check the scans and the mask.")

    arrays = {"planes": packed(planes)}
    if keep_native:
        arrays |= {key: np.moveaxis(volumes[key], -1, 0).copy() for key in NATIVE}
    body_ml = float((volumes["image"] > OUTSIDE_HU).sum() * image.spacing_mm.prod() / 1000)
    return arrays, {"affine": affine.tolist(), "slices": slices, "body_ml": body_ml}
