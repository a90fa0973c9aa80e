"""The ``model.json`` that a user writes. Free of heavy imports, so that a wrong one is refused at once."""

import difflib
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, asdict, dataclass, fields
from importlib.resources.abc import Traversable
from importlib.util import find_spec
from typing import Any

from synthct.checks import check_choice, check_number
from synthct.errors import Refusal
from synthct.files import sha256
from synthct.slicing import CUBIC_WINDOW_HU, Slicing

ONNX, TORCHSCRIPT = KINDS = ("onnx", "torchscript")
AXES = {"L": 0, "R": 0, "P": 1, "A": 1, "S": 2, "I": 2}  # of a volume in LPS
Z_SCORE = "z-score"
TEXT = ("file", "modality", "anatomy", "data_source")
ONLY_FOR = {"input_hu": "cbct", "crop_pixels": "cbct", "pixel_range": "cbct", "mr_top": "mr"}


@dataclass
class Interface:
    """What the network takes and gives. docs/other-networks.md explains each field."""

    file: str
    modality: str
    anatomy: str
    axes: Any
    spacing_mm: float
    input_range: Any
    output_hu: Any
    output_range: Any
    input_hu: Any = None
    mr_top: float | None = None
    slice_mm: float | None = None
    patch: Any = None
    size_multiple: int = 1
    crop_pixels: int | None = None
    pixel_range: float | None = None
    data_source: str = "not stated"
    sha256: str | None = None

    def __post_init__(self) -> None:
        for name in vars(self).keys() - {*TEXT, "axes", "sha256"}:
            setattr(self, name, _as_numbers(getattr(self, name)))
        for name in TEXT:
            if not isinstance(text := getattr(self, name), str) or not text.strip():
                raise Refusal(f"{name} is {text!r}. Give some text, in quotes.")
        self.modality = self.modality.strip().lower()
        check_choice("modality", self.modality, ("cbct", "mr"))
        for name, modality in ONLY_FOR.items():
            if getattr(self, name) is not None and modality != self.modality:
                raise Refusal(f"{name} is for {modality} alone. Leave it out.")
        self._check_axes()
        self._check_sizes()
        if self.modality == "mr" and isinstance(self.input_range, str):
            self.input_range = self.input_range.strip().lower()
            check_choice("input_range", self.input_range, [Z_SCORE])
        else:
            self.input_range = _ends("input_range", self.input_range)
        for name in ("output_hu", "output_range", *["input_hu"] * (self.modality == "cbct")):
            setattr(self, name, _ends(name, getattr(self, name)))

    def _check_axes(self) -> None:
        given = self.axes if isinstance(self.axes, list) else [self.axes]
        self.axes = [str(one).strip().upper() for one in given]
        for axes in self.axes or [""]:
            known = {AXES[letter] for letter in axes if letter in AXES}
            if not 2 <= len(known) == len(axes) == len(self.axes[0]):
                raise Refusal(
                    f"axes is {axes!r}. Give the direction in which each of the network's 2 or 3 axes runs, from "
                    'L, R, P, A, S and I: "PL" is an axial slice as DICOM stores it.'
                )

    def _check_sizes(self) -> None:
        for name, least, most in (("spacing_mm", 0.4, 20), ("slice_mm", 0.4, 20), ("mr_top", 1e-9, 1e9)):
            if getattr(self, name) is not None or name == "spacing_mm":
                check_number(name, getattr(self, name), least, most)
                setattr(self, name, float(getattr(self, name)))
        check_number("size_multiple", self.size_multiple, 1, 256, whole=True)
        if self.crop_pixels is not None:
            Slicing(self.spacing_mm, (-1024, 3071), self.crop_pixels)  # which checks it
        if self.pixel_range is not None:
            check_number("pixel_range", self.pixel_range, 1, 2)
        if self.patch is not None:
            if not isinstance(self.patch, list) or len(self.patch) != len(self.axes[0]):
                raise Refusal(f"patch is {self.patch!r}. Give a list with a size for each of the axes.")
            for side in self.patch:
                check_number("A side of patch", side, 1, 1024, whole=True)

    @property
    def window_hu(self) -> tuple[float, float]:
        """That of synthct's own pipeline around the network."""
        return (-1024, max(3071, self.input_hu[1])) if self.modality == "cbct" else CUBIC_WINDOW_HU


def _as_numbers(value: Any) -> Any:
    """96.0 and "96" mean 96. What is no number is left for the checks to name."""
    if isinstance(value, list):
        return [_as_numbers(one) for one in value]
    if isinstance(value, str | float):
        with suppress(ValueError):
            return int(number) if (number := float(value)).is_integer() else number
    return value


def _ends(name: str, ends: Any) -> list[float]:
    if not isinstance(ends, list) or len(ends) != 2:
        raise Refusal(f"{name} is {json.dumps(ends)}. Give its low and its high end, as in [-1, 1].")
    for end in ends:
        check_number(f"An end of {name}", end, -1e6, 1e6)
    if ends[0] >= ends[1]:
        raise Refusal(f"{name} is {ends}. Give the low end first.")
    return [float(end) for end in ends]


def is_users(content: object) -> bool:
    """Whether a ``model.json`` is meant as one of these, however badly."""
    return isinstance(content, dict) and ("file" in content or not content.keys() & {"slicing", "training", "purpose"})


def describe(content: Mapping[str, Any], folder: Traversable) -> dict[str, Any]:
    """The user's ``model.json`` in the form of those that synthct writes."""
    given = {name: value for name, value in content.items() if name != "format_version" and value is not None}
    names = {field.name: field.default is MISSING for field in fields(Interface)}
    for name in sorted(given.keys() - names.keys()):
        close = difflib.get_close_matches(name.strip().lower(), names, 1)
        remedy = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(names)}."
        raise Refusal(f"There is no field named {name!r}. {remedy}")
    if missing := [name for name, is_needed in names.items() if is_needed and name not in given]:
        raise Refusal(f"It lacks {', '.join(missing)}. See docs/other-networks.md.")
    interface = Interface(**given)
    if interface.file not in (entry.name for entry in folder.iterdir() if entry.is_file()):
        raise Refusal(f"file is {interface.file!r}, and none of that name lies beside it. Put the network there.")
    kind = ONNX if interface.file.lower().endswith(".onnx") else TORCHSCRIPT
    if kind == ONNX and not find_spec("onnxruntime"):
        raise Refusal("An ONNX network needs onnxruntime. Install it with pip install '.[onnx]'.")
    stated, interface.sha256 = interface.sha256, sha256(folder / interface.file)
    if stated is not None and str(stated).strip().lower() != interface.sha256:
        raise Refusal(f"{interface.file} does not have the sha256 that is stated. Copy it again.")

    slicing: dict[str, Any] = {"spacing_mm": interface.spacing_mm, "window_hu": interface.window_hu}
    if interface.modality == "cbct":
        slicing |= {"crop_pixels": interface.crop_pixels or 16, "pixel_range": interface.pixel_range or 1.0}
    else:
        slicing |= {"planes": ["axial"], "crop_pixels": [16, 16], "mr_top": interface.mr_top}
    # Any of these changes the image, so an acceptance of the one must not hold for the other.
    left_out = ("file", "data_source", *["pixel_range"] * (interface.pixel_range is None))
    effective = {name: value for name, value in asdict(interface).items() if name not in left_out}
    return {
        "weights_sha256": hashlib.sha256(json.dumps(effective, sort_keys=True).encode()).hexdigest(),
        "purpose": "synthesis",
        "modality": interface.modality,
        "anatomy": interface.anatomy,
        "network": {"name": kind, "interface": asdict(interface)},
        "slicing": slicing,
        "data": {"source": interface.data_source, "patients": "not stated"},
        "training": [],
    }
