"""``synthct simulate``: a whole CBCT on the CT's own grid, written as a case."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from synthct import __version__
from synthct.errors import plain_errors
from synthct.files import folder_written_whole, write_json
from synthct.geometry import Scan, resample
from synthct.io.scans import SIMULATED, write_scan
from synthct.simulation import RECORD
from synthct.simulation.acquisition import Acquisition, draw_acquisition
from synthct.simulation.batches import side_by_side
from synthct.simulation.grey_scale import in_grey_scale
from synthct.simulation.scanner import field_of_view, scan_patient
from synthct.simulation.subject import Subject, centred_axis
from synthct.transforms.load import LoadScand
from synthct.transforms.tensors import as_scan

FORMAT_VERSION = 1
MOST_PIXELS, THINNEST_SLICE_MM = 320, 2.0  # across the field of view
OWN_FILES = (RECORD, "cbct.nii.gz", "ct.nii.gz", "mask.nii.gz")

logger = logging.getLogger(__name__)


def simulate(subject: Subject, settings: Acquisition, random: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """The CBCT on the subject's grid, and the voxels that it sees. It is aimed at the middle slice of the body."""
    own, spacing = subject.density, subject.density.spacing_mm
    isocentre = subject.extent_at(_middle(subject))[0] + np.array([*settings.off_centre_mm, 0]) / spacing
    own_axes = tuple((np.arange(n) - c) * s for n, c, s in zip(own.values.shape, isocentre, spacing, strict=True))

    pixel = max(spacing[:2].min(), settings.view_mm / MOST_PIXELS)
    steps = (pixel, pixel, max(spacing[2], THINNEST_SLICE_MM))
    axes = tuple(a[0] + centred_axis(0, np.ptp(a) + 0.99 * s, s) for a, s in zip(own_axes, steps, strict=True))
    density = subject.sampled(axes, isocentre, np.eye(3))

    halves = np.array([settings.view_mm, settings.view_mm, settings.length_mm]) / 2 + steps
    inside = tuple(slice(*np.searchsorted(axis, [-half, half])) for axis, half in zip(axes, halves, strict=True))
    shown = tuple(axis[part] for axis, part in zip(axes, inside, strict=True))
    found = np.zeros_like(density.values)
    found[inside] = scan_patient(density.values, axes, shown, settings, random)

    found = resample(Scan(found, density.affine), own.affine, own.values.shape).values
    seen = field_of_view(own_axes, settings)
    slices = (torch.from_numpy(values).movedim(2, 0)[None] for values in (found, own.values, seen))
    graded = in_grey_scale(next(slices), next(slices), next(slices), spacing[:2].mean(), side_by_side([settings]))
    hu = 1000 * graded[0].movedim(0, 2).clamp(min=0).numpy() - 1000
    return Scan(np.where(seen, hu, np.float32(-1000)), own.affine), seen


def simulate_case(ct_path: Path, series: str | None, folder: Path, seed: int, severity: float) -> None:
    with plain_errors(ct_path):
        ct = as_scan(LoadScand("image", "ct")({"image": ct_path, "image_series": series})["image"])
        subject, random = Subject.of(ct), np.random.default_rng(seed)
    settings = draw_acquisition(random, subject.extent_at(_middle(subject))[1], severity)
    logger.info(f"Simulating {settings}.")
    cbct, seen = simulate(subject, settings, random)

    def as_given(values: np.ndarray) -> np.ndarray:
        return Scan(values, cbct.affine).oriented(ct.axcodes).values

    volumes = {
        "cbct": np.rint(as_given(cbct.values)).clip(max=32767).astype(np.int16),
        "ct": np.rint(np.nan_to_num(ct.values, nan=-1000)).clip(-1024, 32767).astype(np.int16),
        "mask": as_given(subject.body & seen).astype(np.uint8),
    }
    record = {"format_version": FORMAT_VERSION, "synthct_version": __version__, "seed": seed, "severity": severity}
    with folder_written_whole(folder, [path for path in folder.glob("*") if path.name not in OWN_FILES]) as staged:
        write_json(staged / RECORD, record | {"ct_fingerprint": ct.fingerprint, "acquisition": asdict(settings)})
        for role, values in volumes.items():
            write_scan(staged / f"{role}.nii.gz", Scan(values, ct.affine), SIMULATED if role == "cbct" else "")
    print(folder)


def _middle(subject: Subject) -> int:
    filled = subject.filled_slices()
    return int(filled[len(filled) // 2])
