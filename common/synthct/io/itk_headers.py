"""What the headers of MetaImage and NRRD files say, and ITK leaves unread or guesses."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from synthct.errors import Refusal
from synthct.io.formats import METAIMAGE, scan_suffix

HEADER_BYTES = 1 << 20
NOTE = "synthct_note"
MM_PER_UNIT = {"": 1.0, "?": 1.0, "um": 0.001, "mm": 1.0, "cm": 10.0, "m": 1000.0}
UNIT_WORDS = {"micron": "um", "micrometer": "um", "millimeter": "mm", "centimeter": "cm", "meter": "m"}


@dataclass(frozen=True)
class Corrections:
    """``to_lps_mm`` has a factor for each of ITK's coordinates. True values are ``slope`` × ITK's + ``intercept``."""

    to_lps_mm: np.ndarray
    slope: float = 1.0
    intercept: float = 0.0


def read_fields(path: Path) -> dict[str, str]:
    """By their names in lower case."""
    with path.open("rb") as file:
        start = file.read(HEADER_BYTES).decode("latin-1")
    end = r"ElementDataFile\s*=" if scan_suffix(path) in METAIMAGE else r"\n\r?\n"
    fields = re.findall(r"^[ \t]*(\w[\w ]*?) *(?::=|:|=) *(.*)", re.split(end, start, maxsplit=1)[0], re.MULTILINE)
    return {name.lower(): value.strip() for name, value in fields}


def corrections(path: Path) -> Corrections:
    """Refuses a header that is silent on the geometry, where ITK would fill in 1 mm voxels and upright axes."""
    return (_of_metaimage if scan_suffix(path) in METAIMAGE else _of_nrrd)(path, read_fields(path))


def _of_metaimage(path: Path, fields: dict[str, str]) -> Corrections:
    if not fields.keys() & {"elementspacing", "elementsize"}:
        raise _no_geometry(path, "ElementSpacing")
    # ITK's letters name where each axis comes from, and the format's own documentation where it goes.
    letters = fields.get("anatomicalorientation", "RAI").upper()
    if letters[:3] not in ("RAI", "???") and not fields.keys() & {"transformmatrix", "rotation", "orientation"}:
        raise Refusal(
            f"{path} has an AnatomicalOrientation and no TransformMatrix. Programs read those letters in opposite "
            "ways, so left cannot be told from right. Convert it again from the original, or add the matrix."
        )
    scale = _mm_per(path, fields.get("distanceunits", ""))
    try:
        slope = float(fields.get("elementtointensityfunctionslope", 1))
        intercept = float(fields.get("elementtointensityfunctionoffset", 0))
    except ValueError:
        slope = intercept = np.nan
    if slope == 0 or not np.isfinite(slope + intercept):
        raise Refusal(f"{path} has no valid ElementToIntensityFunctionSlope or Offset. Export it again.")
    return Corrections(np.full(3, scale), slope, intercept)


def _of_nrrd(path: Path, fields: dict[str, str]) -> Corrections:
    words = re.split(r"[- ]", fields.get("space", "").upper())
    letters = words[0] if len(words) == 1 else "".join(word[:1] for word in words)
    if letters not in ("LPS", "RAS", "LAS", "LPST", "RAST", "LAST"):
        raise _no_geometry(path, "anatomical space")
    if "space directions" not in fields:
        raise _no_geometry(path, "space directions")
    units = re.findall(r'"([^"]*)"', fields.get("space units", ""))[:3] or [""] * 3
    # ITK turns a space into LPS only if it has no time.
    signs = {"RAST": (-1, -1, 1), "LAST": (1, -1, 1)}.get(letters, (1, 1, 1))
    return Corrections(np.multiply(signs, [_mm_per(path, unit) for unit in units]))


def _mm_per(path: Path, unit: str) -> float:
    word = unit.strip().lower().replace("metre", "meter").removesuffix("s")
    if (scale := MM_PER_UNIT.get(UNIT_WORDS.get(word, word))) is None:
        raise Refusal(f"{path} has its lengths in the unknown unit {unit[:20]!r}. Save it with millimetres.")
    return scale


def _no_geometry(path: Path, field: str) -> Refusal:
    return Refusal(f"{path} has no geometry: its header gives no {field}. Convert it again from the original.")
