"""Finding a model and reading its ``model.json``. Free of heavy imports, so that a wrong one is refused at once."""

import zipfile
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath
from typing import Any

import jsonschema

from synthct.checks import check_format_version
from synthct.errors import Refusal, plain_errors
from synthct.files import read_json
from synthct.foreign import description as foreign
from synthct.shipped import named_model

FORMAT_VERSION = 1
WEIGHTS, DESCRIPTION = "model.pt", "model.json"
SYNTHESIS, PRETRAINING = "synthesis", "pretraining"


def find_model(path: Path, modality: str, purpose: str | None = SYNTHESIS) -> tuple[Traversable, dict[str, Any]]:
    """A model's folder, which may lie in a zip, and its description. The arguments are those of ``load_model``."""
    folder, description = _described(path)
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


def modality_of(path: Path) -> str:
    """What a model takes as input."""
    return str(_described(path)[1]["modality"])


def is_foreign(description: dict[str, Any]) -> bool:
    return description["network"]["name"] in foreign.KINDS and "interface" in description["network"]


def refuse_foreign(path: Path, description: dict[str, Any], treatment: str) -> None:
    if is_foreign(description):
        raise Refusal(f"{path} was not trained by synthct, so it cannot be {treatment}. It is a --model as it is.")


def _described(path: Path) -> tuple[Traversable, dict[str, Any]]:
    path = named_model(path)
    is_zip = path.suffix.lower() == ".zip" and path.is_file()
    folder = _in_zip(path) if is_zip else _model_folder(path)
    description = _read_description(folder)
    weights = description["network"]["interface"]["file"] if is_foreign(description) else WEIGHTS
    if not (folder / weights).is_file():
        raise Refusal(f"{folder} holds no model: it has no {weights}. Name a model's folder.")
    if path.is_file() and not is_zip and path.name not in (DESCRIPTION, weights):
        raise Refusal(
            f"The {DESCRIPTION} beside {path} describes {weights}. Give that file a folder and one of its own."
        )
    return folder, description


def _in_zip(path: Path) -> Traversable:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise Refusal(f"{path} is cut short or damaged. Copy or download it again.") from None
    found = [name.parent for name in map(PurePosixPath, archive.namelist()) if name.name == DESCRIPTION]
    outermost = [folder for folder in found if len(folder.parts) == min(len(other.parts) for other in found)]
    if len(outermost) != 1:
        raise Refusal(f"{path} holds {len(outermost) or 'no'} models. Give a zip with one {DESCRIPTION}.")
    return zipfile.Path(archive, "".join(f"{part}/" for part in outermost[0].parts))


def _model_folder(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    if (folder / "models" / DESCRIPTION).is_file() and not (folder / DESCRIPTION).is_file():
        folder = folder / "models"
    if not folder.is_dir():
        raise Refusal(f"{path} is not a model's folder. Name a folder or a zip that holds {DESCRIPTION}.")
    if not (folder / DESCRIPTION).is_file():
        _refuse_failed_run(folder)
        remedy = "Name a model's folder."
        if stages := ", ".join(sorted(str(found.parent) for found in folder.glob(f"*/{DESCRIPTION}"))):
            remedy = f"Finish its training with --resume, or name one of {stages}."
        elif any(folder.glob("*.onnx")) or any(folder.glob("*.ts")):
            remedy = "Write one for the network, as docs/other-networks.md shows."
        raise Refusal(f"{folder} holds no model: it has no {DESCRIPTION}. {remedy}")
    return folder


def _refuse_failed_run(folder: Path) -> None:
    stages = [read_json(path) for path in folder.glob(f"*/{DESCRIPTION}")]
    if stages and (faults := max(stages, key=lambda stage: len(stage.get("training", []))).get("faults")):
        raise Refusal(
            f"The run in {folder} has no model, and its last stage failed validation: {'; '.join(faults)}. "
            "If it was interrupted, finish it with --resume. Otherwise train for longer."
        )


def _read_description(folder: Traversable) -> dict[str, Any]:
    description = read_json(path := folder / DESCRIPTION)
    version = description.get("format_version") if isinstance(description, dict) else None
    if version is not None:
        check_format_version(path, version, FORMAT_VERSION)
    if foreign.is_users(description):
        with plain_errors(path):
            return foreign.describe(description, folder)
    try:
        jsonschema.validate(description, read_json(Path(__file__).with_name("model.schema.json")))
    except jsonschema.ValidationError as error:
        raise Refusal(
            f"{path} does not describe a model: at {error.json_path}, {error.message[:150]}. Restore it from a copy."
        ) from None
    return description
