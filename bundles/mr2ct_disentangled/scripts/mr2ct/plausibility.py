"""Whether a synthetic CT can be right, told from its MR and from other people's CTs.

Unpaired training can fail while its losses look fine. These measures need no true CT.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

TISSUES = ("air", "fat", "soft_tissue", "bone")
TISSUE_LIMITS_HU = (-400, -30, 250)
NO_SIGNAL_HU = 500  # beyond this on either side, a voxel is mostly air or cortical bone
SKIN_MM = 6.0
LARGEST_SHIFT_MM = 12.0  # that is looked for

LEAST_OUTLINE_DICE = 0.9
LEAST_STRUCTURE = 0.15
MOST_SHIFT_MM = 3.0
MOST_SIGNAL_IN_BONE_AND_AIR = 0.85  # of that in soft tissue


@dataclass(frozen=True)
class Translation:
    """One slice: the MR in 0..1, its synthetic CT before the outside is set to air, and the MR's outline."""

    mr: np.ndarray
    hu: np.ndarray
    body: np.ndarray


def tissue_shares(slices: Sequence[tuple[np.ndarray, np.ndarray]], spacing_mm: float) -> np.ndarray:
    """The share of each of ``TISSUES`` beneath the skin, over slices given as HU and outline."""
    values = np.concatenate([hu[_beneath_skin(body, spacing_mm)] for hu, body in slices])
    return np.bincount(np.digitize(values, TISSUE_LIMITS_HU), minlength=len(TISSUES)) / max(1, values.size)


def measure(slices: Sequence[Translation], ct_shares: np.ndarray, spacing_mm: float) -> dict[str, float]:
    """The measures that ``faults`` judges. ``ct_shares`` has the ``tissue_shares`` of each real CT as a row."""
    mr, hu, body = (np.concatenate([vars(one)[name].ravel() for one in slices]) for name in ("mr", "hu", "body"))
    drawn = np.concatenate([ndimage.binary_fill_holes(one.hu > -500).ravel() for one in slices])
    inner = np.concatenate([_beneath_skin(one.body, spacing_mm).ravel() for one in slices])
    dense_or_empty, soft = mr[inner & (np.abs(hu) > NO_SIGNAL_HU)], mr[inner & (np.abs(hu) < 200)]
    scores = {
        "outline_dice": 2 * (drawn & body).sum() / (drawn.sum() + body.sum()),
        "signal_in_bone_and_air": _mean(dense_or_empty) / max(_mean(soft), 0.01),
        **_edge_agreement(slices, spacing_mm),
    }
    shares = tissue_shares([(one.hu, one.body) for one in slices], spacing_mm)
    for tissue, share, real in zip(TISSUES, shares, ct_shares.T, strict=True):
        scores |= {tissue: share, f"ct_{tissue}": real.mean()}
        scores |= {f"ct_{tissue}_least": real.min(), f"ct_{tissue}_most": real.max()}
    return {name: float(value) for name, value in scores.items()}


def faults(scores: Mapping[str, float]) -> list[str]:
    """What is wrong, in words."""
    found = []
    if (ratio := scores["signal_in_bone_and_air"]) > MOST_SIGNAL_IN_BONE_AND_AIR:
        found.append(f"contrast is inverted (its bone and air lie where the MR has {ratio:.0%} of tissue's signal)")
    if scores["outline_dice"] < LEAST_OUTLINE_DICE:
        found.append(f"the outline is not the MR's (Dice {scores['outline_dice']:.2f})")
    if scores["shift_mm"] > MOST_SHIFT_MM:
        found.append(f"anatomy is shifted by about {scores['shift_mm']:.0f} mm")
    elif scores["structure"] < LEAST_STRUCTURE:
        found.append(f"the image does not follow the MR (edge correlation {scores['structure']:.2f})")
    for tissue in TISSUES:
        least, most = scores[f"ct_{tissue}_least"], scores[f"ct_{tissue}_most"]
        if not max(least / 4 - 0.005, least - 0.25) <= scores[tissue] <= most + max(0.05, 0.75 * most):
            name = tissue.replace("_", " ")
            real = " to ".join(dict.fromkeys((f"{least:.0%}", f"{most:.0%}")))
            found.append(f"{scores[tissue]:.0%} of the body is {name}, against {real} in the CTs")
    return found


def implausibility(scores: Mapping[str, float]) -> float:
    """One number to choose among checkpoints by. Lower is better."""
    shares = 0.0
    for tissue in TISSUES:
        # People differ, so any share that a real CT has is right. As ratios, rare tissues weigh as much as common ones.
        nearest = np.clip(scores[tissue], scores[f"ct_{tissue}_least"], scores[f"ct_{tissue}_most"])
        shares += abs(np.log((scores[tissue] + 0.01) / (nearest + 0.01)))
    return float((1 - scores["outline_dice"]) + shares / 10 + (1 - scores["structure"]) / 4)


def _edge_agreement(slices: Sequence[Translation], spacing_mm: float) -> dict[str, float]:
    """The correlation of the two images' edges beneath the skin, and the shift that would clearly raise it."""
    reach = max(2, round(LARGEST_SHIFT_MM / spacing_mm))
    products, powers = np.zeros((2 * reach + 1,) * 2), np.zeros(2)
    for one in slices:
        # The skin's edge is in both images whatever the network has drawn, so it must not reach in.
        if (inner := _beneath_skin(one.body, spacing_mm) & ndimage.minimum_filter(one.body, 7)).any():
            images = (one.mr, np.arcsinh(one.hu / 150))
            edges = (ndimage.gaussian_gradient_magnitude(image, 0.8, truncate=2) for image in images)
            first, second = ((edge - edge[inner].mean()) * inner for edge in edges)
            products += signal.correlate(np.pad(second, reach), first, "valid", "fft")
            powers += (first**2).sum(), (second**2).sum()
    correlations = products / max(np.sqrt(powers.prod()), 1e-9)
    in_place, best = correlations[reach, reach], correlations.max()
    offset = np.array(np.unravel_index(correlations.argmax(), correlations.shape)) - reach
    is_shifted = best > max(LEAST_STRUCTURE, 1.1 * in_place)
    return {"structure": in_place, "shift_mm": float(np.linalg.norm(offset)) * spacing_mm * is_shifted}


def _beneath_skin(body: np.ndarray, spacing_mm: float) -> np.ndarray:
    return ndimage.binary_erosion(body, iterations=max(2, round(SKIN_MM / spacing_mm)))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else 0.0
