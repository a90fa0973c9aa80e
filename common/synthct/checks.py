"""Checks of the settings that users type, and of the versions of their stored files."""

import math
from collections.abc import Collection
from typing import Any

from synthct.errors import Refusal


def check_number(name: str, value: Any, low: float, high: float = math.inf, whole: bool = False) -> None:
    """Refuse anything but a finite number from ``low`` to ``high``."""
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise Refusal(f"{name} is {value!r}. Give a {'whole ' if whole else ''}number {bounds}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise Refusal(f"{name} is {value!r}. Choose from {', '.join(map(str, choices))}.")


def check_given(name: str, value: Any) -> None:
    if value is None:
        raise Refusal(f"{name} is not set. Pass --{name}.")


def check_format_version(path: object, version: Any, readable: int) -> None:
    if version != readable:
        raise Refusal(f"{path} has format version {version}, and this synthct reads {readable}. Upgrade synthct.")
