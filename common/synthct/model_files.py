"""Finding a model and reading its ``model.json``. Free of heavy imports, so that a wrong one is refused at once."""

from pathlib import Path
from typing import Any

import jsonschema

from synthct.checks import check_format_version
from synthct.errors import Refusal
from synthct.files import read_json

FORMAT_VERSION = 1
WEIGHTS, DESCRIPTION = "model.pt", "model.json"
SYNTHESIS, PRETRAINING = "synthesis", "pretraining"


def find_model(path: Path, modality: str, purpose: str | None = SYNTHESIS) -> tuple[Path, dict[str, Any]]:
    """A model's folder and description, or a refusal. The arguments are those of ``load_model``."""
    folder = _model_folder(path)
    description = _read_description(folder / DESCRIPTION)
    if description["modality"] != modality:
        raise Refusal(
            f"The model in {folder} is for {description['modality'].upper()} scans, not {modality.upper()}. "
            f"Give a model for {modality.upper()} scans."
        )
    if purpose is not None and description["purpose"] != purpose:
        raise Refusal(f"The model in {folder} is only pretrained, and makes no CT. Finetune it first.")
    if purpose is not None and description.get("faults") and not description.get("kept_despite_faults"):
        raise Refusal(
            f"The model in {folder} failed validation: {'; '.join(description['faults'])}. Use another model."
        )
    return folder, description


def modality_of(folder: Path) -> str:
    """What a model takes as input."""
    return str(_read_description(_model_folder(folder) / DESCRIPTION)["modality"])


def _model_folder(path: Path) -> Path:
    folder = path.parent if path.name in (WEIGHTS, DESCRIPTION) else path
    if (folder / "models" / DESCRIPTION).is_file():
        folder = folder / "models"
    if not folder.is_dir():
        raise Refusal(f"{path} is not a model's folder. Name a folder that holds {WEIGHTS} and {DESCRIPTION}.")
    for name in (DESCRIPTION, WEIGHTS):
        if not (folder / name).is_file():
            _refuse_failed_run(folder)
            stages = ", ".join(sorted(str(found.parent) for found in folder.glob(f"*/{DESCRIPTION}")))
            remedy = (
                f"Finish its training with --resume, or name one of {stages}." if stages else "Name a model's folder."
            )
            raise Refusal(f"{folder} holds no model: it has no {name}. {remedy}")
    return folder


def _refuse_failed_run(folder: Path) -> None:
    stages = [read_json(path) for path in folder.glob(f"*/{DESCRIPTION}")]
    if stages and (faults := max(stages, key=lambda stage: len(stage.get("training", []))).get("faults")):
        raise Refusal(
            f"The run in {folder} has no model, and its last stage failed validation: {'; '.join(faults)}. "
            "If it was interrupted, finish it with --resume. Otherwise train for longer."
        )


def _read_description(path: Path) -> dict[str, Any]:
    description = read_json(path)
    version = description.get("format_version") if isinstance(description, dict) else None
    if version is not None:
        check_format_version(path, version, FORMAT_VERSION)
    try:
        jsonschema.validate(description, read_json(Path(__file__).with_name("model.schema.json")))
    except jsonschema.ValidationError as error:
        raise Refusal(
            f"{path} does not describe a model: at {error.json_path}, {error.message[:150]}. Restore it from a copy."
        ) from None
    return description
