"""What a command can refuse before torch loads, which takes seconds. The job itself checks all of it again."""

import importlib.util
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from synthct import simulation, table
from synthct.checks import check_number
from synthct.commissioning.acceptance import read_acceptance
from synthct.errors import Refusal, plain_errors
from synthct.files import check_output_folder
from synthct.io.destinations import DEPLOYED, check_destination, check_report
from synthct.model_files import find_model, modality_of, refuse_foreign
from synthct.preparation.places import RECORD, check_places
from synthct.settings import Config, checked_settings, is_reference, read_config
from synthct.shipped import bundle_dir
from synthct.site import read_site
from synthct.training.run_folder import RunFolder

# The settings that have options of their own: the least, the most, and whether they are whole.
NUMBERS = {
    "air_value": (-32768, 65535, False),
    "appearance_codes": (1, math.inf, True),
    "grid_mm": (1, 10, False),
    "max_steps": (1, math.inf, True),
    "min_quality": (0, 1, False),
    "minutes": (0.01, math.inf, False),
    "port": (1, 65535, True),
    "seed": (0, 2**32 - 1, True),
    "severity": (0.1, 2, False),
}


def check_prediction(modality: str, settings: Config) -> None:
    check_values(settings)
    for folder in settings.get("model_dirs") or [settings["model_dir"]]:
        if isinstance(folder, Path):
            find_model(folder, modality)
    for folder in read_site(settings["site_file"]).commissioned:
        read_acceptance(folder)
    from synthct.dicom.identity import Patient  # the paths first: this takes half a second

    Patient(*(settings[f"patient_{name}"] for name in ("id", "name", "position"))).stated(None)
    with plain_errors(settings["input_file"]):
        _check_scan(settings["input_file"], settings["series"], "--series")
        _check_scan(settings.get("planning_ct_file"), settings.get("planning_ct_series"), "--ct-series")


def check_training(modality: str, settings: Config) -> None:
    check_values(settings)
    if not any(settings.get(name) for name in ("dataset_dir", "mr_dir", "ct_dir", "resume")):
        raise Refusal(f"No data is given. Pass --data{', or --mr-data and --ct-data' * (modality == 'mr')}.")
    for name in ("dataset_dir", "mr_dir", "ct_dir", "unlabelled_dir", "split_file", "vgg_file"):
        if isinstance(path := settings.get(name), Path) and not path.exists():
            raise Refusal(f"{path} does not exist. Check the path that is given for {name}.")
    if isinstance(settings["init_dir"], Path) and not settings["resume"]:
        start = find_model(settings["init_dir"], modality, purpose=None)[1]
        refuse_foreign(settings["init_dir"], start, "trained further")
    if isinstance(settings["output_dir"], Path):
        RunFolder(settings["output_dir"]).check([str(stage) for stage in settings["stages"]], settings["resume"])


def check_table(modality: str, folder: Path, resume: bool, overlays: Sequence[Path], given: Config) -> None:
    configs = bundle_dir(modality) / "configs"
    own = {name: value for path in overlays for name, value in read_config(path).items()} | given
    if fixed := sorted(own.keys() & {"output_dir", "split_file", "init_dir", "mr_dir", "ct_dir", "unlabelled_dir"}):
        raise Refusal(f"A table chooses its own data and folders. Leave out {fixed[0]}.")
    check_training(modality, checked_settings(configs, read_config(configs / "train.yaml") | own))
    if not any(path.name != table.SPLIT for path in folder.glob("*")):
        check_output_folder(folder / "row", False)
    elif not (folder / table.SPLIT).is_file():
        raise Refusal(f"{folder} exists, and is no table's folder. Choose a new one.")
    elif not resume:
        raise Refusal(f"{folder} holds a table already. Choose a new folder, or pass --resume to continue it.")


def check_commissioning(options: dict[str, Any]) -> None:
    check_values(options)
    if bool(options["model"]) == bool(options["sct"]):
        raise Refusal("Give either --model, or another tool's synthetic CTs with --sct.")
    for folder in filter(None, (options["data"], options["sct"])):
        if not folder.is_dir():
            raise Refusal(f"{folder} is not a folder. Check the path.")
    for model in options["model"]:
        if model.is_dir() and not any(model.rglob("model.*")):
            raise Refusal(f"{model} holds no model. If it holds synthetic CTs, give it with --sct.")
        find_model(model, options["modality"] or modality_of(options["model"][0]))
    check_report(options["output"], "commission", options["overwrite"])
    if options["with_dose"] and not all(map(importlib.util.find_spec, ("pyRadPlan", "pymedphys"))):
        raise Refusal("Dose needs pyRadPlan and pymedphys. Install them with pip install '.[dose]', or pass --no-dose.")


def check_preparation(options: dict[str, Any]) -> None:
    check_values(options)
    scan, ct, output = options["input"], options["ct"], options["output"]
    if ct is None:
        check_places(scan, output, options["key"], options["overwrite"])
        return
    if not (output / RECORD).is_file():
        check_output_folder(output, options["overwrite"], (scan, ct))
    _check_scan(scan, options["series"], "--series")
    _check_scan(ct, options["ct_series"], "--ct-series")


def check_simulation(options: dict[str, Any]) -> None:
    check_values(options)
    output = options["output"]
    check_output_folder(output, options["overwrite"], [options["input"]])
    if not (output / simulation.RECORD).is_file() and any(output.glob("*")):
        raise Refusal(f"{output} holds other files than a simulated case, perhaps real scans. Name a new folder.")
    simulation.require_tomography()
    _check_scan(options["input"], options["series"], "--series")


def check_serving(options: dict[str, Any]) -> None:
    check_values(options)
    if options["studies"] and not options["studies"].is_dir():
        raise Refusal(f"{options['studies']} is not a folder. Check the path.")
    for model in options["model"]:
        find_model(model, modality_of(model))
    read_site(options["site"])
    if not importlib.util.find_spec("monailabel"):
        raise Refusal("MONAI Label needs an environment of its own. Run make label, or see docs/integrations.md.")


def check_deployment(options: dict[str, Any]) -> None:
    check_values(options)
    if not options["input"].is_dir():
        raise Refusal(f"{options['input']} is not a folder. Name the one that holds the study.")
    check_destination(options["output"] / DEPLOYED, options["overwrite"], [options["input"]])
    for model in options["model"]:
        find_model(model, options["modality"])
    if not importlib.util.find_spec("holoscan"):
        raise Refusal("Deploy's SDK is not installed. On Linux, in an environment of its own: pip install '.[deploy]'.")


def _check_scan(path: Path | None, series: object, option: str) -> None:
    from synthct.io.scans import check_scan

    if path is not None:
        check_scan(path, None if series is None else str(series), option)


def check_values(settings: Config) -> None:
    plain = {name: value for name, value in settings.items() if value is not None and not is_reference(value)}
    for name in NUMBERS.keys() & plain.keys():
        check_number(name, plain[name], *NUMBERS[name])
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(plain.get("device", "auto"))):
        raise Refusal(f"This machine has no device {plain['device']}. Choose from auto, cpu, cuda and cuda:N.")
