"""The site's settings: the equipment attributes by which a planning system chooses its HU-to-density curve."""

import re
from pathlib import Path

import yaml

from synthct.errors import Refusal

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


def read_site(path: Path | None) -> dict[str, str]:
    """The attributes by their keywords. Values stay as typed: a station named ``007`` or ``no`` is text."""
    if path is None:
        return dict(DEFAULTS)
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
    for key, value in document.value:
        if (name := names.get(_bare(str(key.value)))) is None:
            raise Refusal(f"{path} has the unknown setting {key.value!r}. Choose from {', '.join(SETTINGS)}.")
        keyword, length = SETTINGS[name]
        if not isinstance(value, yaml.ScalarNode):
            raise Refusal(f"{path}: {name} is not one value. Put it in quotes.")
        text = "" if value.tag.endswith(":null") else value.value.strip()
        check_text(f"{path}: {name}", text, length)
        if name == "kvp" and text and not (re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) and 0 < float(text) <= 1000):
            raise Refusal(f"{path}: kvp is {text!r}. Give a number of kilovolts alone, as in 'kvp: 120'.")
        if given.setdefault(keyword, text) != text:
            raise Refusal(f"{path} sets {name} twice. Keep one.")
    return DEFAULTS | given


def check_text(name: str, text: str, length: int) -> None:
    """Refuse what one DICOM text value cannot hold. A backslash would split it in two."""
    if "\\" in text or not text.isprintable():
        raise Refusal(f"{name} is {text!r}, but DICOM allows no backslash or invisible character here. Remove it.")
    if len(text.encode()) > length:
        raise Refusal(f"{name} is too long: DICOM holds {length} characters here, and fewer with accents. Shorten it.")


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
