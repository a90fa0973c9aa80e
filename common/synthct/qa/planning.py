"""A synthetic CT against the planning CT, with changed anatomy told from wrong numbers as far as that can be done."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from synthct.anatomy.tissues import GAS_HU, TISSUES_HU, in_tissue
from synthct.dose.paths import path_lengths_mm
from synthct.dose.tables import STOPPING_POWER
from synthct.qa import FAIL, NOT_CHECKED, PASS, REVIEW, Finding
from synthct.qa.images import Images

LEAST_ML = 5.0
OFF_HU = {"fat": 40, "soft_tissue": 40, "bone": 200}
WRONG_HU, MOST_PATH_PERCENT = 70, 3.0


def check_planning_ct(images: Images, most_change_mm: float) -> Iterator[Finding]:
    if images.planning is None:
        yield Finding("planning CT", NOT_CHECKED, "No planning CT is given, so the HU are compared with none.")
        return
    compared = images.judged & np.isfinite(images.planning)
    plan = np.nan_to_num(images.planning, nan=-1000)
    sct = np.where(compared, np.where(images.drawn, images.sct, -1000), plan)
    # Where one has tissue and the other air, the patient has changed. Elsewhere, the numbers have.
    changed = ndimage.binary_dilation(((plan < GAS_HU) != (sct < GAS_HU)) & (np.abs(plan - sct) > 300)) & compared
    if images.ml(steady := compared & images.inner & ~changed) < LEAST_ML:
        yield Finding("planning CT", REVIEW, "The planning CT and the scan share too little of the body to compare.")
        return

    smooth = [ndimage.gaussian_filter(hu, 2 / images.spacing_mm, mode="nearest") for hu in (sct, plan)]
    places = {name: steady & in_tissue(smooth[1], name) for name in TISSUES_HU}
    errors = {
        name: float(np.median((smooth[0] - smooth[1])[at])) for name, at in places.items() if images.ml(at) > LEAST_ML
    }
    soft = [errors[name] for name in ("fat", "soft_tissue") if name in errors]
    # Contrast agent raises a planning CT's organs, and not its fat.
    is_wrong = bool(soft) and (min(soft) > WRONG_HU or max(soft) < -WRONG_HU)
    is_off = any(abs(error) > OFF_HU.get(name, np.inf) for name, error in errors.items())
    told = ", ".join(f"{name.replace('_', ' ')} {error:+.0f}" for name, error in errors.items())
    text = f"Where the anatomy is unchanged, the HU differ from the planning CT's by: {told}."
    figures = {f"{name}_hu": error for name, error in errors.items()}
    yield Finding("HU against the planning CT", FAIL if is_wrong else REVIEW if is_off else PASS, text, figures)

    volumes = [STOPPING_POWER(hu) for hu in (plan, np.where(changed, sct, plan), sct)]
    before, reshaped, now = path_lengths_mm(volumes, compared & images.body, images.spacing_mm)
    change_mm, error = np.percentile(np.abs(reshaped - before), 95), 100 * np.abs(now - reshaped).sum() / before.sum()
    text = f"Changed anatomy, such as outline or gas, alters path lengths by {change_mm:.1f} mm (95th percentile)."
    figures = {"path_mm": change_mm, "ml": images.ml(changed)}
    yield Finding("changed anatomy", REVIEW if change_mm > most_change_mm else PASS, text, figures)
    text = f"Apart from that, water-equivalent path lengths differ from the planning CT's by {error:.1f}%."
    yield Finding("path length", REVIEW if error > MOST_PATH_PERCENT else PASS, text, {"percent": error})
