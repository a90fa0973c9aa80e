"""The figures' names, and what the tolerances make of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synthct.anatomy.tissues import TISSUES_HU
from synthct.tolerances import Tolerances


@dataclass(frozen=True)
class Figure:
    """A figure is better the nearer it is to 0, unless it ``rises``. ``limit`` names its tolerance."""

    label: str
    limit: str | None = None
    rises: bool = False

    def badness(self, value: float) -> float:
        return -value if self.rises else abs(value)


def _of_tissue(name: str) -> dict[str, Figure]:
    words, limit = name.replace("_", " ").capitalize(), None if name == "lung_and_gas" else f"{name}_error_hu"
    return {
        f"{name}_error_hu": Figure(f"{words}: mean error, HU", limit),
        f"{name}_mae_hu": Figure(f"{words}: MAE, HU"),
    }


def _of_plan(plan: str, words: str) -> dict[str, Figure]:
    limits = {2: f"{plan}_gamma_percent"}
    return {
        **{
            f"{plan}_gamma_{n}_percent": Figure(f"{words}: gamma {n}%/{n} mm, %", limits.get(n), True)
            for n in (3, 2, 1)
        },
        f"{plan}_target_dose_percent": Figure(f"{words}: change of the target's mean dose, %", "target_dose_percent"),
        f"{plan}_high_dose_error_percent": Figure(f"{words}: mean difference in the high dose, %"),
    }


FIGURES = {
    "mae_hu": Figure("Mean absolute error (MAE), HU", "mae_hu"),
    "psnr_db": Figure("PSNR, dB", rises=True),
    "ssim": Figure("SSIM", rises=True),
    **{name: figure for tissue in TISSUES_HU for name, figure in _of_tissue(tissue).items()},
    "bone_dice": Figure("Bone: Dice", "bone_dice", rises=True),
    "uncertainty_correlation": Figure("Rank correlation of the uncertainty with the error", rises=True),
    "path_error_mm": Figure("Path length: mean absolute error, mm"),
    "path_error_percent": Figure("Path length: mean absolute error, %", "path_error_percent"),
    **_of_plan("photon", "Photons"),
    **_of_plan("proton", "Protons"),
    "range_shift_mm": Figure("Protons: mean shift of range, mm"),
    "range_error_mm": Figure("Protons: mean absolute shift of range, mm", "range_error_mm"),
    **_of_plan("own", "Own doses"),
}


def limits(tolerances: Tolerances) -> dict[str, float]:
    """By figure, of those that are judged."""
    found = {name: getattr(tolerances, figure.limit) for name, figure in FIGURES.items() if figure.limit}
    return {name: limit for name, limit in found.items() if limit is not None}


def limits_in_words(tolerances: Tolerances) -> dict[str, str]:
    return {name: f"{'≥' if FIGURES[name].rises else '≤'} {limit:g}" for name, limit in limits(tolerances).items()}


def beyond_limits(figures: Mapping[str, float], tolerances: Tolerances) -> list[str]:
    """The names of one answer's figures that are beyond their limits, or are no numbers."""
    return [
        name
        for name, limit in limits(tolerances).items()
        if name in figures and not FIGURES[name].badness(figures[name]) <= FIGURES[name].badness(limit)
    ]


def summary(cases: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, dict[str, float]]]:
    """By arm and figure, the mean and the worst of the cases that have it."""
    result: dict[str, dict[str, dict[str, float]]] = {arm: {} for arm in cases[0]["figures"]}
    for arm, own in result.items():
        for name, figure in FIGURES.items():
            if values := [v for case in cases if not math.isnan(v := case["figures"][arm].get(name, math.nan))]:
                own[name] = {"mean": float(np.mean(values)), "worst": max(values, key=figure.badness)}
    return result
