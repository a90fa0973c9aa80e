"""From a network's description, as a config or ``model.json`` gives it, to the network."""

from collections.abc import Mapping
from typing import Any

from scripts.cbct2ct.cnn import ResidualUNet
from scripts.cbct2ct.levelled import LevelledUNet
from scripts.cbct2ct.residual import ResidualNetwork
from scripts.cbct2ct.swinir import SwinIR
from scripts.cbct2ct.two_stage import TwoStageNetwork
from synthct.checks import check_number
from synthct.model import described_network

NETWORKS = {"swin": SwinIR, "cnn": ResidualUNet, "levelled": LevelledUNet, "two_stage": TwoStageNetwork}


def build_network(description: Mapping[str, Any], seed: int = 0, checkpointing: bool = False) -> ResidualNetwork:
    """A network with initial weights. ``description`` has its ``name``, one of ``NETWORKS``, and its arguments."""
    check_number("gain", description.get("gain", 1), 0.01, 1000)
    network: ResidualNetwork = described_network(NETWORKS, description, seed)
    if checkpointing:
        network.use_checkpointing()
    return network
