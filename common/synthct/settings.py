"""Reading a config's settings as they were meant. Free of heavy imports, so that a bad one is refused at once.

A config is one flat set of settings and a ``job``. It may name another beside it in ``extends``.
"""

import difflib
import functools
import json
import re
from collections import UserString
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from synthct.errors import Refusal

ENTRY_IDS = {"run", "training", "inference", "ensemble", "evaluate", "evaluation", "extends", "initialize", "_meta_"}
PATH_ID = re.compile(r".*_(dir|dirs|file|root)")
TEXT_IDS = {"anatomy", "data_source", "series", "planning_ct_series", "patient_id", "patient_name", "patient_position"}

Config = dict[str, Any]


def read_config(path: Path) -> Config:
    if not path.is_file():
        raise Refusal(f"The config {path} does not exist. Check the path.")
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise Refusal(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(config, dict):
        raise Refusal(f"{path} holds no settings. Write one on each line, as in 'batch_size: 8'.")
    return config


def checked_settings(configs_dir: Path, config: Config) -> Config:
    """A config with what it extends, checked against the bundle's own, and each value in its type."""
    if "job" not in config and "extends" not in config:
        raise Refusal("The config has no job. Put train.yaml, inference.yaml or the like before an overlay.")
    if not (configs_dir.parent / "scripts").is_dir():
        raise Refusal(f"{configs_dir} is no bundle's configs folder. Name the bundle's own config first, then yours.")
    read = functools.cache(read_config)  # several configs extend the same one

    def extended(own: Config) -> Config:
        return read(configs_dir / own["extends"]) | own if "extends" in own else own

    config = extended(config)
    shipped = (extended(read(path)) for path in sorted(configs_dir.glob("*.yaml")))
    defaults = max(
        (own for own in shipped if "job" in own and own.keys() - ENTRY_IDS <= config.keys()), key=len, default=config
    )
    _refuse_unknown(config, defaults)
    return {key: _typed(key, value, defaults.get(key)) for key, value in config.items() if key not in ENTRY_IDS}


def as_typed(arguments: Sequence[str], config: Config) -> dict[str, str]:
    """The texts and paths on MONAI's command line, which it has read as Python: ``007_1`` as 71, ``a#1`` as ``a``."""
    typed = {}
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=True):
        option, equals, text = argument.partition("=")
        key = option.lstrip("-").replace("-", "_")
        if option.startswith("-") and key in config and (key in TEXT_IDS or PATH_ID.fullmatch(key)):
            if not equals and following.startswith("--"):
                raise Refusal(f"{option} has no value. Give one, or leave it out.")
            text = text if equals else following
            is_quoted = re.fullmatch(r"""[\[(\s]*(['"]).*\1[\s,\])]*""", text) and config[key] != text
            is_unset = text == "None" and not key.startswith("patient_")
            if not is_quoted and not is_unset:
                typed[key] = text
    return typed


def is_reference(value: Any) -> bool:
    """Whether MONAI has yet to resolve it."""
    return isinstance(value, str) and value.startswith(("@", "$", "%"))


def _refuse_unknown(config: Config, defaults: Config) -> None:
    referenced = set(re.findall(r"[@%](\w+)", json.dumps(config, default=str)))
    wiring = {key for key, value in defaults.items() if isinstance(value, dict) and key != "bundle_root"}
    for key, value in config.items():
        is_text = isinstance(value, str) and not is_reference(value) and not value.startswith("{")
        if (is_text and key in wiring) or not (key in defaults or key in ENTRY_IDS or key in referenced):
            others = defaults.keys() - {key}
            close = [f"{key}_dir"] if f"{key}_dir" in defaults else difflib.get_close_matches(str(key), others, 1)
            remedy = f"Did you mean {close[0]}?" if close else "See the config for the settings that it has."
            raise Refusal(f"There is no setting named {key}. {remedy}")


def _refuse_numbers(key: str, value: Any) -> None:
    """YAML reads ``00123`` as 83 and ``1.10`` as 1.1, and what was typed cannot be told from that."""
    for one in value if isinstance(value, list | tuple) else [value]:
        if isinstance(one, int | float) and not (key.endswith("series") and type(one) is int):
            raise Refusal(f"{key} was read as {one!r}, which may not be what was typed. Put its value in quotes.")


def _typed(key: str, value: Any, default: Any) -> Any:
    """A value as it was meant. YAML takes ``1e-4`` for text, and MONAI's command line ``false`` too."""
    if key in TEXT_IDS or PATH_ID.fullmatch(key):
        _refuse_numbers(key, value)
    if key in TEXT_IDS:  # MONAI would take a plain string's $, @, % and # for its own syntax
        return value if value is None else UserString(str(value))
    if is_reference(value):
        return value
    if PATH_ID.fullmatch(key) and value not in (None, "null") and not isinstance(value, dict):
        if key.endswith("dirs"):
            folders = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
            return [
                Path(str(folder).strip()).expanduser()
                if isinstance(folder, str) and not is_reference(folder)
                else folder
                for folder in folders
            ]
        return Path(str(value)).expanduser()
    if isinstance(value, tuple):
        value = list(value)
    if isinstance(value, str) and isinstance(default, list) and not value.startswith("["):
        value = f"[{value}]"
    if isinstance(value, str) and (not isinstance(default, str) or default.startswith("@")):
        try:
            value = yaml.safe_load(value)
            value = float(value) if isinstance(value, str) else value
        except (yaml.YAMLError, ValueError):
            pass
    if isinstance(value, float) and value.is_integer() and not isinstance(default, float):
        value = int(value)
    if isinstance(default, bool) and value not in (True, False):
        raise Refusal(f"{key} is {value!r}. Give true or false.")
    return [value] if isinstance(default, list) and not isinstance(value, list) else value
