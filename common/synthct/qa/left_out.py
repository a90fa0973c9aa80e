"""The dense things beside the body that a CBCT shows and its synthetic CT lacks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from synthct.anatomy.beside import FAINT, Kind, Surroundings, nearest_skin
from synthct.anatomy.density import Brightness
from synthct.anatomy.masks import TOUCHING, stretched, widened, with_neighbours
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box
from synthct.qa import PASS, REVIEW, Finding, Place
from synthct.qa.images import Images
from synthct.qa.spots import MOST_NAMED

LEAST_NAMED_ML, MOST_PASSED_ML = 0.5, 2.0
TISSUE_HU = -500
SIDES = (("right", "left"), ("anterior", "posterior"))


@dataclass(frozen=True)
class Thing:
    """``centre_mm`` is in DICOM's patient coordinates, and ``gap_mm`` is the least distance from the skin."""

    ml: float
    centre_mm: np.ndarray
    side: str
    gap_mm: float

    @classmethod
    def at(cls, voxels: np.ndarray, around: Surroundings) -> Self:
        spacing = Scan(voxels, around.affine).spacing_mm
        # A voxel counts as far as it is filled. What has no full voxel is taken to be as dense as the skin.
        inner = around.density[voxels & ~with_neighbours(~voxels)]
        full = float(np.median(inner)) if inner.size > 0.4 * voxels.sum() else 1.0
        indices, shares = np.argwhere(voxels), (around.density[voxels] / full).clip(0, 1)
        centre = np.average(indices, axis=0, weights=shares)

        sample = indices[shares > shares.max() / 3]
        sample = sample[:: len(sample) // 5000 + 1]
        distance, _ = nearest_skin(sample * spacing, around.body, spacing)
        gap_mm = max(0.0, float(np.percentile(distance, 2) - spacing[0]))
        ml, centre_mm = shares.sum() * spacing.prod() / 1000, (LPS_TO_RAS @ around.affine @ (*centre, 1))[:3]
        return cls(float(ml), centre_mm, _side(sample, around.body), gap_mm)

    def __str__(self) -> str:
        gap = f"about {self.gap_mm:.0f} mm from the skin" if self.gap_mm >= 3 else "within 3 mm of the skin"
        x, y, z = (round(float(mm)) for mm in self.centre_mm)
        return f"{self.ml:.{int(self.ml < 10)}f} ml, {self.side}, {gap}, centred at x {x}, y {y}, z {z} mm"

    @property
    def place(self) -> Place:
        radius_mm = (750 * self.ml / np.pi) ** (1 / 3)
        return Place(
            "a dense object is left out",
            f"{self.ml:.{int(self.ml < 10)}f} ml",
            tuple(self.centre_mm.tolist()),
            radius_mm,
        )

    def figures(self, name: str) -> dict[str, float]:
        values = (self.ml, *self.centre_mm.tolist(), self.gap_mm)
        return {f"{name}_{key}": one for key, one in zip(("ml", "x_mm", "y_mm", "z_mm", "gap_mm"), values, strict=True)}


def _side(indices: np.ndarray, body: np.ndarray) -> str:
    """On which side of the body some voxels lie, such as "left anterior"."""
    box = bounding_box(body)
    if not box[2].start - 0.5 < (height := indices[:, 2].mean()) < box[2].stop - 0.5:
        return "superior" if height > box[2].start else "inferior"
    near = body[..., indices[:, 2].min() : indices[:, 2].max() + 1]
    section = np.argwhere((near if near.any() else body).any(axis=2))
    away = (indices[:, :2] - section.mean(axis=0)) / section.std(axis=0).clip(1)
    away = (away / np.linalg.norm(away, axis=1, keepdims=True).clip(0.1)).mean(axis=0)
    if np.linalg.norm(away) < 0.3:
        return "on several sides"
    return " ".join(SIDES[axis][int(away[axis] > 0)] for axis in (0, 1) if abs(away[axis]) > 0.5 * abs(away).max())


def check_left_out(images: Images) -> Finding:
    """The couch and thin masks may be left out. Anything else may be bolus or a limb, which a beam would cross."""
    around = _lost(images)
    shown = around.density > FAINT
    labels, _ = ndimage.label(shown & np.isin(around.kinds, (Kind.PATIENT, Kind.OTHER)), TOUCHING)
    voxel_ml = Scan(labels, around.affine).spacing_mm.prod() / 1000
    large = np.flatnonzero(np.bincount(labels[shown], around.density[shown])[1:] * voxel_ml > LEAST_NAMED_ML) + 1
    others = sorted((Thing.at(labels == label, around) for label in large), key=lambda thing: -thing.ml)

    named = [(f"object_{number}", "a dense object", thing) for number, thing in enumerate(others, 1)]
    off_skin = ~stretched(with_neighbours(around.body), 1, 2)  # the skin's own blur is no mask
    for kind, key, name in ((Kind.COUCH, "couch", "the couch"), (Kind.THIN, "thin", "a thin mask, cover or padding")):
        voxels = shown & (around.kinds == kind)
        if around.density[voxels & off_skin].sum() * voxel_ml > MOST_PASSED_ML:
            named.append((key, name, Thing.at(voxels, around)))
    figures = {"ml": float(sum(thing.ml for *_, thing in named))}
    for key, _, thing in named:
        figures |= thing.figures(key)
    if not named:
        return Finding("left out", PASS, "Nothing dense beside the body is left out.", figures)
    text = f"Left out beside the body: {'; '.join(f'{name} ({thing})' for _, name, thing in named)}."
    if sum(thing.ml for thing in others) > MOST_PASSED_ML:
        advice = "Such an object may be bolus or a limb. See the difference map, and whether a beam crosses it."
        return Finding("left out", REVIEW, f"{text} {advice}", figures, [thing.place for thing in others[:MOST_NAMED]])
    return Finding("left out", PASS, text, figures)


def _lost(images: Images) -> Surroundings:
    """What the source has and the synthetic CT lacks, from the skin that the synthetic CT shows outwards."""
    source, spacing = Scan(images.source, images.affine), images.spacing_mm
    body = images.drawn if images.drawn.any() else images.outline
    body = body & ~((images.sct < TISSUE_HU) & with_neighbours(~body))
    # The rim of the view may be bright without anything being there.
    counted = with_neighbours(~body) & images.covered & ~widened(~images.seen, 2 * spacing[0], spacing)

    brightness = Brightness.of(source)
    shown, made = brightness.above_air(images.source), (images.sct + 1000).clip(0)
    # A voxel at the skin is partly filled in both. Its fullest neighbours tell how the two are scaled there.
    fullest_shown, fullest_made = (widened(heights, spacing[0], spacing) for heights in (shown, made))
    made *= np.where(fullest_made > 1000 + TISSUE_HU, fullest_shown / fullest_made.clip(1), 1)
    return Surroundings.of(source, brightness, body, (shown - made).clip(0) * counted)
