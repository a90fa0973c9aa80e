"""MRs and CTs cached as cubes along the patient's axes, to be cut in any plane."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from monai.transforms import Compose
from scipy import ndimage

from scripts.mr2ct.coverage import Extent
from synthct.anatomy.ct import outline_ct, require_ct
from synthct.errors import Refusal
from synthct.slicing import PLANES, CubicSlicing
from synthct.training.cache import FEWEST_PIXELS_MM2, FULL_SCALE, CachedCase, Prepared, build_cache, packed
from synthct.training.patients import Source
from synthct.training.traces import intensities
from synthct.transforms.cubes import NormalizeMRd, ToCubesd
from synthct.transforms.intensity import NormalizeHUd
from synthct.transforms.load import LoadCounterpartd, LoadScand
from synthct.transforms.outline import OutlineBodyd
from synthct.transforms.reading import outlining
from synthct.transforms.tensors import Data, as_scan, with_values

IMAGE, BODY, NEAR, LABEL, COUNTED, DEPTH = range(6)  # a volume's channels: three, a pair's five, or a head's six
NEAR_MM = 8.0
OPEN_CAVITY_MM = 32.0  # a sinus that defacing has cut open is still inside the head
CAVITY_POINTS = 2000


@dataclass(frozen=True)
class Volume(CachedCase):
    """A scan whose ``slices`` are each an axis and an index.

    Attributes:
        cavities: Voxels of air deep inside a CT's body.
        extent: The part that the other modality covers too.
        heights: Where not empty, the axial slices in which a pair's CT counts.
    """

    is_ct: bool
    cavities: list[list[int]]
    extent: Extent = field(default_factory=list)
    heights: list[int] = field(default_factory=list)

    def cubes(self) -> np.ndarray:
        """``(C, I, J, K)``, mapped from disk. ``NEAR`` is the body with a margin."""
        return np.load(self.folder / "cubes.npy", mmap_mode="r")

    def intensities(self) -> list[np.ndarray]:
        return [] if self.is_ct else [intensities(self.cubes()[IMAGE] / FULL_SCALE)]

    @functools.cached_property
    def axes(self) -> set[int]:
        """Those across which it has slices."""
        return {axis for axis, _ in self.slices}

    @property
    def is_slice(self) -> bool:
        return 1 in self.cubes().shape

    def can_be_cut(self, axis: int) -> bool:
        return not self.is_slice or self.cubes().shape[1 + axis] == 1

    def body(self) -> np.ndarray:
        return self.cubes()[BODY] > FULL_SCALE // 2

    def cut(self, axis: int, index: int) -> np.ndarray:
        """A slice as ``(C, H, W)``, in 0..1."""
        cubes = self.cubes()
        plane = np.moveaxis(cubes, 1 + axis, 0)[index] / np.float32(FULL_SCALE)
        if self.heights:
            plane[COUNTED] *= index in self.heights if axis == 2 else np.isin(np.arange(cubes.shape[3]), self.heights)
        return plane

    def window(self, axis: int) -> tuple[slice, ...]:
        """The rows and columns of a slice that lie within the extent's heights."""
        return (slice(None), slice(None) if axis == 2 else slice(*self.extent[2]))

    @property
    def slice_area(self) -> int:
        return int(np.prod(sorted(self.cubes().shape[1:])[1:]))


def cache_volumes(folder: Path, sources: Sequence[Source], slicing: CubicSlicing) -> list[Volume]:
    def prepare(source: Source) -> Prepared:
        data = _read_ct(source, slicing) if source.is_ct else _read_mr(source, slicing)
        return _prepare(data, slicing, source.is_ct)

    entries = build_cache(folder, sources, lambda source: [asdict(slicing), source.is_ct], prepare)
    return [
        Volume(source.name, path, source.is_paired, is_ct=source.is_ct, **facts)
        for source, (path, facts) in zip(sources, entries, strict=True)
    ]


def cavities_of(ct: np.ndarray, body: np.ndarray, spacing_mm: float) -> list[list[int]]:
    deep = ndimage.binary_erosion(body.squeeze(), iterations=max(1, round(4 / spacing_mm))).reshape(body.shape)
    cavities = np.argwhere(deep & (ct < 0.1))
    return list(cavities[:: 1 + len(cavities) // CAVITY_POINTS].tolist())


def _read_ct(source: Source, slicing: CubicSlicing) -> Data:
    loading = LoadScand("image", "ct", may_be_slice=True)
    data = Compose([loading, OutlineBodyd(outline_ct), NormalizeHUd("image", slicing.window_hu)])(dict(source.files))
    return {"image": data["image"].nan_to_num() * data["body"], "body": data["body"]}


def _read_mr(source: Source, slicing: CubicSlicing) -> Data:
    data = Compose([*outlining("mr", may_be_slice=True), NormalizeMRd(slicing.mr_top)])(dict(source.files))
    if not source.is_paired:
        return {key: data[key] for key in ("image", "body")}
    data = LoadCounterpartd("label")(data)
    ct, mask, body = (as_scan(data[key]) for key in ("label", "mask", "body"))
    require_ct(ct.oriented())
    if (share := (ct.values[mask.values] < -500).mean()) > 0.4:
        raise Refusal(f"The CT shows air in {share:.0%} of the MR's body. Register the two first.")
    label = np.nan_to_num(np.asarray(NormalizeHUd("label", slicing.window_hu)(data)["label"][0])) * body.values
    counted = (mask.values & np.isfinite(ct.values)) | ~body.values
    pair: Data = {"label": with_values(data["image"], label), "ignored": with_values(data["image"], ~counted)}
    return {"image": data["image"], "body": data["body"], **pair}


def _prepare(data: Data, slicing: CubicSlicing, is_ct: bool) -> Prepared:
    cubes = {key: as_scan(tensor).values for key, tensor in ToCubesd(list(data), slicing.spacing_mm)(data).items()}
    body, cavities = cubes["body"] > 0.5, []
    if is_ct:
        cubes["body"] = np.maximum(cubes["body"], _closed(body, OPEN_CAVITY_MM / 2 / slicing.spacing_mm))
        cavities = cavities_of(cubes["image"], cubes["body"] > 0.5, slicing.spacing_mm)
    near = ndimage.maximum_filter(body, 2 * round(NEAR_MM / slicing.spacing_mm) + 1)
    channels = [cubes["image"], cubes["body"], near]
    if "label" in cubes:
        channels += [cubes["label"], near & (cubes["ignored"] < 0.35)]
        body = body & channels[COUNTED]

    slices, axes = [], _axes(body.shape, slicing)
    for axis in axes:
        areas_mm2 = body.sum(axis=tuple({0, 1, 2} - {axis})) * slicing.spacing_mm**2
        slices += [[axis, int(index)] for index in np.flatnonzero(areas_mm2 >= FEWEST_PIXELS_MM2)]
    if {axis for axis, _ in slices} != set(axes):
        raise Refusal("In some plane, no slice shows enough of the body to learn from. Leave this scan out.")
    return {"cubes": packed(np.stack(channels, dtype=np.float32))}, {"slices": slices, "cavities": cavities}


def _axes(shape: tuple[int, ...], slicing: CubicSlicing) -> list[int]:
    """Those across which a scan is cut for training. A single slice has only its own, if that is among them."""
    return [axis for axis in map(PLANES.index, slicing.planes) if 1 not in shape or shape[axis] == 1]


def _closed(mask: np.ndarray, radius: float) -> np.ndarray:
    margin = int(radius) + 2
    grown = ndimage.distance_transform_edt(~np.pad(mask.squeeze(), margin)) <= radius
    return (ndimage.distance_transform_edt(grown) > radius)[(slice(margin, -margin),) * grown.ndim].reshape(mask.shape)
