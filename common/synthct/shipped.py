"""Where the bundles that ship with synthct are installed."""

from importlib import resources
from pathlib import Path

BUNDLES = {"cbct": "cbct2ct_mae_swinir"}


def bundle_dir(modality: str) -> Path:
    return Path(str(resources.files("synthct.bundles"))) / BUNDLES[modality]
