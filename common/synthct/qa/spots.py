"""From the voxels that a check objects to, to the few places that it names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import TOUCHING
from synthct.qa import FAIL, PASS, REVIEW, Finding, Place
from synthct.qa.images import Images

LEAST_ML = 4.0  # a thing of 5 ml loses some of its rim to the voxels' size
MOST_NAMED = 5


@dataclass(frozen=True)
class Spot:
    """Connected voxels. ``inside`` is their mask within ``box``, which has a margin."""

    what: str
    ml: float
    box: tuple[slice, ...]
    inside: np.ndarray

    def place(self, images: Images) -> Place:
        """At the voxel nearest to its middle, which a curved thing does not hold."""
        voxels = np.argwhere(self.inside) + np.array([part.start for part in self.box])
        distances = np.linalg.norm((voxels - voxels.mean(axis=0)) * images.spacing_mm, axis=1)
        size = f"{self.ml:.{int(self.ml < 3)}f} ml"
        return images.place(
            self.what, size, voxels[distances.argmin()], min(np.percentile(distances, 90), 10 * self.ml ** (1 / 3))
        )


def spots_in(images: Images, mask: np.ndarray, what: str, least_ml: float = LEAST_ML) -> Iterator[Spot]:
    labels, _ = ndimage.label(mask, TOUCHING)
    volumes = np.bincount(labels[mask], minlength=1) * images.spacing_mm.prod() / 1000
    boxes = ndimage.find_objects(labels)
    for label in np.flatnonzero(volumes > least_ml):
        box = tuple(slice(max(0, part.start - 4), part.stop + 4) for part in boxes[label - 1])
        yield Spot(what, float(volumes[label]), box, labels[box] == label)


def thick(images: Images, mask: np.ndarray, thickness_mm: float) -> np.ndarray:
    """A mask without what is thinner than that, such as the edges that are sharper in one image than in the other."""
    size = np.rint(thickness_mm / images.spacing_mm).astype(int).clip(1, mask.shape)
    return np.asarray(ndimage.grey_opening(mask.view(np.uint8), size) > 0)


def finding_of(images: Images, check: str, spots: Sequence[Spot], if_none: str, is_gross: bool = False) -> Finding:
    spots = sorted(spots, key=lambda spot: -spot.ml)
    figures = {"ml": float(sum(spot.ml for spot in spots))}
    if not spots:
        return Finding(check, PASS, if_none, figures)
    sentences = []
    for what in dict.fromkeys(spot.what for spot in spots):
        largest, *rest = (spot for spot in spots if spot.what == what)
        more = f", and {sum(spot.ml for spot in rest):.0f} ml elsewhere" if rest else ""
        sentences.append(as_sentence(f"{largest.place(images)}{more}"))
    places = [spot.place(images) for spot in spots[:MOST_NAMED]]
    return Finding(check, FAIL if is_gross else REVIEW, " ".join(sentences), figures, places)


def as_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
