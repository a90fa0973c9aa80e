"""The metadata and the model card of a user's model, from its ``model.json``."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

SCORES = {
    "mae": "MAE, HU",
    "input_mae": "MAE of the uncorrected scan, HU",
    "water_mae": "MAE of all water, HU",
    "psnr": "PSNR, dB",
    "ssim": "SSIM",
    "outline_dice": "Dice of the outline",
    "structure": "Correlation of edges with the MR's",
}


def filled_metadata(bundles: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """The bundle's, with all that it says of the shipped weights replaced."""
    slicing, best = model["slicing"], model["training"][-1]["best"] if model["training"] else {}
    window = "{:g}..{:g} HU mapped to 0..1".format(*slicing["window_hu"])
    top = f"{slicing['mr_top']:g}" if slicing.get("mr_top") else "the 99.5th percentile in the body"
    image = f"CBCT, with {window}" if model["modality"] == "cbct" else f"MR, with 0 to {top} mapped to 0..1"
    return dict(bundles) | {
        "weights_sha256": model["weights_sha256"],
        "anatomy": model["anatomy"],
        "authors": "The synthct project (code); not stated (weights)",
        "copyright": "The code is the synthct project's, under Apache-2.0. The weights follow their data's terms.",
        "data_source": model["data"]["source"],
        "image_classes": f"one channel: {image}, on pixels of {slicing['spacing_mm']:g} mm",
        "label_classes": f"one channel: CT, with {window}",
        "eval_metrics": {f"validation_{name}": round(best[name], 4) for name in SCORES if name in best},
        "intended_use": "Research only. It is no medical device, and must not be used for treatment.",
    }


def card_of(bundle: str, metadata: Mapping[str, Any], model: Mapping[str, Any]) -> str:
    cards = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    cards.filters["text"] = _as_text
    scores = {SCORES[name.removeprefix("validation_")]: value for name, value in metadata["eval_metrics"].items()}
    return cards.get_template("card.md").render(bundle=bundle, metadata=metadata, model=model, scores=scores)


def standalone(card: str) -> str:
    """A shipped card without its links into the manual, which a zip does not hold."""
    return re.sub(r"\[([^]]+)]\(\.\./[^)]+\)", r"\1", card)


def _as_text(value: object) -> str:
    """On one line, and with nothing that Markdown would obey."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(str(value).split()))
