"""What the checks look at."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.anatomy.completion import Voxel
from synthct.anatomy.masks import widened
from synthct.anatomy.mr import filled, measured, top_signal
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan
from synthct.qa import Place
from synthct.qa.grid import Coarse
from synthct.transforms.register import Region
from synthct.transforms.tensors import Data, as_scan
from synthct.warp import warp

SKIN_MM = 7.0


@dataclass(frozen=True)
class Images:
    """Volumes on one ``Coarse`` grid.

    Attributes:
        source: The CBCT in HU, or the MR with its body's brightest at about 1.
        picture: The source on its own voxels, as the viewer's levels.
        outline: The body in the source.
        seen: Where the source was measured.
        covered: What the synthetic CT's own grid reaches.
        judged: The part of both which it must follow: inside any mask, and away from the view's rim.
        planning: The registered planning CT, with NaN where it saw nothing and air around its body.
    """

    modality: str
    affine: np.ndarray
    source: np.ndarray
    picture: Scan
    sct: np.ndarray
    outline: np.ndarray
    seen: np.ndarray
    covered: np.ndarray
    judged: np.ndarray
    planning: np.ndarray | None = None
    uncertainty: np.ndarray | None = None

    @classmethod
    def of(cls, data: Data, modality: str) -> Self:
        """From a data dictionary that has been through ``source_reading``, and has a synthetic CT at ``pred``."""
        grid = Coarse.around(as_scan(data["outline"]))
        source, view = as_scan(data["overview"]).values, as_scan(data["view"])
        outline, mask = (grid.means(as_scan(data[key])) > 0.5 for key in ("outline", "mask"))
        seen = grid.means(Scan(view.values == Voxel.SCAN, view.affine)) > 0.99
        if modality == "mr":
            seen &= measured(source, outline)
            source = source / np.float32(top_signal(source, outline))
        spacing = Scan(source, grid.affine).spacing_mm
        judged = ~widened(~seen, 2 * spacing[0], spacing) if modality == "cbct" else seen
        made = as_scan(data["pred"])
        covered = grid.means(Scan(np.ones_like(made.values, bool), made.affine)) > 0.99
        judged = judged & covered & (mask | ~outline)  # without a mask of the user's, ``mask`` is the outline
        planning = uncertainty = None
        if "registered" in data:
            ct, regions = (as_scan(data[key]) for key in ("registered", "registered_regions"))
            in_body = np.where(regions.values >= Region.BODY, ct.values, np.float32(OUTSIDE_HU))
            known = grid.means(Scan(regions.values > Region.UNSEEN, ct.affine)) > 0.99
            planning = np.where(known, grid.means(Scan(in_body, ct.affine), OUTSIDE_HU), np.nan)
        if "uncertainty" in data:
            spread = warp(as_scan(data["uncertainty"]), grid.affine, grid.shape, 0).values
            uncertainty = ndimage.gaussian_filter(spread, 2 / spacing) * (mask & seen)
        sct = grid.means(made, OUTSIDE_HU)
        picture = as_scan(data["picture"])
        return cls(modality, grid.affine, source, picture, sct, outline, seen, covered, judged, planning, uncertainty)

    @property
    def spacing_mm(self) -> np.ndarray:
        return Scan(self.sct, self.affine).spacing_mm

    def ml(self, mask: np.ndarray) -> float:
        return float(mask.sum() * self.spacing_mm.prod() / 1000)

    def smoothed(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        return np.asarray(ndimage.gaussian_filter(values, sigma_mm / self.spacing_mm, mode="nearest", truncate=3))

    def offsets_mm(self, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        """The voxels' offsets from that one along each axis, as arrays that broadcast."""
        return np.ix_(
            *((np.arange(n) - at) * mm for n, at, mm in zip(self.sct.shape, centre, self.spacing_mm, strict=True))
        )

    def place(self, what: str, size: str, centre: np.ndarray, radius_mm: float) -> Place:
        """``centre`` is in voxels."""
        return Place(what, size, tuple((LPS_TO_RAS @ self.affine @ (*centre, 1))[:3].tolist()), float(radius_mm))

    @functools.cached_property
    def body(self) -> np.ndarray:
        return self.outline & self.judged

    @functools.cached_property
    def inner(self) -> np.ndarray:
        """The body beneath its skin, whose edge is in both images whatever lies within."""
        across = ~widened(~self.body, SKIN_MM, self.spacing_mm)
        return across & ndimage.minimum_filter1d(self.body, 2 * round(SKIN_MM / self.spacing_mm[2]) + 1, axis=2)

    @functools.cached_property
    def drawn(self) -> np.ndarray:
        """The body in the synthetic CT."""
        try:
            found = outline_body(Scan(self.sct, self.affine))
        except Refusal:
            return np.zeros_like(self.outline)
        return filled(found) if self.modality == "mr" else found
