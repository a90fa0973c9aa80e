"""Many short scans of one CT, for training. Each has its own scanner, height, and build of patient."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.spatial.transform import Rotation

from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.simulation.acquisition import HEAD_WIDTH_MM, WIDEST_VIEW_MM, draw_acquisition
from synthct.simulation.scanner import field_of_view, in_grey_scale, scan_patient
from synthct.simulation.subject import Subject, centred_axis

SLICES, SLICE_MM = 8, 3.0
MARGIN_MM = 30.0  # beyond a slab, where its slanting rays pass
FARTHEST_MM = 60.0  # from the central plane
REACH_MM = 300.0  # of the patient, from the isocentre


def nominal_seconds(pixel_mm: float) -> float:
    """Roughly what a slab takes on two cores."""
    return 0.4 + 0.6 * (3 / pixel_mm) ** 3


def simulate_slabs(subject: Subject, count: int, pixel_mm: float, seed: Sequence[int]) -> dict[str, Scan]:
    """``image`` and ``label`` in HU, with air outside the CBCT's outlined ``body``, and the slabs end to end.

    A head gets a third of the ``count``, since its slices differ less.
    """
    filled = subject.filled_slices()
    if subject.extent_at(int(filled[len(filled) // 2]))[1] < HEAD_WIDTH_MM:
        count = math.ceil(count / 3)
    slabs, randoms = [], (np.random.default_rng([*seed, number]) for number in range(count + 10))
    for random in randoms:
        with suppress(Refusal):  # a scan so bad that it has no outline would be refused in use too
            slabs.append(_slab(subject, int(random.choice(filled)), pixel_mm, random))
        if len(slabs) == count:
            break
    if not slabs:
        raise Refusal("The CT shows too little of a body to simulate a CBCT of it. Leave it out.")
    affine = np.diag([-pixel_mm, -pixel_mm, SLICE_MM, 1])
    return {key: Scan(np.concatenate([slab[key] for slab in slabs], axis=2), affine) for key in slabs[0]}


def _slab(subject: Subject, index: int, pixel_mm: float, random: np.random.Generator) -> dict[str, np.ndarray]:
    middle, width_mm = subject.extent_at(index)
    settings = draw_acquisition(random, width_mm)
    stretch = np.exp(random.uniform(-1, 1) * 0.12 + random.uniform(-1, 1, 3) * 0.08) * (random.choice([-1, 1]), 1, 1)
    change = Rotation.from_euler("z", random.normal(0, 3), degrees=True).as_matrix() * stretch
    spacing = subject.density.spacing_mm
    isocentre = middle + np.array([*settings.off_centre_mm, 0]) / spacing

    ends_mm = (np.array([0, subject.body.shape[2] - 1]) - index) * spacing[2] / stretch[2]
    half_mm, across = SLICES * SLICE_MM / 2, centred_axis(-REACH_MM, REACH_MM, pixel_mm)
    along = centred_axis(max(ends_mm[0], -half_mm - MARGIN_MM), min(ends_mm[1], half_mm + MARGIN_MM), SLICE_MM)
    density = subject.sampled((across, across, along), isocentre, change)
    axes = (across, across, along + random.uniform(-FARTHEST_MM, FARTHEST_MM))

    kept, in_view = np.argsort(np.abs(along - 0.1))[:SLICES], np.abs(across) <= settings.view_mm / 2 + pixel_mm
    inside = np.ix_(in_view, in_view, np.sort(kept))
    shown = tuple(axis[part.ravel()] for axis, part in zip(axes, inside, strict=True))
    true, seen = density.values[inside], field_of_view(shown, settings)
    found = scan_patient(density.values, axes, shown, settings, random)
    image = in_grey_scale(found, true, seen, pixel_mm, settings)
    body = outline_body(Scan(image, np.diag([pixel_mm, pixel_mm, SLICE_MM, 1])))

    added = math.ceil(WIDEST_VIEW_MM / 2 / pixel_mm) + 1 - len(true) // 2
    widths = ((added, added), (added, added), (0, 0))
    body = np.pad(body, widths)
    image, label = (np.where(body, np.pad(hu, widths), np.float32(OUTSIDE_HU)) for hu in (image, 1000 * true - 1000))
    return {"image": image, "label": label, "body": body}
