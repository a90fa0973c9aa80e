"""Running a bundle's config, the same way from ``python -m monai.bundle run`` and from the command line.

A config is one flat set of settings and a ``job``. It may name another beside it in ``extends``.
"""

import difflib
import functools
import importlib
import inspect
import json
import logging
import re
import sys
from collections import UserString
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser, ConfigWorkflow

from synthct.errors import Refusal, SynthctError, exit_on_error, plain_errors
from synthct.logs import log_to_stderr

ENTRY_IDS = {"run", "training", "inference", "ensemble", "evaluate", "evaluation", "extends", "_meta_"}
PATH_ID = re.compile(r".*_(dir|dirs|file|root)")
TEXT_IDS = {"anatomy", "data_source", "series", "planning_ct_series", "patient_id", "patient_name", "patient_position"}

Config = dict[str, Any]


def run_job() -> None:
    """The target of every config's ``run``. It takes the config from the workflow that is calling it.

    MONAI hands a component only the ids that it names, so a misspelt override can be seen in no other way.
    """
    callers = (frame.frame.f_locals.get("self") for frame in inspect.stack(0))
    workflow = next(caller for caller in callers if isinstance(caller, ConfigWorkflow))
    log_to_stderr()
    with exit_on_error():
        config = dict(workflow.parser.get())
        for key in config:
            if PATH_ID.fullmatch(key) or key in TEXT_IDS:  # MONAI has read each "#" in them as its separator "::"
                config[key] = json.loads(json.dumps(config[key], default=str).replace("::", "#"))
        run_config(workflow.config_root_path, config)


def read_config(path: Path) -> Config:
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise Refusal(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(config, dict):
        raise Refusal(f"{path} holds no settings. Write one on each line, as in 'batch_size: 8'.")
    return config


def run_config(configs_dir: Path, config: Config) -> None:
    """Check a config against the bundle's own, build its ``job``, and run that."""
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
    settings = {key: _typed(key, value, defaults.get(key)) for key, value in config.items() if key not in ENTRY_IDS}

    _make_scripts_importable(configs_dir.parent)
    parser = ConfigParser(settings | {"given": _Given(json.loads(json.dumps(settings, default=str)))})
    try:
        with plain_errors():
            job = parser.get_parsed_content("job")
    except SynthctError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise Refusal(f"The config cannot be built: {' '.join(str(cause).split())[:300]}. Correct it.") from None
    logging.getLogger("ignite.engine").setLevel(logging.CRITICAL)  # it would repeat every error that we report
    job()


class _Given:
    """The config as it was given, for a job to record: ``$@given.values``. MONAI does not look inside."""

    def __init__(self, values: Config) -> None:
        self.values = values


def _refuse_unknown(config: Config, defaults: Config) -> None:
    referenced = set(re.findall(r"[@%](\w+)", json.dumps(config, default=str)))
    for key in config:
        if key not in defaults and key not in ENTRY_IDS and key not in referenced:
            close = difflib.get_close_matches(str(key), defaults, 1)
            remedy = f"Did you mean {close[0]}?" if close else "See the config for the settings that it has."
            raise Refusal(f"There is no setting named {key}. {remedy}")


def _typed(key: str, value: Any, default: Any) -> Any:
    """A value as it was meant. YAML takes ``1e-4`` for text, and MONAI's command line ``false`` too."""
    if key in TEXT_IDS:  # MONAI would take a plain string's $, @, % and # for its own syntax
        return value if value is None else UserString(str(value))
    if isinstance(value, str) and value.startswith(("@", "$", "%")):
        return value
    if PATH_ID.fullmatch(key) and value not in (None, "null") and not isinstance(value, dict):
        if key.endswith("dirs"):
            folders = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
            return [
                Path(str(folder).strip()).expanduser() if isinstance(folder, str | int) else folder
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


def _make_scripts_importable(bundle_root: Path) -> None:
    """Bundles share the package name ``scripts``, and the working directory may have such a package too."""
    if str(bundle_root) not in sys.path:
        sys.path.append(str(bundle_root))
    scripts = importlib.import_module("scripts")
    if str(bundle_root / "scripts") not in (places := list(getattr(scripts, "__path__", []))):
        scripts.__path__ = [str(bundle_root / "scripts"), *places]
