"""Things that are drawn into a slice of a CT before it is scanned, so that a network must read them from the scan.

A few CTs hold few kinds of anatomy. A network that knew only those would take any other for shading.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

Box = tuple[slice, slice]


@dataclass
class Drawing:
    """A slice that is changed in place. ``density`` is 0 in air and 1 in water, and ``body`` is its outline."""

    density: np.ndarray
    body: np.ndarray
    pixel_mm: float
    random: np.random.Generator

    def add_some(self) -> None:
        """Each kind of thing, by its chance."""
        chances = {
            self.add_bolus: 0.15,
            self.add_arm: 0.12,
            self.add_contrast_agent: 0.15,
            self.add_regions: 0.45,
            self.add_faint_spots: 0.7,
            self.add_metal: 0.1,
        }
        for add, chance in chances.items():
            if self.random.random() < chance:
                add()

    def add_regions(self) -> None:
        """Of any size and density: gas, dense lung, a tumour, a bladder with contrast agent."""
        for centre in self._places(self.random.integers(1, 4)):
            box, share = self._blob(centre, self._between(10, 130))
            low, high = self.random.permutation([(0, 0), (0.1, 0.85), (0.85, 1.2), (1.15, 2)])[0]
            even = self.random.uniform(low, high) + self.random.normal(0, self.random.uniform(0, 0.012), share.shape)
            keeps_texture = self.random.random() < 0.2
            self._fill(box, share, self.density[box] * self.random.uniform(0.88, 1.12) if keeps_texture else even)

    def add_contrast_agent(self) -> None:
        """Large organs take it up, and the fat between them does not."""
        for centre in self._places(self.random.integers(1, 4)):
            box, share = self._blob(centre, self._between(50, 200))
            smooth = ndimage.uniform_filter(self.density[box], 3)
            is_organ = ((smooth - 0.95) / 0.07).clip(0, 1) * ((1.25 - smooth) / 0.1).clip(0, 1)
            self.density[box] += share * is_organ * self.random.uniform(0.02, 0.14)

    def add_faint_spots(self) -> None:
        for centre in self._places(self.random.integers(4, 30)):
            box, share = self._blob(centre, self._between(2.5, 16))
            self.density[box] *= 1 + share * self.random.choice([-1, 1]) * self.random.uniform(0.03, 0.14)

    def add_metal(self) -> None:
        """Markers and screws, or one or two hips."""
        count, widths_mm = (2, (18, 45)) if self.random.random() < 0.3 else (4, (2, 9))
        for centre in self._places(self.random.integers(1, count + 1)):
            self._fill(*self._blob(centre, self._between(*widths_mm)), self.random.uniform(3, 9))

    def add_bolus(self) -> None:
        """A layer on one side of the skin, perhaps over a gap."""
        gap_mm, thickness_mm = max(0, self.random.uniform(-4, 8)), self.random.uniform(3, 20)
        distance_mm = ndimage.distance_transform_edt(~self.body) * self.pixel_mm
        box, near = self._blob(self._places(1, np.abs(distance_mm - 3) < self.pixel_mm)[0], self._between(80, 250))
        inner, outer = (((distance_mm[box] - mm) / self.pixel_mm).clip(0, 1) for mm in (gap_mm, gap_mm + thickness_mm))
        self.body[box] |= (near > 0) & (outer < 1)
        self._fill(box, near * (inner - outer), self.random.uniform(0.9, 1.1))

    def add_arm(self) -> None:
        """Fat, muscle and bone, beside the body."""
        width_mm = self._between(20, 100)
        distance_mm = ndimage.distance_transform_edt(~self.body) * self.pixel_mm
        beside = (distance_mm > width_mm / 2) & (distance_mm < width_mm / 2 + 25)
        centre = self._places(1, beside)[0]
        for part, density in ((1, 0.9), (0.8, 1.05), (0.3, self.random.uniform(1.5, 2.4)), (0.15, 1)):
            box, share = self._blob(centre, part * width_mm, 0.85)
            self.body[box] |= share > 0
            self._fill(box, share, density)

    def add_phantom(self) -> None:
        """A cylinder of plastic with a core and inserts, in place of all else."""
        self.density[:], self.body[:] = 0, False
        middle, width_mm = np.array(self.body.shape) / 2 + self.random.normal(0, 4, 2), self.random.uniform(150, 320)
        plastic = self.random.uniform(0.95, 1.14)
        for part, density in ((1, plastic), (self.random.uniform(0.5, 0.9), plastic + self.random.normal(0, 0.04))):
            box, share = self._blob(middle, part * width_mm, 1)
            self.body[box] |= share > 0
            self._fill(box, share, density)
        for centre in self._places(self.random.integers(0, 14)):
            density = max(
                0, self.random.uniform(-0.3, 2.3) if self.random.random() < 0.5 else self.random.normal(1, 0.15)
            )
            self._fill(*self._blob(centre, self._between(4, 32), 1), density)

    def _between(self, low: float, high: float) -> float:
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def _places(self, count: int | np.integer, among: np.ndarray | None = None) -> np.ndarray:
        marked = np.flatnonzero(self.body if among is None or not among.any() else among)
        chosen = np.column_stack(np.unravel_index(self.random.choice(marked, count), self.body.shape))
        return chosen + self.random.uniform(-0.5, 0.5, chosen.shape)

    def _blob(self, centre: np.ndarray, width_mm: float, least_roundness: float = 0.35) -> tuple[Box, np.ndarray]:
        """A wavy ellipse: the pixels around it, and each one's share of it."""
        radius, roundness = width_mm / 2 / self.pixel_mm, min(1, self.random.uniform(least_roundness, 1.3))
        reach = 1.4 * radius / roundness**0.5 + 2
        rows, columns = (slice(max(0, int(c - reach)), min(len(self.body), int(c + reach) + 1)) for c in centre)
        x, y = (
            np.arange(part.start, part.stop, dtype=np.float32) - float(c)
            for part, c in zip((rows, columns), centre, strict=True)
        )
        angle = np.arctan2(y, x[:, None]) + self.random.uniform(0, 7)
        waves = 1 + (1 - roundness) * 0.25 * np.cos(3 * angle + self.random.uniform(0, 7))
        edge = radius * waves / np.sqrt(roundness * np.cos(angle) ** 2 + np.sin(angle) ** 2 / roundness)
        return (rows, columns), (0.5 + (edge - np.hypot(x[:, None], y)) / self.random.uniform(0.7, 2)).clip(0, 1)

    def _fill(self, box: Box, share: np.ndarray, density: np.ndarray | float) -> None:
        self.density[box] += share * self.body[box] * (np.maximum(density, 0) - self.density[box])
