"""A drawn trunk, and things to lay on and beside it. Places are LPS millimetres, so y grows towards the couch."""

import numpy as np
from scipy import ndimage

from synthct.geometry import Scan

HALF_WIDTH, HALF_DEPTH = 110.0, 80.0
FINE_MM = 0.5


class Scene:
    """Shapes are drawn in finer pixels than the scan's, so that a thin one has its true partial volumes."""

    def __init__(self, pixel_mm=1.5, slices=8, slice_mm=3.0):
        self.pixel_mm, self.slices, self.slice_mm = pixel_mm, slices, slice_mm
        self.split = round(pixel_mm / FINE_MM)
        self.shape = (round(480 / pixel_mm), round(300 / pixel_mm))
        self.x, self.y = np.ix_(*(centred(n * self.split, pixel_mm / self.split) for n in self.shape))
        # The height above the ellipse's skin, near enough, and the angle from the front towards the patient's left.
        radius = np.hypot(self.x / HALF_WIDTH, self.y / HALF_DEPTH)
        self.height = (radius - 1) * radius / np.hypot(self.x / HALF_WIDTH**2, self.y / HALF_DEPTH**2)
        self.degrees = np.degrees(np.arctan2(self.x, -self.y))
        organs = np.where(self.height > -10, 0.9, 1.05) + 0.6 * self.disc(0, 40, 36) - 1.05 * self.disc(40, -25, 30)
        self.trunk, self.organs = self.share(self.height < 0), self.share(organs * (self.height < 0))

    def share(self, shape, slices=slice(None)):
        """Of each voxel, how much a shape fills."""
        shape = np.broadcast_to(shape, self.height.shape).astype(np.float32)
        result = np.zeros((*self.shape, self.slices), np.float32)
        result[..., slices] = shape.reshape(self.shape[0], self.split, -1, self.split).mean(axis=(1, 3))[..., None]
        return result

    def disc(self, x, y, diameter):
        return np.hypot(self.x - x, self.y - y) < diameter / 2

    def box(self, left, right, front, back):
        return (self.x > left) & (self.x < right) & (self.y > front) & (self.y < back)

    def sheet(self, thickness, gap, degrees=0, half_angle=30, touching_ends=False):
        away = np.abs((self.degrees - degrees + 180) % 360 - 180) / half_angle
        gap = gap * (4 * (1 - away)).clip(0, 1) if touching_ends else gap
        return (self.height > gap) & (self.height < gap + thickness) & (away < 1)

    def arm(self, diameter, gap, y=0):
        return self.disc(HALF_WIDTH + gap + diameter / 2, y, diameter)

    def mask(self, gap):
        """2 mm of plastic over the front and sides, of which a third is holes."""
        return 1.1 * self.sheet(2, gap, half_angle=110) * (self.degrees % 3 > 1)

    def couch(self, kind, gap=4):
        top = HALF_DEPTH + gap
        shells = self.box(-220, 220, top, top + 3) | self.box(-220, 220, top + 45, top + 48)
        from_axis = np.hypot(self.x, self.y - top + 500) - 500
        return {
            "shells": 1.3 * shells,
            "board": 1.1 * self.box(-200, 200, top, top + 14),
            "thick board": 1.1 * self.box(-200, 200, top, top + 30),
            "rails": self.box(-220, 220, top, top + 3) | self.disc(-90, top + 25, 35) | self.disc(90, top + 25, 20),
            "curved": 1.4 * ((from_axis > 0) & (from_axis < 3) & (np.abs(self.x) < 200)),
            "holder": 1.3 * self.sheet(4, gap + 2, 180, 85),
        }[kind]

    def scan(self, *shares, is_cbct=False, view_mm=np.inf):
        """The trunk with these densities around it. A CBCT is dark in front and at the sides, hazy and noisy."""
        density = self.organs + sum(shares, np.float32(0)) * (1 - self.trunk)
        height = 1000 * ndimage.gaussian_filter(density, (0.5 / self.pixel_mm, 0.5 / self.pixel_mm, 0))
        x, y = (centred(n, self.pixel_mm) for n in self.shape)
        x, y = x[:, None, None], y[:, None]
        if is_cbct:
            shading = (0.8 + 0.25 * y / 100 - 0.13 * (x / 120) ** 2).clip(0.4)
            height = (height * shading + 40 + np.random.default_rng(0).normal(0, 25, height.shape)).clip(0)
        affine = np.diag([-self.pixel_mm, -self.pixel_mm, self.slice_mm, 1])
        affine[:2, 3] = -x.min(), -y.min()
        return Scan((height * (np.hypot(x, y) < view_mm / 2) - 1000).astype(np.float32), affine)


def centred(count, step_mm):
    return ((np.arange(count) - (count - 1) / 2) * step_mm).astype(np.float32)


def kept(outline, share):
    """How much of a thing's volume an outline holds."""
    return float(share[outline].sum() / share.sum())
