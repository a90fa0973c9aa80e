"""One case's plans, each recalculated on the CT and on every answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage

from synthct.commissioning.arms import Arms
from synthct.commissioning.images import Figures
from synthct.dose import rt
from synthct.dose.comparing import compare_doses, distal_depths_mm, dvh
from synthct.dose.tables import Table
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, corner_indices, cropped, resample
from synthct.report.viewer import Layer
from synthct.warp import warp

TARGET_MM, SMALLEST_TARGET_MM, MARGIN_VOXELS = 50.0, 15.0, 4
PLANS = {"photon": "Photons", "proton": "Protons", "own": "The site's own doses"}


@dataclass
class Doses:
    """The grid has LPS axes in the CT's own frame of reference, where its structures and plan lie.

    Attributes:
        to_scan: From that frame to the one of ``arms``, in RAS.
        frame: That frame's UID, if it is known.
    """

    arms: Arms
    to_scan: np.ndarray
    grid_mm: float
    files: rt.RtFiles
    frame: str | None
    figures: Figures = field(default_factory=dict)
    dvhs: dict[str, Any] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        around = cropped(self.arms.ct, bounding_box(self.arms.body))
        points = (LPS_TO_RAS @ np.linalg.inv(self.to_scan) @ around.affine @ corner_indices(around.values.shape))[:3]
        self.affine = np.diag([self.grid_mm] * 3 + [1.0])
        self.affine[:3, 3] = points.min(axis=1) - MARGIN_VOXELS * self.grid_mm
        self.affine = LPS_TO_RAS @ self.affine
        self.shape = [int(n) + 1 + 2 * MARGIN_VOXELS for n in np.ptp(points, axis=1) / self.grid_mm]
        self.spacing_mm = np.full(3, self.grid_mm)
        self.body, self.scored = (self.on_grid(mask) > 0.5 for mask in (self.arms.body, self.arms.scored))
        self.structures: dict[str, np.ndarray] = {}
        self.target = np.zeros_like(self.body)

    def layer(self, title: str, values: np.ndarray, kind: str = "hu") -> Layer:
        """Values on the dose's grid, for the report."""
        return Layer.of(title, Scan(values, self.affine), kind)

    def on_grid(self, values: np.ndarray, affine: np.ndarray | None = None) -> np.ndarray:
        """Of a volume in the source's frame of reference, by default on the grid of ``arms``. Beyond it is 0."""
        affine = np.linalg.inv(self.to_scan) @ (self.arms.ct.affine if affine is None else affine)
        return resample(Scan(values, affine), self.affine, self.shape).values

    def calculate(self, density: Table, stopping_power: Table) -> None:
        volumes, body = {"ct": self.arms.ct.values, **self.arms.answers}, Scan(self.body, self.affine)
        for name, plan, table in self._plans(body, density, stopping_power):
            fields = {arm: plan.doses(self.on_grid(table(hu))) for arm, hu in volumes.items()}
            self._compare(name, {arm: one.sum(axis=0) for arm, one in fields.items()})
            if name == "proton":
                self._compare_ranges(fields, plan.directions)
        if self.files.doses:
            self._compare_own_doses()

    def _plans(self, body: Scan, density: Table, stopping_power: Table) -> Iterator[tuple[str, Any, Table]]:
        from synthct.dose import engine

        angles = centre = protons = None
        if self.files.plan:
            with rt.opened(self.files.plan, self.frame) as dataset:
                if "IonBeamSequence" in dataset:
                    protons = engine.given_proton_plan(body, dataset)
                    self.notes.append("The protons are the plan's own spots, on a generic machine.")
                else:
                    angles, centre = engine.given_photon_beams(dataset)
                    self.notes.append("The photons come from the plan's directions, as open fields without its leaves.")
        true = [self.on_grid(table(self.arms.ct.values)) for table in (density, stopping_power)]
        self._choose_target(body, centre, protons.doses(true[1]).sum(axis=0) if protons else None)
        yield "photon", engine.photon_plan(body, true[0], self.target, angles), density
        yield "proton", protons or engine.proton_plan(body, true[1], self.target), stopping_power

    def _choose_target(self, body: Scan, centre_lps: np.ndarray | None, planned: np.ndarray | None) -> None:
        name = None
        if self.files.structures:
            masks, name = rt.read_structures(self.files.structures, body, self.frame)
            self.structures = {key: mask & self.body for key, mask in masks.items() if (mask & self.body).any()}
            if not self.structures or (name and (masks[name] & self.body).sum() < 0.5 * masks[name].sum()):
                raise Refusal(f"The structures of {self.files.structures} do not lie in the CT's body. Give its own.")
        if name:
            self.target = self.structures[name]
        elif planned is not None:
            name, self.target = "Over 80% of the dose", planned > 0.8 * planned.max()
        else:
            centre = np.array(ndimage.center_of_mass(self.scored))
            if centre_lps is not None:
                centre = (np.linalg.inv(self.affine) @ LPS_TO_RAS @ (*centre_lps, 1))[:3]
            length_mm = self.scored.any(axis=(0, 1)).sum() * self.grid_mm
            size_mm = np.clip(length_mm - 15, SMALLEST_TARGET_MM, TARGET_MM)
            distances = np.linalg.norm(np.moveaxis(np.indices(self.shape, np.float32), 0, -1) - centre, axis=-1)
            name, self.target = f"A ball of {size_mm:.0f} mm", (distances * self.grid_mm <= size_mm / 2) & self.body
        if (
            not self.target.any()
            or ndimage.binary_fill_holes(ndimage.binary_closing(self.scored, iterations=3))[self.target].mean() < 0.2
        ):
            raise Refusal(
                "The target lies outside the body that the source shows. Give an RTSTRUCT with a PTV within it."
            )
        self.structures = {name: self.target} | self.structures
        self.notes.append(f"Target: {name}.")

    def _compare(self, plan: str, doses: dict[str, np.ndarray]) -> None:
        if not (prescribed := doses["ct"][self.target].mean()) > 0.05 * doses["ct"].max():
            raise Refusal(f"{PLANS[plan]} hardly reach the target. Give the plan, structures and doses of this CT.")
        doses = {arm: 100 / prescribed * dose * self.body for arm, dose in doses.items()}
        for arm in [name for name in doses if name != "ct"]:
            figures, gamma = compare_doses(doses["ct"], doses[arm], self.target, self.spacing_mm, with_map=arm == "sct")
            self.figures.setdefault(arm, {}).update({f"{plan}_{name}": value for name, value in figures.items()})
            if arm == "sct":
                self.layers.append(self.layer(f"{PLANS[plan]}: dose on the CT", doses["ct"], "dose"))
                self.layers.append(self.layer(f"{PLANS[plan]}: the synthetic CT's gamma at 2%/2 mm", gamma, "gamma"))
        self.dvhs[plan] = {
            name: {arm: dvh(dose, at) for arm, dose in doses.items()} for name, at in self.structures.items()
        }

    def _compare_ranges(self, fields: dict[str, np.ndarray], directions: list[np.ndarray]) -> None:
        depths = {
            arm: np.concatenate(
                [
                    distal_depths_mm(dose, self.target, way, self.spacing_mm)
                    for dose, way in zip(doses, directions, strict=True)
                ]
            )
            for arm, doses in fields.items()
        }
        for arm in self.arms.answers:
            shifts = depths[arm] - depths["ct"]
            self.figures[arm] |= {
                "range_shift_mm": float(np.nanmean(shifts)),
                "range_error_mm": float(np.nanmean(np.abs(shifts))),
            }

    def _compare_own_doses(self) -> None:
        (true, frame), (made, other_frame) = map(rt.read_dose, self.files.doses)
        if self.frame and frame and frame != self.frame:
            raise Refusal(
                f"{self.files.doses[0]} is in another frame of reference than the CT. Give the CT's own dose."
            )
        if other_frame != frame:
            made = Scan(made.values, np.linalg.inv(self.to_scan) @ made.affine)
        doses = {arm: warp(one, self.affine, self.shape, np.nan).values for arm, one in (("ct", true), ("sct", made))}
        both = np.isfinite(doses["ct"] + doses["sct"])
        if both[self.target].mean() < 0.9:
            raise Refusal(f"The RTDOSE files in {self.files.doses[0].parent} do not both cover the target.")
        self._compare("own", {arm: np.where(both, dose, 0) for arm, dose in doses.items()})
