"""The cranial vault of an upright head, as rays from its middle."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from synthct.anatomy.tissues import BONE_HU
from synthct.qa import Place
from synthct.qa.images import Images
from synthct.qa.spots import MOST_NAMED

MIDDLE_MM, CROWN_RADIUS_MM = 68.0, 80.0  # the middle lies that far below the top of the head
# The rays reach down to the forehead in front, and to the cerebellum behind. So they miss the orbits and the ears.
TILT_DEG, CAP_DEG, STEP_DEG = 20.0, 102.0, 3.0
THICKEST_WALL_MM = 18.0  # from the brain to the skin, as far as is looked
RADII_MM = np.arange(0, 140, 1.5)
AXIS = Rotation.from_euler("x", -TILT_DEG, degrees=True)


@dataclass(frozen=True)
class Vault:
    """The rays lie on a square map of directions, so that neighbours are neighbours there too.

    Attributes:
        top: The slice at the top of the head, which may lie beyond the scan.
        middle: In voxels.
        directions: ``(3, N, N)`` unit vectors.
        points: ``(3, N, N, radii)``: the voxels along them.
        skin_mm: ``(N, N)``: how far the skin is, without any dents.
        in_view: The rays that reach the skin within the scan.
    """

    images: Images
    top: float
    middle: np.ndarray
    directions: np.ndarray
    points: np.ndarray
    skin_mm: np.ndarray
    in_view: np.ndarray

    @classmethod
    def of(cls, images: Images) -> Self | None:
        """None if the scan does not show the middle of the head."""
        spacing, areas = images.spacing_mm, images.outline.sum(axis=(0, 1)) * images.spacing_mm[:2].prod()
        highest = np.flatnonzero(areas > 300)[-1]
        top = highest + areas[highest] / (2 * np.pi * CROWN_RADIUS_MM) / spacing[2]  # as if it were a sphere's
        level = top - MIDDLE_MM / spacing[2]
        if not (0 <= level <= highest and images.outline[..., round(level)].any()):
            return None
        middle = np.array([*ndimage.center_of_mass(images.outline[..., round(level)]), level])

        across, down = np.meshgrid(*[np.radians(np.arange(-CAP_DEG, CAP_DEG + 1, STEP_DEG))] * 2, indexing="ij")
        angle, turn = np.hypot(across, down), np.arctan2(down, across)
        upright = np.stack([np.sin(angle) * np.cos(turn), np.sin(angle) * np.sin(turn), np.cos(angle)])
        directions = np.tensordot(AXIS.as_matrix(), upright, 1)
        points = middle[:, None, None, None] + directions[..., None] * RADII_MM / spacing[:, None, None, None]
        skin = (ndimage.map_coordinates(images.outline, points, order=0) * RADII_MM).max(axis=-1)
        known = ndimage.map_coordinates(images.seen | ~images.outline, points, order=0) & ndimage.map_coordinates(
            images.covered, points, order=0
        )
        in_view = (angle < np.radians(CAP_DEG + 0.1)) & (known | (skin[..., None] + 1.5 < RADII_MM)).all(axis=-1)
        if in_view.sum() < 500:
            return None
        skin = _without_dents(skin, directions, in_view)
        # A ghost or a cushion may pass for the skin. The bone then shows where the head ends.
        bone = (ndimage.map_coordinates(images.sct, points, order=1) > BONE_HU) & (RADII_MM > 30)
        if (has_bone := in_view & bone.any(axis=-1)).sum() > in_view.sum() / 2:
            inner_table = _without_dents(RADII_MM[bone.argmax(axis=-1)], directions, has_bone)
            skin = np.minimum(skin, inner_table + THICKEST_WALL_MM)
        return cls(images, float(top), middle, directions, points, skin, in_view)

    def along(self, volume: np.ndarray) -> np.ndarray:
        """``(N, N, radii)``"""
        return np.asarray(ndimage.map_coordinates(volume, self.points, order=1, mode="nearest"))

    @property
    def depths_mm(self) -> np.ndarray:
        """Of those points, beneath the skin."""
        return np.asarray(self.skin_mm[..., None] - RADII_MM)

    def beneath_skin(self, depth_mm: float) -> np.ndarray:
        """The voxels among the rays that are that deep."""
        shape, spacing = self.images.sct.shape, self.images.spacing_mm
        offsets = (np.indices(shape, np.float32).reshape(3, -1).T - self.middle) * spacing
        radii = np.linalg.norm(offsets, axis=1)
        near = radii < self.skin_mm[self.in_view].max() - depth_mm
        x, y, z = AXIS.apply(offsets[near], inverse=True).T
        angle, turn = np.degrees(np.arctan2(np.hypot(x, y), z)), np.arctan2(y, x)
        on_map = (angle * np.array([np.cos(turn), np.sin(turn)]) + CAP_DEG) / STEP_DEG
        near[near] = radii[near] < ndimage.map_coordinates(self.skin_mm * self.in_view, on_map, order=0) - depth_mm
        return np.asarray(near.reshape(shape))

    def patches(self, rays: np.ndarray, what: str, least_cm2: float) -> list[Place]:
        """The connected rays of a mask, with the area that they cross 10 mm beneath the skin. The largest is first."""
        labels, count = ndimage.label(rays & self.in_view)
        radii = self.skin_mm - 10
        polar = np.arccos(np.tensordot(AXIS.apply([0, 0, 1]), self.directions, 1).clip(-1, 1))
        areas = np.radians(STEP_DEG) ** 2 * np.sinc(polar / np.pi) * radii**2 / 100
        found = []
        for patch in (labels == label for label in range(1, count + 1)):
            if (cm2 := float(areas[patch].sum())) > least_cm2:
                way = self.directions[:, patch].mean(axis=1)
                centre = self.middle + way / np.linalg.norm(way) * radii[patch].mean() / self.images.spacing_mm
                found.append((cm2, self.images.place(what, f"{cm2:.0f} cm²", centre, 10 * np.sqrt(cm2 / np.pi))))
        return [place for _, place in sorted(found, key=lambda one: -one[0])[:MOST_NAMED]]


def _without_dents(radii: np.ndarray, directions: np.ndarray, in_view: np.ndarray) -> np.ndarray:
    """The radii, or where they lie well within a smooth surface that is fitted to them, that surface."""
    x, y, z = directions
    terms = np.stack([x**i * y**j * z**k for i in range(4) for j in range(4 - i) for k in range(4 - i - j)], axis=-1)
    fitted, counted = radii, in_view
    for _ in range(4):
        fitted = terms @ np.linalg.lstsq(terms[counted], radii[counted], rcond=1e-4)[0]
        counted = in_view & (radii > fitted - 3)
    return np.where(radii > fitted - 5, radii, fitted)
