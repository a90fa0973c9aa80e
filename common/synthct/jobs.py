"""Which of a bundle's configs a command runs, and with which settings. torch loads once they are checked."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from synthct import preflight
from synthct.files import read_json
from synthct.settings import Config, checked_settings, read_config
from synthct.shipped import PRESETS, bundle_dir
from synthct.training.run_folder import RECORD

DATA = ("dataset_dir", "mr_dir", "ct_dir")

logger = logging.getLogger(__name__)


def predict(modality: str, scan: Path, output: Path, models: Sequence[Path], method: str, settings: Config) -> None:
    """One scan's synthetic CT, from the shipped model, another, or an ensemble."""
    configs = bundle_dir(modality) / "configs"
    config = _inference(configs, models, method, settings) | {"input_file": scan, "output_file": output}
    preflight.check_prediction(modality, checked_settings(configs, config))
    _run(configs, config)


def component(
    name: str, modality: str, models: Sequence[Path], method: str = "weighted", settings: Config | None = None
) -> Any:
    """A part of that job, by its id in ``inference.yaml``, such as ``predictor`` or ``prediction``."""
    from synthct.workflow import build

    configs = bundle_dir(modality) / "configs"
    return build(configs, _inference(configs, models, method, settings or {}), name)


def _inference(configs: Path, models: Sequence[Path], method: str, settings: Config) -> Config:
    if len(models) > 1 or "appearance_codes" in settings:
        config = read_config(configs / "ensemble.yaml") | {"method": method}
        return config | ({"model_dirs": list(models)} if models else {}) | settings
    return read_config(configs / "inference.yaml") | ({"model_dir": models[0]} if models else {}) | settings


def train(
    modality: str,
    run: Path,
    preset: str | None,
    network: str | None,
    overlays: Sequence[Path],
    settings: Config,
) -> None:
    """The whole recipe. A resumed run keeps its recorded settings, except those that are given again."""
    configs = bundle_dir(modality) / "configs"
    config = read_config(configs / "train.yaml")
    earlier = read_json(run / RECORD)["settings"] if settings.get("resume") and (run / RECORD).exists() else {}
    given = {name: value for path in overlays for name, value in read_config(path).items()}
    preflight.check_training(modality, checked_settings(configs, config | given | {"output_dir": run} | settings))
    if preset is None and not earlier:
        from synthct.devices import choose_device

        preset = "paper" if choose_device(settings.get("device", "auto")).type == "cuda" else "small"
        logger.info(f"Using the {preset} preset, which suits this machine.")
    if preset is None:
        config |= earlier
    for name in filter(None, (*PRESETS[modality][preset or "paper"], network)):
        config |= read_config(configs / f"{name}.yaml")
    config |= given | {name: earlier[name] for name in ("minutes", "vgg_file") if name in earlier}
    if any(name in settings for name in DATA):  # the data is given again, perhaps in another way
        config |= {name: None for name in DATA if name in earlier}
    _run(configs, config | {"output_dir": run} | settings)


def _run(configs: Path, config: Config) -> None:
    from synthct.workflow import run_config

    run_config(configs, config)
