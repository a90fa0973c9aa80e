"""Heads as pairs without a registration: each CT by itself, and each MR with the CT that a trained network makes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from scripts.mr2ct.data import only_cts, only_mrs
from scripts.mr2ct.sequences import DEEPEST_MM, T1
from scripts.mr2ct.translator import to_hu
from scripts.mr2ct.volumes import BODY, IMAGE, NEAR, Volume, cavities_of
from synthct.distributed import shared_out
from synthct.errors import Refusal
from synthct.files import written_whole
from synthct.training.cache import FULL_SCALE, packed

BONE_HU, BRAIN_HU = 200, (-30, 120)
WIDEST_OPENING_MM = 12.0
LEAST_BRAIN_ML = 200
TRUSTED_MM = 22.0  # from the brain. In the face and the neck, the network's own CT is often wrong.


def head_pairs(
    volumes: Sequence[Volume], translate: Callable[[np.ndarray], np.ndarray], spacing_mm: float
) -> list[Volume]:
    """About as many of each kind. A CT's pair has a blank MR, which is drawn for each crop."""
    mrs, cts = (
        [pair for pair in shared_out(lambda volume: _pair(volume, translate, spacing_mm), chosen(volumes)) if pair]
        for chosen in (only_mrs, only_cts)
    )
    if not cts:
        raise Refusal("No CT shows a skull around a brain, and harden is for heads. Leave it out of the stages.")
    return mrs * max(1, round(len(cts) / max(len(mrs), 1))) + cts * max(1, round(len(mrs) / len(cts)))


def brain_depth_mm(hu: np.ndarray, spacing_mm: float) -> np.ndarray:
    """How far each voxel lies inside the skull: the thickest part of the soft tissue that has bone around it."""
    bone, soft = hu > BONE_HU, (BRAIN_HU[0] < hu) & (hu < BRAIN_HU[1])
    before = [np.maximum.accumulate(bone, axis) for axis in (0, 1)]
    beyond = [np.flip(np.maximum.accumulate(np.flip(bone, axis), axis), axis) for axis in (0, 1, 2)]
    sides = np.sum(before + beyond, axis=0)
    depth = ndimage.distance_transform_edt(soft & (sides >= 4), spacing_mm)
    parts, count = ndimage.label(depth > WIDEST_OPENING_MM / 2)
    if not count:
        return np.zeros_like(hu)
    core = parts == parts.flat[depth.argmax()]
    near = ndimage.distance_transform_edt(~core, spacing_mm) <= WIDEST_OPENING_MM / 2 + spacing_mm
    return np.asarray(ndimage.distance_transform_edt(ndimage.binary_fill_holes(near & soft), spacing_mm))


def _pair(volume: Volume, translate: Callable[[np.ndarray], np.ndarray], spacing_mm: float) -> Volume | None:
    cubes = volume.cubes() / np.float32(FULL_SCALE)
    ct = cubes[IMAGE] if volume.is_ct else translate(cubes[IMAGE]) * (cubes[BODY] > 0.1)
    depth = brain_depth_mm(to_hu(ct), spacing_mm)
    if (depth > 0).sum() * spacing_mm**3 / 1000 < LEAST_BRAIN_ML:
        return None
    mr, counted = np.zeros_like(ct), cubes[NEAR]
    if not volume.is_ct:
        mr = cubes[IMAGE] * T1.white / np.percentile(cubes[IMAGE][depth > 0], 80)
        counted = counted * np.where(ndimage.distance_transform_edt(depth == 0, spacing_mm) < TRUSTED_MM, 1, 0.3)
    channels = [mr, cubes[BODY], cubes[NEAR], ct, counted, depth / DEEPEST_MM]
    with written_whole(volume.folder / "head" / "cubes.npy", "partial.npy") as staged:
        np.save(staged, packed(np.stack(channels, dtype=np.float32)))
    cavities = cavities_of(ct, cubes[BODY] > 0.5, spacing_mm)
    return replace(volume, folder=volume.folder / "head", is_paired=True, cavities=cavities)
