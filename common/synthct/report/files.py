"""Writing a report's three files."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from synthct import __version__
from synthct.files import csv_text, written_whole
from synthct.qa import PAGE_FILE, RECORD_FILE, TABLE_FILE

FORMAT_VERSION = 1


def made_with(models: Sequence[Mapping[str, Any]], settings: Mapping[str, Any], *packages: str) -> dict[str, Any]:
    """A report's account of the models, which are given as their ``model.json``s, the versions and the settings."""
    return {
        "models": [
            {name: model[name] for name in ("weights_sha256", "anatomy")}
            | {"network": model["network"]["name"], "data": model["data"]["source"]}
            for model in models
        ],
        "versions": {"synthct": __version__} | {name: metadata.version(name) for name in ("monai", "torch", *packages)},
        "settings": {name: value for name, value in settings.items() if value is not None},
        "created": datetime.now().astimezone().isoformat(timespec="seconds"),
    }


def write_report(
    folder: Path, template: str, content: Mapping[str, Any], rows: Iterable[Iterable[object]], **pictures: Any
) -> None:
    """``content`` is the JSON. The page gets that and the ``pictures``, and shows all text as text."""
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["figure"] = figure
    content = _plain({"format_version": FORMAT_VERSION, **content})
    page = pages.get_template(template).render(**content, **pictures)
    texts = {
        PAGE_FILE: page,
        TABLE_FILE: "\ufeff" + csv_text(rows),  # by that mark, Excel knows UTF-8
        RECORD_FILE: json.dumps(content, indent=2) + "\n",  # it appears first, and tells whose the others are
    }
    with ExitStack() as all_ready:
        for name, text in texts.items():
            all_ready.enter_context(written_whole(folder / name)).write_text(text, encoding="utf-8")


def figure(value: float | None) -> str:
    if value is None:
        return "—"
    return f"{value:z.{0 if abs(value) >= 200 else 1 if abs(value) >= 10 else 2}f}".replace("-", "−")


def _plain(value: Any) -> Any:
    """What strict JSON can hold."""
    if isinstance(value, Mapping):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(one) for one in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return round(value, 6) if math.isfinite(value) else None
    return value
