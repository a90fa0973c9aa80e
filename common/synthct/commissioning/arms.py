"""One case's true CT, and the answers that are compared with it: the synthetic CT, the uncorrected scan, and water."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from synthct.body import widened
from synthct.calibration import OUTSIDE_HU
from synthct.completion import Voxel
from synthct.geometry import LPS_TO_RAS, Scan, on_same_voxels
from synthct.pairs import moved_gas
from synthct.transforms.register import Region, RegisterCTd, examined
from synthct.transforms.tensors import Data, as_scan, as_tensor, in_order_of
from synthct.transforms.view import CompleteFromCTd
from synthct.warp import warp

ARMS = {"ct": "CT", "sct": "Synthetic CT", "uncorrected": "Uncorrected", "water": "All water"}
BEYOND_MASK_MM = 8.0  # so far, an outline that is too wide still counts against an answer


@dataclass(frozen=True)
class Arms:
    """Axially ordered volumes in HU, on the source's grid as extended to hold the CT.

    Attributes:
        answers: Each is completed from the CT where the source shows nothing, and has the CT's gas where that moved.
        body: In the CT.
        scored: Where an answer is its own, and has a CT to be compared with.
        to_scan: From the CT's own frame of reference to the source's, in RAS.
    """

    ct: Scan
    answers: dict[str, np.ndarray]
    body: np.ndarray
    scored: np.ndarray
    to_scan: np.ndarray
    notes: list[str]

    @classmethod
    def of(cls, data: Data, modality: str, has_mask: bool, gas_has_moved: bool) -> Self:
        """``data`` has been through ``source_reading``, with the true CT at ``planning_ct``, and has ``pred``."""
        data, notes = _with_ct(data, modality)
        ct, regions = (as_scan(data[key]).oriented() for key in ("registered", "registered_regions"))
        source, outline, mask, view = (as_scan(data[key]).oriented() for key in ("image", "outline", "mask", "view"))
        seen = (view.values > 0) & (widened(mask.values, BEYOND_MASK_MM, view.spacing_mm) if has_mask else True)
        data = data | {"view": in_order_of(data["view"], Scan(seen.view(np.uint8), view.affine))}

        def extended(values: np.ndarray, outside: float) -> np.ndarray:
            return warp(Scan(values, source.affine), ct.affine, ct.values.shape, outside).values

        sct = warp(as_scan(data["pred"]), source.affine, source.values.shape, OUTSIDE_HU).values
        own = {"sct": sct, "uncorrected": source.values, "water": np.zeros_like(sct)}
        if modality == "mr":
            del own["uncorrected"]
        answers, near = {}, widened(outline.values, BEYOND_MASK_MM, view.spacing_mm)
        for name, values in own.items():  # no answer has a couch, since the CT has none
            values = np.where(
                near if name == "sct" else outline.values, np.nan_to_num(values, nan=OUTSIDE_HU), OUTSIDE_HU
            )
            done = CompleteFromCTd()(
                data | {"pred": as_tensor(Scan(values.clip(OUTSIDE_HU).astype(np.float32), source.affine))}
            )
            answers[name], sources = (as_scan(done[key]).oriented().values for key in ("pred", "view"))
        body, known = regions.values >= Region.BODY, regions.values > Region.UNSEEN
        true = np.where(widened(body, 2, ct.spacing_mm), ct.values, np.float32(OUTSIDE_HU))
        scored = extended(mask.values, 0) & known & (sources == Voxel.SCAN)

        alike = ~known
        if (share := (sources[body] == Voxel.PLANNING_CT).mean()) >= 0.005:
            notes.append(f"{share:.0%} of the body lies beyond the source's view, and is the CT's in every column.")
        if gas_has_moved:
            gas = (
                extended(
                    moved_gas(source, warp(ct, source.affine, source.values.shape, OUTSIDE_HU).values, outline.values)
                    & outline.values,
                    0,
                )
                & body
            )
            notes.append(f"In {gas[scored].mean():.0%} of the body, gas has moved. Every column has the CT's there.")
            alike, scored = alike | gas, scored & ~gas
        for values in answers.values():
            values[alike] = true[alike]
        to_scan = LPS_TO_RAS @ np.array(data["registration"]["ct_to_scan_lps"]) @ LPS_TO_RAS
        return cls(Scan(true, ct.affine), answers, body, scored, to_scan, notes)


def _with_ct(data: Data, modality: str) -> tuple[Data, list[str]]:
    """A CT on the source's own voxels is taken as registered."""
    ct = as_scan(data["planning_ct"])
    if on_same_voxels(ct, as_scan(data["image"])) is None:
        data = RegisterCTd("planning_ct", modality, extend=True)(data)
        return data, [f"Registered: {data['registration']['summary']}."]
    registered, regions = map(as_tensor, examined(ct.oriented()))
    registration = {"summary": "as given", "ct_to_scan_lps": np.eye(4).tolist()}
    return data | {"registered": registered, "registered_regions": regions, "registration": registration}, []
