"""A paper's table, as its bundle's ``table.yaml`` describes it."""

from dataclasses import dataclass, field

from synthct.settings import Config, read_config
from synthct.shipped import bundle_dir


@dataclass(frozen=True)
class Row:
    """A network to train, an ensemble of earlier rows, or neither: the answer ``uncorrected`` or ``water``.

    Attributes:
        paper: The published scores.
        beats: The rows whose MAE this one is claimed to lower.
    """

    name: str
    title: str
    network: str | None = None
    settings: Config = field(default_factory=dict)
    members: list[str] = field(default_factory=list)
    method: str = "weighted"
    paper: dict[str, float] = field(default_factory=dict)
    beats: list[str] = field(default_factory=list)


def read_rows(modality: str) -> tuple[list[Row], str]:
    """The rows, and the profile that is nearest to the paper's scoring."""
    table = read_config(bundle_dir(modality) / "configs" / "table.yaml")
    return [Row(name, **row) for name, row in table["rows"].items()], table["profile"]
