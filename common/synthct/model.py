"""A model on disk: ``model.pt`` holds the weights, and ``model.json`` all that is needed to use them."""

import hashlib
import io
import logging
import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from synthct import __version__
from synthct.checks import check_choice, check_number
from synthct.errors import Refusal
from synthct.files import read_bytes, write_json, written_whole
from synthct.foreign.description import Interface
from synthct.foreign.network import ForeignNetwork
from synthct.foreign.runtimes import open_runtime
from synthct.model_files import DESCRIPTION, FORMAT_VERSION, SYNTHESIS, WEIGHTS, find_model, is_foreign
from synthct.slicing import AnySlicing, CubicSlicing, Slicing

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
    path: Path | str,
    build_network: NetworkBuilder,
    modality: str,
    purpose: str | None = SYNTHESIS,
    device: torch.device | str = "cpu",
) -> Model:
    """Open a model, or refuse it. No network comes back unless every one of its weights was loaded.

    Args:
        path: The model's folder, either of its two files, a bundle that has it in ``models/``, or a zip of those.
            Or the name of a shipped model.
        build_network: Makes the network from the ``network`` entry of ``model.json``.
        modality: What the model must take as input.
        purpose: What it must have been trained for; None for any.
        device: Where the network goes.
    """
    folder, description = find_model(Path(path), modality, purpose)
    if is_foreign(description):
        interface = Interface(**description["network"]["interface"])
        file = folder / interface.file
        runtime = open_runtime(description["network"]["name"], str(file), read_bytes(file), torch.device(device))
        return Model(ForeignNetwork(runtime, interface).eval(), description)
    if purpose is not None and (faults := "; ".join(description.get("faults", []))):
        logger.warning(f"The model in {folder} failed validation, so its images are wrong: {faults}.")

    stored = read_bytes(folder / WEIGHTS)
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
