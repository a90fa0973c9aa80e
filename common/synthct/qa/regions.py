"""A CBCT against its synthetic CT, region by region: what is in one of them alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from synthct.anatomy.masks import stretched, widened
from synthct.qa import NOT_CHECKED, Finding
from synthct.qa.images import Images
from synthct.qa.shading import without_shading
from synthct.qa.spots import Spot, finding_of, spots_in, thick

NOISE_MM, SOFT_NOISE_MM, THINNEST_MM, RIM_MM = 1.5, 2.0, 4.0, 8.0
TISSUE_HU, LEAST_TISSUE_ML = 50, 5.0  # the least difference between two soft tissues that counts
LEAST_STEP = 0.52  # of a spot's difference, at its border
GROSS_ML, LEAST_SKELETON_ML, LEAST_BODY_ML = 100.0, 15.0, 20.0
DETAIL_MM, DETAIL_WINDOW_MM = 2.0, 3.0
LEAST_DETAIL_HU_PER_MM, LEAST_KEPT = 8.0, 0.45
LEAST_DETAIL_ML = 2.5  # of edges, which fill only a part of what is erased


def check_regions(images: Images, is_same_day: bool) -> Iterator[Finding]:
    """Another day's image differs in its gas and organs, which is for review however much it is."""
    if images.ml(images.inner) < LEAST_BODY_ML:
        yield Finding("local faults", NOT_CHECKED, "The scan shows too little of the body to look for them.")
        return
    comparison, gross_ml = Comparison(images), GROSS_ML if is_same_day else np.inf
    yield comparison.bone(gross_ml)
    yield comparison.gas(gross_ml)
    yield comparison.soft_tissue()
    yield comparison.detail()


class Comparison:
    """A CBCT has less contrast than a CT, so each limit leaves room for bone that is dimmer and gas that is brighter.

    Attributes:
        explained: What a check has named, or has found to be shading. Its lost detail is not named again.
    """

    def __init__(self, images: Images) -> None:
        self.images, self.levelled, spacing = images, without_shading(images), images.spacing_mm
        self.made = np.where(images.covered, images.sct, self.levelled)  # its own end is no edge
        self.source, self.sct = (images.smoothed(hu.clip(-1000, 1500), NOISE_MM) for hu in (self.levelled, self.made))
        self.excess = self.sct - self.source
        self.compared = images.body & ~widened(~images.outline, 3, spacing) & ~widened(~images.seen, RIM_MM, spacing)
        self.outermost = widened(~self.compared, 2, spacing)
        self.explained = np.zeros_like(self.compared)

    def bone(self, gross_ml: float) -> Finding:
        sct, source = self.sct, self.source
        is_lost = (sct > -350) & (sct < 120) & (source > 100) & (self.excess < -70)
        lost = self._bordered(is_lost, "bone of the CBCT is missing", self.excess)
        for number, spot in enumerate(lost):
            if np.percentile(source[spot.box][spot.inside], 90) < 180:  # as an organ with contrast agent is too
                lost[number] = replace(spot, what="dense tissue of the CBCT is missing")
        is_new = (sct > 180) & (source < 60 + 0.15 * sct) & (self.excess > 150)
        spots = lost + self._invented(is_new, "bone that the CBCT does not show")
        is_boneless = sum(spot.ml for spot in lost) > max(
            LEAST_SKELETON_ML, 3 * self.images.ml(self.compared & (sct > 180))
        )
        is_gross = is_boneless or any(spot.ml > gross_ml for spot in spots)
        return finding_of(
            self.images, "bone in place", spots, "Both images have their bone in the same places.", is_gross
        )

    def gas(self, gross_ml: float) -> Finding:
        sct, source = self.sct, self.source
        is_lost = (sct > -250) & (source < -300) & (self.excess > 250)
        spots = self._bordered(is_lost, "gas or lung of the CBCT is filled in", self.excess)
        spots += self._invented((sct < -350) & (source > 0.25 * sct), "gas where the CBCT shows tissue")
        is_gross = any(spot.ml > gross_ml for spot in spots)
        return finding_of(
            self.images, "gas", spots, "Both images have their gas and lung in the same places.", is_gross
        )

    def soft_tissue(self) -> Finding:
        """The differences are small here, so more noise is averaged out."""
        images = self.images
        soft = (
            (self.sct > -350) & (self.sct < 200) & (self.source > -300) & (self.source < 150) & ~self._near_explained(4)
        )
        soft &= ~stretched(~images.seen, 1, 2)  # the slices at the ends of the cone have shading of their own
        shares = images.smoothed(soft.astype(np.float32), SOFT_NOISE_MM).clip(0.01)
        excess = np.where(soft, images.smoothed(self.excess * soft, SOFT_NOISE_MM) / shares, self.excess)
        spots = self._bordered(soft & (excess > TISSUE_HU), "soft tissue that is denser than in the CBCT", excess)
        spots += self._bordered(soft & (excess < -TISSUE_HU), "soft tissue that is lighter than in the CBCT", excess)
        spots = [spot for spot in spots if spot.ml > LEAST_TISSUE_ML and not self._lines_the_skin(spot)]
        return finding_of(images, "soft tissue in place", spots, "No soft tissue stands out in one image alone.")

    def detail(self) -> Finding:
        """Where the source has clear edges across some axis, and the synthetic CT has little of them.

        Each axis counts alone, since a spine without discs still has all its other edges.
        """
        images, spacing = self.images, self.images.spacing_mm
        compared = images.inner & ~widened(~images.seen, 2 * RIM_MM, spacing)
        source, sct = (images.smoothed(hu.clip(-300, 600), DETAIL_MM) for hu in (self.levelled, self.made))
        lost = np.zeros_like(compared)
        for axis, step_mm in enumerate(spacing):
            if compared.shape[axis] > 2 and compared.any():
                given, made = (np.gradient(hu, np.float32(step_mm), axis=axis) * compared for hu in (source, sct))
                power, kept = (images.smoothed(given * other, DETAIL_WINDOW_MM) for other in (given, made))
                least = max(LEAST_DETAIL_HU_PER_MM, 3 * float(np.median(np.abs(given[compared]))))  # above the noise
                lost |= (power > least**2) & (kept < LEAST_KEPT * power)
        spots = list(
            spots_in(
                images, lost & compared & ~self._near_explained(8), "detail of the CBCT is erased", LEAST_DETAIL_ML
            )
        )
        return finding_of(images, "detail", spots, "The CBCT's edges, such as those of discs and organs, are kept.")

    def _lines_the_skin(self, spot: Spot) -> bool:
        """Scatter falls off there within a few millimetres, which is as steep as a step."""
        return bool(self.outermost[spot.box][spot.inside].mean() > 0.3)

    def _near_explained(self, margin_mm: float) -> np.ndarray:
        spacing = self.images.spacing_mm
        return stretched(widened(self.explained, margin_mm, spacing), round(margin_mm / spacing[2]), 2)

    def _invented(self, mask: np.ndarray, what: str) -> list[Spot]:
        """No shading makes these, so they count up to the rim."""
        spots = list(spots_in(self.images, thick(self.images, mask & self.images.body, THINNEST_MM), what))
        for spot in spots:
            self.explained[spot.box] |= spot.inside
        return spots

    def _bordered(self, mask: np.ndarray, what: str, excess: np.ndarray) -> list[Spot]:
        """A fault has a step around it. Shading that is left is a slope, which steepens towards the skin or the rim."""
        spots = []
        for spot in spots_in(self.images, thick(self.images, mask & self.compared, THINNEST_MM), what):
            own, near = excess[spot.box], ndimage.binary_dilation(spot.inside)
            around = ndimage.binary_dilation(near) & ~near & self.compared[spot.box]
            within, outermost = (
                spot.inside & ndimage.binary_dilation(around, iterations=3),
                spot.inside & self.outermost[spot.box],
            )
            if not within.any():
                continue
            levels = [float(np.median(own[part])) for part in (within, outermost) if part.any()]
            if has_step := (levels[0] - np.median(own[around])) / max(levels, key=abs) > LEAST_STEP:
                spots.append(spot)
            if has_step or outermost.any():
                self.explained[spot.box] |= spot.inside
        return spots
