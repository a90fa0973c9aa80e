"""From a network's description, as a config or ``model.json`` gives it, to the network."""

from collections.abc import Mapping
from typing import Any

import torch

from scripts.cbct2ct.cnn import ResidualUNet
from scripts.cbct2ct.residual import ResidualNetwork
from scripts.cbct2ct.swinir import SwinIR
from synthct.checks import check_choice, check_number
from synthct.errors import Refusal


def build_network(description: Mapping[str, Any], seed: int = 0, checkpointing: bool = False) -> ResidualNetwork:
    """A network with initial weights. ``description`` has its ``name``, swin or cnn, and its arguments."""
    kinds = {"swin": SwinIR, "cnn": ResidualUNet}
    check_choice("The network's name", description.get("name"), kinds)
    check_number("seed", seed, 0, 2**32 - 1, whole=True)
    check_number("gain", description.get("gain", 1), 0.01, 1000)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = kinds[description["name"]](**{key: value for key, value in description.items() if key != "name"})
    except (TypeError, ValueError) as error:
        raise Refusal(f"The network cannot be built: {error}. Correct its settings.") from None
    if checkpointing:
        network.use_checkpointing()
    return network
