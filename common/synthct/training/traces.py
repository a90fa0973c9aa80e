"""What a model keeps of its training scans, to compare a new scan with. No image can be made of it."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from synthct.geometry import Scan
from synthct.io.scans import read_scan
from synthct.training.patients import Source

QUANTILES = (0.25, 0.5, 0.75)
RUN, MARKS_KEPT, MARKS_TO_MATCH = 32, 12, 2


def intensities(values: np.ndarray) -> np.ndarray:
    """The quartiles of a body's values, as a network takes them. Air inside it does not count."""
    return np.quantile(values[values > min(0.05, values.max() / 2)], QUANTILES)


def intensity_ranges(quartiles: Iterable[Sequence[float] | np.ndarray]) -> list[list[float]]:
    """The least and the most of each quartile."""
    table = np.array(list(quartiles), dtype=float)
    return list(np.column_stack([table.min(axis=0), table.max(axis=0)]).round(4).tolist())


def marks(ct: Scan) -> np.ndarray:
    """Sorted hashes of the short rows of voxels that begin at a peak of bone. Cropping and saving again keep them."""
    rows = np.rint(np.nan_to_num(ct.oriented().values).clip(-1000, 3000)).astype(np.int16)
    rows = rows.swapaxes(0, 1) if len(rows) == 1 else rows  # a sagittal slice's run from front to back
    peak = rows[1:-RUN]
    i, j, k = np.nonzero((peak > 200) & (peak > rows[: len(peak)]) & (peak > rows[2 : 2 + len(peak)]))
    runs = rows[i[:, None] + np.arange(RUN), j[:, None], k[:, None]]
    runs = runs[(np.diff(np.sort(runs)) != 0).sum(axis=1) > RUN // 2]  # a plain row might be anyone's
    hashes = np.zeros(len(runs), np.uint64)
    for column in runs.T.astype(np.uint64):
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return np.unique(hashes >> np.uint64(16))


def kept_marks(sources: Sequence[Source]) -> set[str]:
    keys = ((source, "label" if "label" in source.files else "image") for source in sources)
    return {mark for s, key in keys if key == "label" or s.is_ct for mark in _least_marks(s.files[key], s.hashes[key])}


def has_marks(ct: Scan, kept: Iterable[str]) -> bool:
    return int(np.isin(np.array([int(mark, 16) for mark in kept], np.uint64), marks(ct)).sum()) >= MARKS_TO_MATCH


@functools.cache
def _least_marks(path: Path, _digest: str) -> list[str]:
    return [f"{mark:012x}" for mark in marks(read_scan(path, may_be_slice=True))[:MARKS_KEPT].tolist()]
