"""Where the bundles that ship with synthct are installed."""

from importlib import resources
from pathlib import Path

from synthct.errors import Refusal

BUNDLES = {"cbct": "cbct2ct_mae_swinir", "mr": "mr2ct_disentangled"}
PRESETS = {  # with the overlays that each puts on train.yaml
    "cbct": {"paper": [], "small": ["small"], "general": ["general"], "adapt": ["general", "adapt"]},
    "mr": {"paper": [], "small": ["small"], "head": ["small", "head"], "adapt": ["small", "adapt"]},
}
NETWORKS = {  # each is an overlay among its bundle's configs
    "cbct": ["swinir", "swinv2", "swinv2_gp", "cnn", "two_stage_swinir", "levelled"],
    "mr": ["full", "no_gsm", "no_sc_no_gsm", "sc_cyclegan", "cyclegan"],
}
MODELS = {"default": "models", "swinir": "models/swinir"}  # the shipped CBCT models, in their bundle


def bundle_dir(modality: str) -> Path:
    around = Path(__file__).parents[1]
    if not (around / "configs" / "metadata.json").is_file():
        return Path(str(resources.files("synthct.bundles"))) / BUNDLES[modality]
    if not (around / "scripts" / f"{modality}2ct").is_dir():  # this is the copy in a packed bundle
        raise Refusal(f"The bundle {around} is not for {modality}. Install synthct, and leave that folder.")
    return around


def named_model(path: Path) -> Path:
    """The shipped CBCT model of that name, unless there is a file or a folder of that name. Otherwise the path."""
    return bundle_dir("cbct") / MODELS[str(path)] if str(path) in MODELS and not path.exists() else path
