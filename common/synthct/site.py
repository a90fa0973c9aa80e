"""The site's settings: the attributes by which a planning system chooses its density curve, tolerances, acceptances."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from synthct.checks import check_number
from synthct.errors import Refusal
from synthct.tolerances import ALWAYS_JUDGED, LIMITS, Tolerances

# Each setting's attribute, and the most bytes that it holds.
SETTINGS = {
    "station_name": ("StationName", 16),
    "manufacturer": ("Manufacturer", 64),
    "model_name": ("ManufacturerModelName", 64),
    "convolution_kernel": ("ConvolutionKernel", 16),
    "kvp": ("KVP", 16),
    "institution": ("InstitutionName", 64),
}
DEFAULTS = dict.fromkeys(("StationName", "Manufacturer", "ManufacturerModelName", "ConvolutionKernel"), "synthct")


@dataclass(frozen=True)
class Site:
    """``attributes`` are by their DICOM keywords, and ``commissioned`` are the folders of accepted commissionings."""

    attributes: dict[str, str] = field(default_factory=DEFAULTS.copy)
    tolerances: Tolerances = field(default_factory=Tolerances)
    commissioned: list[Path] = field(default_factory=list)


def read_site(path: Path | None) -> Site:
    """Values stay as typed: a station named ``007`` or ``no`` is text."""
    if path is None:
        return Site()
    if not path.is_file():
        raise Refusal(f"The site file {path} does not exist. Check the path.")
    try:
        document = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise Refusal(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(document, yaml.MappingNode):
        raise Refusal(f"{path} holds no settings. Write one on each line, as in 'kvp: 120'.")

    names = {_bare(spelling): name for name, (keyword, _) in SETTINGS.items() for spelling in (name, keyword)}
    given: dict[str, str] = {}
    sections: dict[str, Any] = {}
    for key, value in document.value:
        if (section := _bare(str(key.value))) in SECTIONS:
            if section in sections:
                raise Refusal(f"{path} sets {section} twice. Keep one.")
            sections[section] = SECTIONS[section](path, value)
            continue
        if (name := names.get(_bare(str(key.value)))) is None:
            raise Refusal(
                f"{path} has the unknown setting {key.value!r}. Choose from {', '.join([*SETTINGS, *SECTIONS])}."
            )
        keyword, length = SETTINGS[name]
        if not isinstance(value, yaml.ScalarNode):
            raise Refusal(f"{path}: {name} is not one value. Put it in quotes.")
        text = "" if value.tag.endswith(":null") else value.value.strip()
        check_text(f"{path}: {name}", text, length)
        if name == "kvp" and text and not (re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) and 0 < float(text) <= 1000):
            raise Refusal(f"{path}: kvp is {text!r}. Give a number of kilovolts alone, as in 'kvp: 120'.")
        if given.setdefault(keyword, text) != text:
            raise Refusal(f"{path} sets {name} twice. Keep one.")
    return Site(DEFAULTS | given, **sections)


def _tolerances(path: Path, node: yaml.Node) -> Tolerances:
    if not isinstance(node, yaml.MappingNode) and not node.tag.endswith(":null"):
        raise Refusal(f"{path}: write each tolerance on an indented line below tolerances, as in '  mae_hu: 60'.")
    names, given = {_bare(name): name for name in LIMITS}, dict[str, Any]()
    for key, value in node.value or []:
        if (name := names.get(_bare(str(key.value)))) is None:
            raise Refusal(f"{path} has the unknown tolerance {key.value!r}. Choose from {', '.join(LIMITS)}.")
        if name in given:
            raise Refusal(f"{path} sets {name} twice. Keep one.")
        text = str(value.value).strip() if isinstance(value, yaml.ScalarNode) else "not one value"
        if text.casefold() in ("null", "none", "off", "~") and name not in ALWAYS_JUDGED:
            given[name] = None
            continue
        unit = {"hu": "hu", "mm": "mm", "percent": "%"}.get(name.rpartition("_")[2], "")
        number = re.fullmatch(rf"(\d+(?:\.\d*|,\d\d?)?|\.\d+) *(?:{unit})?", text, re.IGNORECASE | re.ASCII)
        given[name] = float(number[1].replace(",", ".")) if number else text
        check_number(f"{path}: {name}", given[name], *LIMITS[name].metadata["range"])
    return Tolerances(**given, from_site=frozenset(given))


def _folders(path: Path, node: yaml.Node) -> list[Path]:
    """One, or a list. They count from the site file's own folder."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [] if node.tag.endswith(":null") else [node]
    if not all(isinstance(item, yaml.ScalarNode) for item in items):
        raise Refusal(f"{path}: commissioned is neither a folder nor a list of them.")
    return [path.parent / Path(item.value).expanduser() for item in items]


SECTIONS = {"tolerances": _tolerances, "commissioned": _folders}


def check_text(name: str, text: str, length: int) -> None:
    """Refuse what one DICOM text value cannot hold. A backslash would split it in two."""
    if "\\" in text or not text.isprintable():
        raise Refusal(f"{name} is {text!r}, but DICOM allows no backslash or invisible character here. Remove it.")
    if len(text.encode()) > length:
        raise Refusal(f"{name} is too long: DICOM holds {length} characters here, and fewer with accents. Shorten it.")


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
