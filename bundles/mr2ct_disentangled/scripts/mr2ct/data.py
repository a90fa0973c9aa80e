"""A run's MRs and CTs: found, split, cached and brought to comparable extents."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scripts.mr2ct.coverage import Coverage, cross_sections
from scripts.mr2ct.sources import find_sources
from scripts.mr2ct.volumes import Volume, cache_volumes
from synthct.distributed import by_leader
from synthct.errors import Refusal
from synthct.slicing import PLANES, CubicSlicing
from synthct.training.data import Cohort, counted
from synthct.training.patients import Source
from synthct.training.run_folder import CACHE, RunFolder
from synthct.training.split import SLAB_GAP_MM, SLAB_SHARE, Split, describe, read_split, split_by_patient

logger = logging.getLogger("synthct.mr2ct")


@dataclass(kw_only=True)
class MrData(Cohort):
    """Patients with an MR are held out for validation, with their CTs. Every other CT is trained on.

    Attributes:
        dataset_dir: Cases, or loose scans, of both modalities. Only here can an MR and a CT be a pair.
    """

    dataset_dir: Path | None = None
    mr_dir: Path | None = None
    ct_dir: Path | None = None

    def split(self, seed: int, needs_pairs: bool) -> Split:
        sources = find_sources(self.dataset_dir, self.mr_dir, self.ct_dir)
        mrs = [source for source in sources if not source.is_ct]
        if not mrs:
            raise Refusal("The data holds CTs but no MR. Add MRs to it, or name their folder with --mr-data.")
        if len(regions := sorted({source.region for source in sources if source.region})) > 1:
            logger.warning(f"The data mixes {' and '.join(regions)}. Unpaired training needs one part of the body.")
        if self.split_file:
            split = read_split(self.split_file, sources)
        else:
            split = split_by_patient(mrs, self.validation_share, seed)
            held_out = {s.patient for s in split.validation} - {s.patient for s in split.train}
            train = [s for s in sources if s.patient not in held_out]
            if not any(s.is_ct or s.is_paired for s in train):  # numbered alike, two people can pass for one
                train += [s for s in sources if s.is_ct]
            split = Split(train, split.validation)
        if needs_pairs:
            self.require_pairs(split, "leave finetune out of the stages")
        for side, cases in (("training", split.train), ("validation", split.validation)):
            if all(case.is_ct for case in cases):
                raise Refusal(f"The split has no MR for {side}. List one there.")
        if not any(source.is_ct or source.is_paired for source in split.train):
            raise Refusal("The data holds no CT to train on. Add other people's, or name their folder with --ct-data.")
        return split

    def load(
        self, split: Split, slicing: CubicSlicing, run: RunFolder, needs_pairs: bool
    ) -> tuple[list[Volume], list[Volume]]:
        """Each MR and CT as a volume by itself, whatever it is paired with. Then, if needed, the pairs."""
        sides = [
            [_alone(s, "image") for s in split.train] + [_alone(s, "label") for s in split.train if s.is_paired],
            [_alone(s, "image") for s in split.validation if not s.is_ct],
        ]
        if needs_pairs:
            for side, cases in zip(sides, (split.train, split.validation), strict=True):
                side += [source for source in cases if source.is_paired]
        volumes = _aligned(cache_volumes(run.path / CACHE, sides[0] + sides[1], slicing), slicing.spacing_mm)
        train, validation = _in_planes(volumes[: len(sides[0])], volumes[len(sides[0]) :], slicing.planes)
        shared = {s.name for s in split.train} & {s.name for s in split.validation}
        if any(volume.is_slice and volume.name in shared for volume in train):
            raise Refusal("The slices are all one patient's, so none can be held out. Add a second patient's.")
        by_leader(lambda: run.keep_split(describe(split)))

        train = [_slab(v, slicing.spacing_mm, False) if v.is_paired and v.name in shared else v for v in train]
        validation = [_slab(v, slicing.spacing_mm, True) if v.is_paired and v.name in shared else v for v in validation]
        mrs, cts, pairs = (len(chosen) for chosen in (only_mrs(train), only_cts(train), only_pairs(train)))
        logger.info(
            f"Training on {counted(mrs, 'MR')} and {counted(cts, 'CT')} ({counted(pairs, 'pair')} used), "
            f"validating on {counted(len(only_mrs(validation)), 'MR')}."
            + " There is one patient to validate on, who is trained on too."
            * bool(shared)
        )
        return train, validation


def only_mrs(volumes: Sequence[Volume]) -> list[Volume]:
    return [volume for volume in volumes if not volume.is_ct and not volume.is_paired]


def only_cts(volumes: Sequence[Volume]) -> list[Volume]:
    return [volume for volume in volumes if volume.is_ct]


def only_pairs(volumes: Sequence[Volume]) -> list[Volume]:
    return [volume for volume in volumes if volume.is_paired]


def _alone(source: Source, key: str) -> Source:
    """One scan of a case. Its mask stays behind too, since that was drawn with the other scan's help."""
    is_ct = source.is_ct or key == "label"
    return replace(source, files={"image": source.files[key]}, hashes={"image": source.hashes[key]}, is_ct=is_ct)


def _in_planes(
    train: list[Volume], validation: list[Volume], planes: Sequence[str]
) -> tuple[list[Volume], list[Volume]]:
    """Without the single slices of other planes. The model will run in all of its own, so each must have data."""
    groups = [group for only in (only_mrs, only_cts, only_pairs) if (group := only(train))]
    shown = [
        plane for axis, plane in enumerate(PLANES) if all(any(v.can_be_cut(axis) for v in group) for group in groups)
    ]
    if missing := [plane for plane in planes if plane not in shown]:
        remedy = f"Set planes to [{','.join(shown)}]." if shown else "Give MRs and CTs of the same plane."
        raise Refusal(f"The model is to learn {' and '.join(missing)} slices, which the data lacks. {remedy}")
    kept = [[volume for volume in side if volume.slices or not volume.is_slice] for side in (train, validation)]
    if not kept[1]:
        raise Refusal(
            f"The patients for validation have no {' or '.join(planes)} slice. Choose others with split_file."
        )
    if left_out := {volume.name for volume in train + validation} - {volume.name for volume in kept[0] + kept[1]}:
        logger.info(f"Left out, for not being {' or '.join(planes)}: {counted(len(left_out), 'slice')}.")
    return kept[0], kept[1]


def _aligned(volumes: list[Volume], spacing_mm: float) -> list[Volume]:
    """The volumes with their extents, and only the slices within those. A pair keeps its whole length."""
    areas = [[cross_sections(v.body()) for v in group] for group in (only_mrs(volumes), only_cts(volumes))]
    coverage, aligned = Coverage.of(areas, spacing_mm), []
    for volume in volumes:
        body = volume.body()
        extent = (Coverage(body.shape[2], True) if volume.is_paired else coverage).extent(body)
        slices = [[axis, index] for axis, index in volume.slices if index in range(*extent[axis])]
        aligned.append(replace(volume, extent=extent, slices=slices))
    return aligned


def _slab(pair: Volume, spacing_mm: float, inside: bool) -> Volume:
    """A single patient's pair, with its CT counting only inside a slab from the middle, or only away from that."""
    distances_mm = np.abs(np.arange(count := pair.cubes().shape[3]) - count // 2) * spacing_mm
    half_mm = SLAB_SHARE * count * spacing_mm / 2
    heights = np.flatnonzero(distances_mm <= half_mm if inside else distances_mm > half_mm + SLAB_GAP_MM).tolist()
    return replace(pair, heights=heights, slices=[[a, k] for a, k in pair.slices if a != 2 or k in heights])
