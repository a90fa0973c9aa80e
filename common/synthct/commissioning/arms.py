"""One case's true CT, and the answers that are compared with it: the synthetic CT, the uncorrected scan, and water."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.anatomy.completion import Voxel
from synthct.anatomy.masks import widened
from synthct.anatomy.mr import measured
from synthct.anatomy.pairs import moved_gas
from synthct.geometry import Scan, on_same_voxels
from synthct.transforms.register import Region, RegisterCTd, examined
from synthct.transforms.tensors import Data, as_scan, as_tensor, in_order_of
from synthct.transforms.view import CompleteFromCTd
from synthct.warp import warp

ARMS = {"ct": "CT", "sct": "Synthetic CT", "uncorrected": "Uncorrected", "water": "All water"}
BEYOND_MM = 8.0  # so far, an outline that is too wide still counts against an answer


@dataclass(frozen=True)
class Arms:
    """Axially ordered volumes in HU, on the source's grid as extended to hold the CT.

    Attributes:
        answers: Each is completed from the CT where the source shows nothing, and has the CT's gas where that moved.
        body: In the CT.
        scored: Where an answer is its own, and has a CT to be compared with.
        registration: How the CT was brought to the source, as ``RegisterCTd`` reports it.
    """

    ct: Scan
    answers: dict[str, np.ndarray]
    body: np.ndarray
    scored: np.ndarray
    registration: dict[str, Any]
    notes: list[str]

    @classmethod
    def of(cls, data: Data, modality: str, has_mask: bool, gas_has_moved: bool) -> Self:
        """``data`` has been through ``source_reading``, with the true CT at ``planning_ct``, and has ``pred``."""
        data, notes = _with_ct(data, modality)
        ct, regions = (as_scan(data[key]).oriented() for key in ("registered", "registered_regions"))
        source, outline, mask, view = (as_scan(data[key]).oriented() for key in ("image", "outline", "mask", "view"))
        seen, spacing = view.values > 0, view.spacing_mm
        if modality == "mr":
            seen &= measured(source.values, outline.values)
        if has_mask:
            seen &= widened(mask.values, BEYOND_MM, spacing)
        data = data | {"view": in_order_of(data["view"], Scan(seen.view(np.uint8), view.affine))}

        def extended(marked: np.ndarray) -> np.ndarray:
            return warp(Scan(marked, source.affine), ct.affine, ct.values.shape, 0).values

        own = {"sct": _on_grid(as_scan(data["pred"]), source)}
        if modality == "cbct":
            own["uncorrected"] = np.where(outline.values, source.values, OUTSIDE_HU)
        own["water"] = np.where(outline.values, 0, OUTSIDE_HU)
        body, known = regions.values >= Region.BODY, regions.values > Region.UNSEEN
        # No column has a couch, whoever's it is.
        beside = extended(widened(outline.values, BEYOND_MM, spacing)) & (ct.values < -900)
        kept, answers = widened(body, 2, spacing) | extended(outline.values) | beside, {}
        for name, values in own.items():
            hu = np.nan_to_num(values.astype(np.float32), nan=OUTSIDE_HU).clip(OUTSIDE_HU)
            done = CompleteFromCTd()(data | {"pred": as_tensor(Scan(hu, source.affine))})
            completed, sources = (as_scan(done[key]).oriented().values for key in ("pred", "view"))
            answers[name] = np.where(kept, completed, np.float32(OUTSIDE_HU))
        true = np.where(kept, ct.values, np.float32(OUTSIDE_HU))
        scored = extended(mask.values) & known & (sources == Voxel.SCAN)

        alike = ~known | (sources == Voxel.PLANNING_CT) | ((sources == Voxel.JOIN) & ~body)
        if (share := (sources[body] == Voxel.PLANNING_CT).mean()) >= 0.005:
            notes.append(f"{share:.0%} of the body lies beyond the source's view, and is the CT's in every column.")
        if gas_has_moved and scored.any():
            gas = extended(moved_gas(source, _on_grid(ct, source), outline.values) & outline.values) & body
            notes.append(f"In {gas[scored].mean():.0%} of the body, gas has moved. Every column has the CT's there.")
            alike, scored = alike | gas, scored & ~gas
        for values in answers.values():
            values[alike] = true[alike]
        return cls(Scan(true, ct.affine), answers, body, scored, data["registration"], notes)


def _on_grid(scan: Scan, like: Scan) -> np.ndarray:
    values = on_same_voxels(scan, like)
    return warp(scan, like.affine, like.values.shape, OUTSIDE_HU).values if values is None else values


def _with_ct(data: Data, modality: str) -> tuple[Data, list[str]]:
    """A CT on the source's own voxels is taken as registered."""
    ct = as_scan(data["planning_ct"])
    if on_same_voxels(ct, as_scan(data["image"])) is None:
        data = RegisterCTd("planning_ct", modality, extend=True)(data)
        return data, [f"Registered: {data['registration']['summary']}."]
    registered, regions = map(as_tensor, examined(ct.oriented()))
    registration = {"summary": "as given", "ct_to_scan_lps": np.eye(4).tolist()}
    return data | {"registered": registered, "registered_regions": regions, "registration": registration}, []
