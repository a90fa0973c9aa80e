"""From a network's description, as a config or ``model.json`` gives it, to the network."""

from collections.abc import Mapping
from typing import Any

import torch

from scripts.mr2ct.cyclegan import CycleGan
from scripts.mr2ct.disentangled import Disentangled
from scripts.mr2ct.translator import Translator
from synthct.checks import check_choice, check_number
from synthct.model import described_network


def build_network(description: Mapping[str, Any], seed: int = 0) -> Translator:
    """A network with initial weights. ``description`` has its ``name``, disentangled or cyclegan, and its arguments."""
    for name, most in {"width": 256, "appearance_width": 256, "blocks": 32}.items():
        check_number(name, description.get(name, 1), 1, most, whole=True)
    check_number("knee_hu", description.get("knee_hu", 0), 0, 10_000)
    check_choice("padding", description.get("padding", "zeros"), ("reflect", "zeros"))
    network: Translator = described_network({"disentangled": Disentangled, "cyclegan": CycleGan}, description, seed)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
