"""Training pairs from slices of CTs. A sitting is drawn on a CPU, and then many are scanned at once on any device."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional as F

from synthct.geometry import bounding_box
from synthct.simulation.acquisition import Acquisition, draw_acquisition
from synthct.simulation.batches import side_by_side
from synthct.simulation.grey_scale import in_grey_scale
from synthct.simulation.inserts import Drawing
from synthct.simulation.patient import with_couch
from synthct.simulation.quirks import Quirks, draw_quirks, with_glare, with_rim, with_shading
from synthct.simulation.slice_scanner import scan_slices

CANVAS_MM = 500.0
SEVERITY = (0.6, 1.35)
COUCH_REACH_MM = 15.0  # further from the axis than the body, the couch is left out, which saves time
PHANTOM_SHARE = 0.04
WIDEST_MARGIN = 3  # pixels of air that an outline takes in


@dataclass(frozen=True)
class Sitting:
    """How one slice is scanned. ``margin`` is how many pixels beyond the body its outline lies."""

    pixel_mm: float
    acquisition: Acquisition
    quirks: Quirks
    margin: int = 0
    seed: int = 0

    def shown(self, planes: torch.Tensor) -> np.ndarray:
        """The body within the view."""
        return (planes[2].float().numpy() > 0) & _disc(len(planes[2]), self.acquisition.view_mm / self.pixel_mm)


def canvas_pixels(pixel_mm: float, at_least: int = 0) -> int:
    """A side that holds any patient, and that the Fourier transform is fast for."""
    return 32 * math.ceil(max(CANVAS_MM / pixel_mm, at_least) / 32)


def draw_sitting(
    slices: np.ndarray, own_mm: float, pixel_mm: float, side: int, random: np.random.Generator
) -> tuple[Sitting, torch.Tensor]:
    """A scanner, and in it a patient of another build, with things drawn in, on a couch.

    The patient is three planes around the isocentre: the density, how far motion swings it, and the body.

    Args:
        slices: ``(2, H, W)`` densities, negative outside the body: the slice, and a near one that motion brings in.
        own_mm: Their pixel size.
    """
    slices = slices[:, *bounding_box(slices[:1] >= 0, 2)[1:]]
    width_mm = max(slices.shape[1:]) * own_mm
    acquisition = draw_acquisition(random, width_mm, random.uniform(*SEVERITY))
    isocentre = (
        np.divide(slices.shape[1:], 2) + np.clip(acquisition.off_centre_mm, -width_mm / 4, width_mm / 4) / own_mm
    )
    density, moved, body = _posed(slices, isocentre, pixel_mm / own_mm, side, random)
    if not body.any():
        body[side // 2, side // 2] = True
    quirks = draw_quirks(random, width_mm > acquisition.view_mm)
    motion = (moved - density) * _mobility(body, random) * min(0.8, acquisition.motion_mm / 3)

    drawing = Drawing(density, body, pixel_mm, random)
    if random.random() < PHANTOM_SHARE:  # nothing tells what its plastic is, so only a calibrated scanner gets one
        drawing.add_phantom()
        acquisition, motion = replace(acquisition, tissue_hu=0, air_hu=-1000, contrast_restored=1), 0 * motion
        quirks = Quirks(min(quirks.shading_left, random.uniform(0, 0.4)), quirks.noise_left)
    else:
        drawing.add_some()
    if not quirks.noise_left and random.random() < 0.4:  # a noisy CT is correct too
        density += body * random.standard_normal(body.shape, np.float32) * random.uniform(0, 0.02)

    axis = (np.arange(side) - side // 2) * pixel_mm
    top_mm = axis[np.flatnonzero(body.any(axis=0))[-1]] + random.uniform(0, 15)
    density = with_couch(density.clip(0)[..., None], (axis, axis), top_mm, acquisition.couch)[..., 0]
    reach = np.hypot(*(np.argwhere(body[::4, ::4]) * 4 - side // 2).T).max(initial=0) + COUCH_REACH_MM / pixel_mm
    planes = torch.from_numpy(
        np.stack([density, motion, body], dtype=np.float32) * _disc(side, min(side - 4, 2 * reach))
    )
    return Sitting(pixel_mm, acquisition, quirks, *random.integers((WIDEST_MARGIN + 1, 2**62)).tolist()), planes.half()


def scan_sittings(sittings: Sequence[Sitting], planes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """``(B, 1, N, N)`` each: the CBCTs and their CTs in HU, and the outlines within the views."""
    spare = _spare_pixels(planes) if planes.is_cpu else 0
    inner = slice(spare, planes.shape[-1] - spare)
    (true, motion, body), device = planes[..., inner, inner].float().split(1, 1), planes.device
    settings = side_by_side([one.acquisition for one in sittings], device)
    quirks = side_by_side([one.quirks for one in sittings], device)
    pixel_mm, margin = true.new_tensor([[one.pixel_mm, one.margin] for one in sittings]).T[..., None, None, None]

    axis = torch.arange(true.shape[-1], device=device).float() - true.shape[-1] // 2
    depth_mm = settings.view_mm / 2 - torch.hypot(axis[:, None], axis) * pixel_mm
    found = with_glare(scan_slices(true, motion, pixel_mm, settings), true, pixel_mm, quirks)
    found = in_grey_scale(found, true, depth_mm > 0, pixel_mm, settings)
    found = with_shading(with_rim(found, depth_mm, torch.atan2(axis, axis[:, None]), quirks), true, pixel_mm, quirks)
    # A view's edge is sharp on the scanner's own pixels, and soft once they are resampled.
    in_view = torch.where(margin % 2 > 0, (depth_mm / pixel_mm).clamp(0, 1), 1)
    found, true = found * in_view, true * in_view

    for step in range(WIDEST_MARGIN):
        wider = body.maximum(body.roll(1, 2)).maximum(body.roll(-1, 2))
        body = torch.where(margin > step, wider.maximum(wider.roll(1, 3)).maximum(wider.roll(-1, 3)), body)
    found, true, body = (F.pad(one, [spare] * 4) for one in (found.clamp(min=0), true, body * (depth_mm > 0)))
    return 1000 * found - 1000, 1000 * true - 1000, body > 0


def _spare_pixels(planes: torch.Tensor) -> int:
    """How much of each side of the canvas lies outside a circle around all that is on it."""
    side, step = planes.shape[-1], 4
    places = step * (planes[:, 0, ::step, ::step] > 0).any(0).nonzero() - side // 2
    radius = float(places.float().norm(dim=1).max()) + 2 * step if len(places) else 0
    return max(0, 16 * int((side // 2 - max(radius, 16)) // 16))


def _disc(side: int, width: float) -> np.ndarray:
    squares = (np.arange(side, dtype=np.float32) - side // 2) ** 2
    return squares[:, None] + squares < (width / 2) ** 2


def _between_knots(knots: np.ndarray, shape: Iterable[int]) -> np.ndarray:
    """Values on a square of knots, along the last two axes, interpolated linearly to that shape."""
    count = knots.shape[-1]
    down, across = ((1 - np.abs(np.linspace(0, count - 1, n)[:, None] - np.arange(count))).clip(0) for n in shape)
    return (down @ knots).astype(np.float32) @ across.T.astype(np.float32)


def _posed(
    slices: np.ndarray, isocentre: np.ndarray, step: float, side: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stretched, bent, turned and perhaps mirrored or prone: the density, the same in motion, and the body."""
    angle = (
        random.normal(0, 0.07) + np.pi * (random.random() < 0.08) if random.random() < 0.95 else random.uniform(0, 7)
    )
    stretch = np.exp(random.uniform(-0.13, 0.2) + random.uniform(-0.1, 0.1, 2)) * (random.choice([-1, 1]), 1)
    change = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * stretch * step

    # Both slices' places are drawn at a few knots, and only the part of the canvas that the body can reach is filled.
    size = np.array(slices.shape[1:])
    extent = np.abs(np.linalg.inv(change)) @ (np.maximum(isocentre, size - isocentre) + 8)
    halves = np.minimum(np.ceil(extent).astype(int), side // 2 - 1)
    knots = np.stack(np.meshgrid(*(np.linspace(-half, half, 7) for half in halves), indexing="ij"), -1)
    still = isocentre + knots @ change.T + random.normal(0, 0.012 * size.min() * random.random(), knots.shape)
    places = np.stack([still, still + random.normal(0, 2 * step, knots.shape)])
    fine = _between_knots(np.moveaxis((2 * places / (size - 1) - 1)[..., ::-1], -1, 1), 2 * halves + 1)
    grid = torch.from_numpy(fine).movedim(1, -1)

    values = torch.from_numpy(_retinted(slices, random))[:, None]
    sharp = F.grid_sample(values[:1], grid[:1], "bicubic", align_corners=True)
    others = torch.stack([torch.from_numpy(slices[:1] >= 0).float(), values[1]])
    body, moved = F.grid_sample(others, grid, align_corners=True)[:, 0].numpy()
    canvas = np.zeros((3, side, side), np.float32)
    rows, columns = (slice(side // 2 - half, side // 2 + half + 1) for half in halves)
    canvas[:, rows, columns] = sharp[0, 0].numpy().clip(0), moved, body
    return canvas[0], canvas[1], canvas[2] > 0.5


def _retinted(density: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another person's lung, fat, muscle and bone."""
    lung = random.uniform(0.1, 0.7) if random.random() < 0.15 else 0.2
    fat, muscle = random.normal((0.9, 1.05), 0.006)
    tints = (0, 0.03, lung, fat, muscle, muscle + 0.07, muscle + 0.07 + 3 * random.uniform(0.75, 1.25))
    return np.interp(density, (0, 0.03, 0.2, 0.9, 1.05, 1.12, 4.12), tints).astype(np.float32)


def _mobility(body: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Patches that move, and fade towards the back, since that rests on the couch."""
    front, back = np.flatnonzero(body.any(axis=0))[[0, -1]]
    patches = _between_knots(random.random((8, 8)), body.shape)
    fading = ((back - np.arange(len(body), dtype=np.float32)) / float(max(back - front, 1)) * 2 - 0.4).clip(0, 1)
    return (2 * patches - 0.5).clip(0, 1) * fading
