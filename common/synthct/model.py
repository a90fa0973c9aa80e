"""A model on disk: ``model.pt`` holds the weights, and ``model.json`` all that is needed to use them."""

import hashlib
import io
import logging
import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import jsonschema
import torch

from synthct import __version__
from synthct.checks import check_choice, check_format_version, check_number
from synthct.errors import Refusal
from synthct.files import read_json, write_json, written_whole
from synthct.slicing import AnySlicing, CubicSlicing, Slicing

FORMAT_VERSION = 1
WEIGHTS, DESCRIPTION = "model.pt", "model.json"
SYNTHESIS, PRETRAINING = "synthesis", "pretraining"


logger = logging.getLogger(__name__)

Network = TypeVar("Network", bound=torch.nn.Module)
NetworkBuilder = Callable[[Mapping[str, Any]], torch.nn.Module]


@dataclass(frozen=True)
class Model:
    """A network with its weights loaded, in evaluation mode, and the contents of its ``model.json``."""

    network: torch.nn.Module
    description: dict[str, Any]

    @property
    def slicing(self) -> Any:
        """A ``Slicing`` or a ``CubicSlicing``."""
        slicing = self.description["slicing"]
        return (CubicSlicing if "planes" in slicing else Slicing)(**slicing)

    @property
    def faults(self) -> list[str]:
        """What validation found wrong with these weights."""
        return list(self.description.get("faults", []))

    @property
    def label(self) -> str:
        anatomy, patients = self.description["anatomy"], self.description["data"]["patients"]
        return f"{self.description['weights_sha256'][:12]} (anatomy: {anatomy}; patients in training: {patients})"


def described_network(
    kinds: Mapping[str, Callable[..., Network]], description: Mapping[str, Any], seed: int
) -> Network:
    """The one of ``kinds`` that ``description`` names, built from its other entries, with initial weights."""
    check_choice("The network's name", description.get("name"), kinds)
    check_number("seed", seed, 0, 2**32 - 1, whole=True)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return kinds[description["name"]](**{key: value for key, value in description.items() if key != "name"})
    except (TypeError, ValueError) as error:
        raise Refusal(f"The network cannot be built: {error}. Correct its settings.") from None


def save_model(
    folder: Path, weights: Mapping[str, torch.Tensor], slicing: AnySlicing, about: Mapping[str, Any]
) -> None:
    """Write a model. ``about`` has the remaining fields of ``model.json``."""
    buffer = io.BytesIO()
    torch.save({name: tensor.cpu().contiguous() for name, tensor in weights.items()}, buffer)
    digest = hashlib.sha256(buffer.getbuffer()).hexdigest()
    with written_whole(folder / WEIGHTS) as staged:
        staged.write_bytes(buffer.getbuffer())
    header = {"format_version": FORMAT_VERSION, "synthct_version": __version__, "weights_sha256": digest}
    write_json(folder / DESCRIPTION, {**about, **header, "slicing": asdict(slicing)})


def load_model(
    folder: Path | str,
    build_network: NetworkBuilder,
    modality: str,
    purpose: str | None = SYNTHESIS,
    device: torch.device | str = "cpu",
) -> Model:
    """Open a model, or refuse it. No network comes back unless every one of its weights was loaded.

    Args:
        folder: The model's folder, either of its two files, or a bundle that has it in ``models/``.
        build_network: Makes the network from the ``network`` entry of ``model.json``.
        modality: What the model must take as input.
        purpose: What it must have been trained for; None for any.
        device: Where the network goes.
    """
    folder = _model_folder(Path(folder))
    description = _read_description(folder / DESCRIPTION)
    if description["modality"] != modality:
        raise Refusal(
            f"The model in {folder} is for {description['modality'].upper()} scans, not {modality.upper()}. "
            f"Give a model for {modality.upper()} scans."
        )
    if purpose is not None and description["purpose"] != purpose:
        raise Refusal(f"The model in {folder} is only pretrained, and makes no CT. Finetune it first.")
    if purpose is not None and (faults := "; ".join(description.get("faults", []))):
        if not description.get("kept_despite_faults"):
            raise Refusal(f"The model in {folder} failed validation: {faults}. Use another model.")
        logger.warning(f"The model in {folder} failed validation, so its images are wrong: {faults}.")

    stored = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(stored).hexdigest() != description["weights_sha256"]:
        raise Refusal(
            f"{folder / WEIGHTS} is not the weights file that {DESCRIPTION} describes: its hash differs. "
            "Copy both files again from the same model."
        )
    try:
        network = build_network(description["network"])
        weights = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
        network.load_state_dict(weights, strict=True)
    except (Refusal, RuntimeError, TypeError, EOFError, pickle.UnpicklingError) as error:
        reason = " ".join(str(error).split())[:200]
        raise Refusal(
            f"The weights in {folder} do not fit the network in its {DESCRIPTION} ({reason}). Use another model."
        ) from None
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise Refusal(f"The model in {folder} has non-finite weights. Use another model.")
    return Model(network.to(device).eval(), description)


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
