"""The calls to pyRadPlan, with its generic machines. Volumes are relative to water, on a grid with LPS axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
import pyRadPlan as rp
import SimpleITK as sitk
from pyRadPlan.ct import default_hlut
from pyRadPlan.io.dicom._import_plan import _equivalent_pyradplan_angles, iec_beam_frame, import_ion_plan
from scipy import optimize

from synthct.geometry import LPS_TO_RAS, Scan
from synthct.logs import quietly

PHOTON_ANGLES, PROTON_ANGLES = (0, 72, 144, 216, 288), (0, 90)
FIELD_MARGIN_MM, WIDEST_FIELD_MM, MOST_FIELDS = 5.0, 200.0, 12
SPOT_MM, LAYER_MM, WEIGHT_ROUNDS, RIDGE = 5.0, 3.0, 100, 1e-3

Angles = Sequence[tuple[float, float]]  # of gantry and couch, for a patient who lies head first and supine


@dataclass(frozen=True)
class Plan:
    """Beams and their weights, which are fixed on the true CT and then sent through any patient."""

    grid: Scan
    settings: Any
    beams: Any
    weights: np.ndarray

    @property
    def directions(self) -> list[np.ndarray]:
        """Of each beam, in LPS."""
        return [-np.asarray(beam.source_point) / np.linalg.norm(beam.source_point) for beam in self.beams.beams]

    def doses(self, density: np.ndarray) -> np.ndarray:
        """``(beams, I, J, K)``, inside the body that ``grid`` marks."""
        with quietly():
            ct, structures = _patient(self.grid, density, self.grid.values)
            result = rp.calc_dose_forward(ct, structures, self.beams, self.settings, self.weights)
        return np.stack([sitk.GetArrayFromImage(one.values).T for one in result.beam_quantities["physical_dose"]])


def photon_plan(body: Scan, density: np.ndarray, target: np.ndarray, angles: Angles | None = None) -> Plan:
    """Open square fields of 6 MV and equal weight, around the target."""
    angles = angles or [(angle, 0) for angle in PHOTON_ANGLES]
    width = min(
        ((np.ptp(np.argwhere(target), axis=0) + 1) * body.spacing_mm).max() + 2 * FIELD_MARGIN_MM, WIDEST_FIELD_MM
    )
    with quietly():
        ct, structures = _patient(body, density, target)
        settings = rp.PhotonPlan(
            machine="Generic",
            prop_stf=_aimed(angles) | {"generator": "photonOpenFields", "field_width": float(round(width))},
            prop_dose_calc=_calculation(ct) | {"enable_dij_sampling": False},
        )
        return Plan(body, settings, rp.generate_stf(ct, structures, settings), np.ones(len(angles)))


def proton_plan(body: Scan, stopping_power: np.ndarray, target: np.ndarray, angles: Angles | None = None) -> Plan:
    """Scanned fields, each of which gives the target an even dose."""
    angles = angles or [(angle, 0) for angle in PROTON_ANGLES]
    with quietly():
        ct, structures = _patient(body, stopping_power, target)
        settings = rp.IonPlan(
            radiation_mode="protons",
            machine="Generic",
            prop_stf=_aimed(angles) | {"bixel_width": SPOT_MM, "longitudinal_spot_spacing": LAYER_MM},
            prop_dose_calc=_calculation(ct) | {"calc_let": False},
        )
        beams = rp.generate_stf(ct, structures, settings)
        influence = rp.calc_dose_influence(
            ct, _patient(Scan(target, body.affine), stopping_power, target)[1], beams, settings
        )
    in_target = influence.physical_dose.flat[0].tocsr()[np.flatnonzero(target.T)].tocsc().astype(float)
    fields = (in_target[:, np.flatnonzero(influence.beam_num == number)] for number in range(len(angles)))
    return Plan(body, settings, beams, np.concatenate([_even_weights(spots) for spots in fields]))


def _even_weights(spots: Any) -> np.ndarray:
    """By least squares, for a dose of 1. A spot that hardly reaches the target is kept from growing without bound."""
    unit = 1 / spots.sum(axis=1).mean()
    ridge = RIDGE * (unit * spots).power(2).sum(axis=0).max()

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        error = unit * (spots @ weights) - 1
        return (error @ error + ridge * weights @ weights) / 2, unit * (spots.T @ error) + ridge * weights

    start, options = np.ones(spots.shape[1]), {"maxiter": WEIGHT_ROUNDS}
    return np.asarray(unit * optimize.minimize(cost, start, jac=True, bounds=optimize.Bounds(0), options=options).x)


def given_proton_plan(body: Scan, dataset: pydicom.Dataset) -> Plan:
    """An ion plan's own spots, at the generic machine's nearest energies."""
    with quietly():
        ct = _patient(body, body.values.astype(np.float32), body.values)[0]
        plan = import_ion_plan(dataset, ct, particles_per_mu=1e6, energy_tolerance=3.0)
    plan["pln"].prop_dose_calc = _calculation(ct) | {"calc_let": False}
    return Plan(body, plan["pln"], plan["stf"], plan["weights"])


def given_photon_beams(dataset: pydicom.Dataset) -> tuple[Angles, np.ndarray]:
    """A photon plan's directions, evenly thinned along any arcs, and its isocentre in LPS."""
    positions = {one.PatientSetupNumber: one.PatientPosition for one in dataset.PatientSetupSequence}
    beams = [one for one in dataset.BeamSequence if one.get("TreatmentDeliveryType", "TREATMENT") == "TREATMENT"]
    angles = []
    for beam in beams:
        position = positions.get(beam.get("ReferencedPatientSetupNumber"), next(iter(positions.values())))
        couch = float(beam.ControlPointSequence[0].get("PatientSupportAngle") or 0)
        for point in (one for one in beam.ControlPointSequence if "GantryAngle" in one):
            angles.append(_equivalent_pyradplan_angles(-iec_beam_frame(position, float(point.GantryAngle), couch)[1]))
    angles = sorted(set(angles))
    return angles[:: -(-len(angles) // MOST_FIELDS)], np.array(
        beams[0].ControlPointSequence[0].IsocenterPosition, float
    )


def _aimed(angles: Angles) -> dict[str, Any]:
    return {"gantry_angles": [float(one) for one, _ in angles], "couch_angles": [float(one) for _, one in angles]}


def _curve() -> np.ndarray:
    """pyRadPlan's own, by which it places spots, continued up to metal. Densities are encoded by its inverse."""
    return np.vstack([default_hlut()[1:], (30000, 16.0)])


def _calculation(ct: Any) -> dict[str, Any]:
    return {"dose_grid": ct.grid, "hlut": _curve()}


def _patient(body: Scan, density: np.ndarray, target: np.ndarray) -> tuple[Any, Any]:
    def image(values: np.ndarray) -> Any:
        made = sitk.GetImageFromArray(np.ascontiguousarray(values.T))
        made.SetSpacing(body.spacing_mm.tolist())
        made.SetOrigin((LPS_TO_RAS @ body.affine)[:3, 3].tolist())
        return made

    ct = rp.CT(cube_hu=image(np.interp(density, *_curve().T[::-1]).astype(np.float32)))
    parts = {"TARGET": target, "OAR": body.values}
    vois = [
        {"name": kind, "voi_type": kind, "mask": image(mask.astype(np.uint8)), "ct_image": ct}
        for kind, mask in parts.items()
    ]
    return ct, rp.StructureSet(ct_image=ct, vois=[rp.cst.create_voi(**voi) for voi in vois])
