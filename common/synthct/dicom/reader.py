"""A DICOM series as a volume."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from synthct.dicom.choice import choose_series
from synthct.dicom.origin import Origin
from synthct.dicom.pixels import read_planes, require_hu
from synthct.dicom.stack import Stack, stack_slices
from synthct.dicom.survey import leniently
from synthct.errors import Refusal
from synthct.geometry import Scan


def locate(path: Path, choice: str | None = None, option: str = "--series") -> tuple[Stack, Origin]:
    """All that the headers tell of the chosen series."""
    with _parsing(path):
        series = choose_series(path, choice, option)
        stack = stack_slices(path, series.slices())
        if series.modality == "CT":
            require_hu(path, stack.slices[0][0])
        return stack, Origin.of(series, stack)


def check_choice_of_series(path: Path, choice: str | None, option: str) -> None:
    with _parsing(path):
        choose_series(path, choice, option)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    with leniently():
        try:
            yield
        except (ValueError, TypeError, NotImplementedError):  # pydicom parses a value when it is first used
            raise Refusal(f"{path} has a header with a garbled value. Copy or export the series again.") from None


def read(path: Path, stack: Stack, origin: Origin) -> Scan:
    """True values at true positions, on a regular grid. Padding is air."""
    with leniently():
        planes = read_planes(path, stack.slices)
    # Only a scan in HU has clearly negative values.
    air = -1000.0 if origin.modality == "CT" and np.fmin.reduce(planes, axis=None) < -20 else 0.0
    for plane in planes:
        plane[np.isnan(plane)] = air
    return Scan(stack.on_grid(planes, air), stack.affine)
