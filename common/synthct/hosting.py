"""What a bundle's config needs from whoever reads it: where the bundle lies, and its scripts."""

import importlib
import inspect
import sys
from pathlib import Path

from monai.bundle import ConfigWorkflow
from monai.utils import ensure_tuple

from synthct import __version__
from synthct.errors import Refusal
from synthct.files import read_json


def calling_workflow() -> ConfigWorkflow | None:
    callers = (frame.frame.f_locals.get("self") for frame in inspect.stack(0))
    return next((caller for caller in callers if isinstance(caller, ConfigWorkflow)), None)


def bundle_root(package: str) -> Path:
    """The bundle whose config is being read, of which MONAI tells a config nothing.

    A workflow knows it, and so do the scripts that verify and export. For a bare parser, it is where ``package`` is.
    """
    if workflow := calling_workflow():
        return workflow.config_root_path.resolve().parent
    for frame in (one.frame for one in inspect.stack(0)):
        if frame.f_globals.get("__name__") == "monai.bundle.scripts" and "config_file_" in frame.f_locals:
            return Path(ensure_tuple(frame.f_locals["config_file_"])[0]).resolve().parents[1]
    return Path(importlib.import_module(package).__path__[0]).parents[1]


def open_bundle(root: Path | str) -> None:
    """Make a bundle's scripts importable, if they were written for this synthct.

    Bundles share the package name ``scripts``, and the working directory may have such a package too.
    """
    root = Path(root).resolve()
    if not (metadata := root / "configs" / "metadata.json").is_file():
        raise Refusal(f"{root} is no bundle: it has no configs/metadata.json. Check bundle_root.")
    if (needed := read_json(metadata).get("synthct_version")) != __version__:
        raise Refusal(
            f"The bundle {root} is for synthct {needed}, but {__version__} is loaded. Run it where no other synthct "
            "is installed, or bring its model up to date with synthct pack --model."
        )
    if str(root) not in sys.path:
        sys.path.append(str(root))
    scripts = importlib.import_module("scripts")
    if str(root / "scripts") not in (places := list(getattr(scripts, "__path__", []))):
        scripts.__path__ = [str(root / "scripts"), *places]
