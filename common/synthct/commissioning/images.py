"""The figures that need no dose engine."""

import numpy as np
from scipy import stats

from synthct.anatomy.tissues import BONE_HU, TISSUES_HU, in_tissue
from synthct.commissioning.arms import Arms
from synthct.dose.paths import path_lengths_mm
from synthct.dose.tables import Table
from synthct.geometry import Scan, bounding_box
from synthct.scoring.metrics import score
from synthct.scoring.profiles import DEFAULT_PROFILE, PROFILES
from synthct.warp import warp

Figures = dict[str, dict[str, float]]  # by arm
FEWEST_VOXELS = 50


def image_figures(arms: Arms, stopping_power: Table) -> Figures:
    box, figures = bounding_box(arms.scored, 4), {}
    ct, scored = arms.ct.values[box], arms.scored[box]
    places = {name: scored & in_tissue(ct, name) for name in TISSUES_HU}
    true_mm = path_lengths_mm([stopping_power(arms.ct.values)], arms.scored, arms.ct.spacing_mm)[0]
    for arm, whole in arms.answers.items():
        values = whole[box]
        scores = score(values, ct, scored, PROFILES[DEFAULT_PROFILE])
        own = figures[arm] = {"mae_hu": scores["mae"], "psnr_db": scores["psnr"], "ssim": scores["ssim"]}
        for name, at in places.items():
            if at.sum() >= FEWEST_VOXELS:
                errors = values[at] - ct[at]
                own |= {f"{name}_error_hu": float(errors.mean()), f"{name}_mae_hu": float(np.abs(errors).mean())}
        if "bone_error_hu" in own:
            drawn = scored & (values >= BONE_HU)
            own["bone_dice"] = float(2 * (drawn & places["bone"]).sum() / (drawn.sum() + places["bone"].sum()))
        errors_mm = np.abs(path_lengths_mm([stopping_power(whole)], arms.scored, arms.ct.spacing_mm)[0] - true_mm)
        own |= {
            "path_error_mm": float(errors_mm.mean()),
            "path_error_percent": float(100 * errors_mm.sum() / true_mm.sum()),
        }
    return figures


def uncertainty_correlation(arms: Arms, uncertainty: Scan) -> float:
    """Spearman's, between the map and the synthetic CT's absolute error, over the map's own voxels."""
    error, scored = (
        warp(Scan(values, arms.ct.affine), uncertainty.affine, uncertainty.values.shape, 0).values
        for values in (np.abs(arms.answers["sct"] - arms.ct.values), arms.scored)
    )
    spread, error = uncertainty.values[scored], error[scored]
    return (
        float(stats.spearmanr(spread, error).statistic) if spread.size and np.ptp(spread) and np.ptp(error) else np.nan
    )
