"""The limits by which a result is judged. The defaults are our own, and come from no guideline."""

from dataclasses import dataclass, field, fields
from typing import Any

LEAST_PATIENTS = 5  # that a site may ask for


def _limit(default: float, about: str, low: float = 0.0, high: float = float("inf")) -> Any:
    return field(default=default, metadata={"about": about, "range": (low, high)})


@dataclass(frozen=True)
class Tolerances:
    """None leaves a figure of the commissioning unjudged. ``from_site`` names those that the site has set."""

    shift_mm: float = _limit(3.5, "Daily check: greatest shift against the source, mm", 0.5, 10)
    changed_path_mm: float = _limit(5.0, "Daily check: greatest change of path length since the planning CT, mm")
    patients: int = _limit(10, "Fewest real patients for acceptance", LEAST_PATIENTS)
    mae_hu: float | None = _limit(100.0, "Greatest mean absolute error, HU")
    fat_error_hu: float | None = _limit(50.0, "Greatest mean error in fat, HU")
    soft_tissue_error_hu: float | None = _limit(30.0, "Greatest mean error in soft tissue, HU")
    bone_error_hu: float | None = _limit(200.0, "Greatest mean error in bone, HU")
    bone_dice: float | None = _limit(0.7, "Lowest Dice of bone", 0, 1)
    path_error_percent: float | None = _limit(2.0, "Greatest mean error of path length, %")
    target_dose_percent: float | None = _limit(2.0, "Greatest change of the target's mean dose, %")
    photon_gamma_percent: float | None = _limit(98.0, "Lowest photon gamma at 2%/2 mm, %", 0, 100)
    proton_gamma_percent: float | None = _limit(90.0, "Lowest proton gamma at 2%/2 mm, %", 0, 100)
    own_gamma_percent: float | None = _limit(95.0, "Lowest gamma of the site's own doses at 2%/2 mm, %", 0, 100)
    range_error_mm: float | None = _limit(3.0, "Greatest mean error of proton range, mm")
    from_site: frozenset[str] = frozenset()

    def described(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "about": limit.metadata["about"], "value": getattr(self, name)}
            | {"set_by": "the site" if name in self.from_site else "synthct's own default"}
            for name, limit in LIMITS.items()
        ]


LIMITS = {limit.name: limit for limit in fields(Tolerances) if limit.metadata}
ALWAYS_JUDGED = ("shift_mm", "changed_path_mm", "patients")
