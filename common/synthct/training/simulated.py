"""Pairs for the CTs that have no CBCT. Each crop of one is a new scan, in a new scanner."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch

from synthct import __version__
from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.anatomy.masks import widened
from synthct.checks import check_number
from synthct.geometry import Scan
from synthct.simulation.batches import seeded
from synthct.simulation.sitting import Sitting, canvas_pixels, draw_sitting, scan_sittings
from synthct.simulation.subject import Subject
from synthct.slicing import Slicing
from synthct.training.cache import FULL_SCALE, Prepared, build_cache
from synthct.training.patients import Source
from synthct.training.run_folder import CACHE, RunFolder
from synthct.training.stacks import Stack, prepare_stack
from synthct.training.validation import thinned
from synthct.transforms.load import LoadScand
from synthct.transforms.tensors import Data, as_scan, as_tensor

FARTHEST_MOTION_MM = 7.0  # along the patient
UNRELATED_MM = 100.0  # between slices from different scanners, so that no step takes them for neighbours
TISSUE_GAINS = (0.5, 1.2)  # of the simulated scanners, roughly
SLICES_PER_MINUTE = 12  # of a run's time, so that those for validation take a twentieth of it


@dataclass(frozen=True, kw_only=True)
class CTStack(Stack):
    """A CT, whose ``planes`` hold it alone, with pixels of ``pixel_mm``."""

    pixel_mm: float
    slicing: Slicing
    seed: int

    def sitting(self, index: int, random: np.random.Generator) -> tuple[Sitting, torch.Tensor]:
        """Of that slice, at any pixel size that the model takes as it is."""
        planes, (low, high) = self.planes(), self.slicing.window_hu
        reach = max(1, round(FARTHEST_MOTION_MM / abs(self.affine[2][2])))
        near = int(np.clip(index + random.integers(-reach, reach + 1), 0, len(planes) - 1))
        hu = low + planes[[index, near], 0] * np.float32((high - low) / FULL_SCALE)
        density = np.where(hu > (OUTSIDE_HU - 1000) / 2, (1 + hu / 1000).clip(0), -1)
        pixel_mm = self.slicing.spacing_mm * self.slicing.pixel_range ** random.uniform(-1, 1)
        side = canvas_pixels(self.slicing.spacing_mm, self.slicing.crop_pixels)
        return draw_sitting(density, self.pixel_mm, pixel_mm, side, random)

    def intensities(self) -> list[np.ndarray]:
        return [gain * quartiles for quartiles in super().intensities() for gain in TISSUE_GAINS]

    def native(self) -> Data:
        return self._scanned

    @functools.cached_property
    def _scanned(self) -> Data:
        """Each slice in a scanner of its own, which is always the same."""
        scans = []
        for index in self.slices:
            with seeded(random := np.random.default_rng([self.seed, index])):
                sitting, planes = self.sitting(index, random)
                scans.append(scan_sittings([sitting], planes[None]))
        image, label, body = (torch.cat(parts)[:, 0].movedim(0, 2).numpy() for parts in zip(*scans, strict=True))
        volumes = {"image": image, "label": label.clip(max=self.slicing.window_hu[1])}
        volumes = {key: np.where(body, hu, np.float32(OUTSIDE_HU)) for key, hu in volumes.items()}
        volumes |= dict.fromkeys(("mask", "body", "comparable"), body)
        affine = np.diag([-self.slicing.spacing_mm, -self.slicing.spacing_mm, UNRELATED_MM, 1])
        return {key: as_tensor(Scan(values, affine)) for key, values in volumes.items()}


@dataclass(frozen=True)
class Simulations:
    """How the CTs without a CBCT are used.

    Attributes:
        count: The slices that are simulated from each CT that is held out, for validation. With 0, nothing is
            simulated, and a CT alone serves only pretraining.
        share: Of the training crops, where there are real pairs too.
        seed: Draws their scanners.
        folder: Keeps the outlined CTs for other runs. By default they go with the run's cache.
        minutes: The run's limit, which limits the count too. So does ``max_steps``.
    """

    count: int = 0
    share: float = 0.5
    seed: int = 0
    folder: Path | None = None
    minutes: float | None = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        check_number("simulations", self.count, 0, 1000, whole=True)
        check_number("simulated_share", self.share, 0, 1)

    def stacks(self, sources: Sequence[Source], slicing: Slicing, run: RunFolder) -> dict[str, Stack]:
        settings = [__version__, "ct", asdict(slicing)]
        entries = build_cache(
            self.folder or run.path / CACHE, sources, lambda _: settings, lambda source: _prepare(source, slicing)
        )
        return {
            source.name: CTStack(source.name, path, True, **facts, slicing=slicing, seed=self.seed)
            for source, (path, facts) in zip(sources, entries, strict=True)
        }

    def for_validation(self, stacks: Sequence[Stack], run: RunFolder) -> list[Stack]:
        """The same, with only the slices of each CT that are to be simulated."""
        limits = (self.count, self.max_steps or self.count, SLICES_PER_MINUTE * (self.minutes or self.count))
        count = run.record.setdefault("simulations", max(1, int(min(limits))))
        return [thinned([stack], count)[0] if isinstance(stack, CTStack) else stack for stack in stacks]

    def weighted(self, stacks: Sequence[Stack], sources: Sequence[Source]) -> list[Stack]:
        """Real cases count equally, and simulated ones by the root of their volume, so a trunk is about two heads."""
        names = {source.name for source in sources if source.is_simulated}
        sizes = {stack.name: stack.body_ml**0.5 for stack in stacks if stack.name in names}
        real = sum(stack.is_paired and stack.name not in names for stack in stacks)
        if not sizes:
            return list(stacks)
        share = self.share if real else 1.0

        def weight(stack: Stack) -> float:
            if stack.name in names:
                return share * sizes[stack.name] / sum(sizes.values())
            return (1 - share) / real if stack.is_paired else 1 / len(stacks)

        return [replace(stack, weight=weight(stack)) for stack in stacks]


def _prepare(source: Source, slicing: Slicing) -> Prepared:
    subject = Subject.of(as_scan(LoadScand("image", "ct")({"image": source.files["image"]})["image"]))
    density = subject.density
    hu = np.where(widened(subject.body, 2.0, density.spacing_mm), 1000 * density.values - 1000, np.float32(OUTSIDE_HU))
    arrays, facts = prepare_stack({"image": as_tensor(Scan(hu, density.affine))}, slicing, False)
    return arrays, facts | {"pixel_mm": slicing.pixel_mm(density.spacing_mm)}
