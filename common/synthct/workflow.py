"""Running a bundle's config, the same way from ``python -m monai.bundle run`` and from the command line."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from synthct import distributed
from synthct.errors import Refusal, SynthctError, exit_on_error, plain_errors
from synthct.hosting import calling_workflow, open_bundle
from synthct.logs import log_to_stderr
from synthct.settings import PATH_ID, TEXT_IDS, Config, as_typed, checked_settings


def run_job() -> None:
    """The target of every config's ``run``. It takes the config from the workflow that is calling it.

    MONAI hands a component only the ids that it names, so a misspelt override can be seen in no other way.
    """
    workflow = calling_workflow()
    assert workflow is not None
    log_to_stderr()
    with exit_on_error():
        config = dict(workflow.parser.get())
        for key in config:
            if PATH_ID.fullmatch(key) or key in TEXT_IDS:  # MONAI has read each "#" in them as its separator "::"
                config[key] = json.loads(json.dumps(config[key], default=str).replace("::", "#"))
        if getattr(sys.modules["__main__"].__spec__, "name", None) == "monai.bundle.__main__":
            config |= as_typed(sys.argv[1:], config)
        run_config(workflow.config_root_path, config)


def run_config(configs_dir: Path, config: Config) -> None:
    with distributed.joined(str(config.get("device", "auto"))), plain_errors():
        build(configs_dir, config, "job")()


def build(configs_dir: Path, config: Config, name: str) -> Any:
    """Check a config against the bundle's own, and build the component of that name."""
    settings = checked_settings(configs_dir, config)
    open_bundle(root := configs_dir.resolve().parent)
    given = _Given(json.loads(json.dumps(settings, default=str)))
    if isinstance(settings["bundle_root"], dict):
        settings["bundle_root"] = root
    parser = ConfigParser(settings | {"given": given})
    try:
        with plain_errors():
            component = parser.get_parsed_content(name)
    except SynthctError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise Refusal(f"The config cannot be built: {' '.join(str(cause).split())[:300]}. Correct it.") from None
    logging.getLogger("ignite.engine").setLevel(logging.CRITICAL)  # it would repeat every error that we report
    return component


class _Given:
    """The config as it was given, for a job to record: ``$@given.values``. MONAI does not look inside."""

    def __init__(self, values: Config) -> None:
        self.values = values
