"""How well two scans lie on each other, without regard to their contrasts."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from synthct.registration.edges import edge_tensors
from synthct.registration.volumes import Volume

SKIN_MM = 8.0
DETAIL_MM = 6.0
LEAST_DETAIL = 0.1
LEAST_DETAIL_SHARE = 1 / 3  # of the edges' agreement: any two skulls run alike, but not in detail
LEAST_OUTLINE = 0.7
LEAST_COVERAGE = 0.15
AMPLE_LITRES = 1.5


@dataclass(frozen=True)
class Quality:
    """Each but the last is 1 for a scan with itself.

    Attributes:
        edges: The correlation of the edges inside the two bodies; 0 by chance.
        detail: The same for what is left of them when their general course is taken out.
        outline: The Dice coefficient of the two bodies, where both scans saw.
        coverage: The share of the fixed scan's body that the other saw.
        litres: How much body the two share.
    """

    edges: float
    detail: float
    outline: float
    coverage: float
    litres: float

    @property
    def score(self) -> float:
        """For choosing among one pair's results."""
        return float(self.edges * self.coverage**0.5)

    def faults(self, least_detail: float | None = None) -> list[str]:
        """Why the registration is not to be trusted. With a ``least_detail`` of 0, nothing is a fault."""
        if least_detail == 0:
            return []
        # Some small part of a stranger's scan always fits.
        support = np.clip(max(self.coverage, self.litres / AMPLE_LITRES), LEAST_COVERAGE, 1)
        bar = least_detail or max(LEAST_DETAIL / float(support), LEAST_DETAIL_SHARE * self.edges)
        checks = {
            f"its quality is {self.detail:.2f}, and {bar:.2f} is needed": self.detail < bar,
            f"the outlines overlap by only {self.outline:.0%}": self.outline < LEAST_OUTLINE,
            f"the CT covers only {self.coverage:.0%} of the body": self.coverage < LEAST_COVERAGE,
        }
        return [fault for fault, is_found in checks.items() if is_found]

    def __str__(self) -> str:
        return f"quality {self.detail:.2f}, outlines overlap {self.outline:.0%}, CT covers {self.coverage:.0%}"


def measure(fixed: Volume, moved: Volume, in_detail: bool = True) -> Quality:
    """Both lie on the same cubes. The detail takes longest, and is 0 if it is not asked for."""
    both, spacing = fixed.seen & moved.seen, float(fixed.spacing_mm[0])
    first, second = fixed.body & both, moved.body & both
    outline = 2 * (first & second).sum() / max(first.sum() + second.sum(), 1)
    # Any two bodies have skin that runs alike, so only the inside counts.
    inside = ndimage.binary_erosion(first & second, iterations=round(SKIN_MM / spacing), border_value=1)
    inside &= ndimage.binary_erosion(both, iterations=2, border_value=1)
    edges = detail = 0.0
    if inside.any():
        tensors = [edge_tensors(one, inside) for one in (fixed, moved)]
        edges = _correlation(*(one[:, inside] for one in tensors))
        if in_detail:
            sigma = DETAIL_MM / spacing
            weight = ndimage.gaussian_filter(inside.astype(np.float32), sigma)[inside]
            course = (ndimage.gaussian_filter(one, (0, sigma, sigma, sigma))[:, inside] / weight for one in tensors)
            detail = _correlation(*(one[:, inside] - general for one, general in zip(tensors, course, strict=True)))
    coverage = first.sum() / max(fixed.body.sum(), 1)
    litres = (first & second).sum() * spacing**3 / 1e6
    return Quality(*(round(float(value), 3) for value in (edges, detail, outline, coverage, litres)))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = (one - one.mean(axis=1, keepdims=True) for one in (first, second))
    return float((first * second).sum() / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-12))
