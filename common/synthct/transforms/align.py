"""Mending a training pair that is some millimetres off, and saying so."""

import logging

import numpy as np
from monai.transforms import MapTransform
from nibabel.affines import apply_affine
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

from synthct.anatomy.calibration import require_hu
from synthct.anatomy.density import unknown_as_air
from synthct.anatomy.pairs import LEAST_AGREEMENT, structure_agreement
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box
from synthct.registration.blocks import CELL_MM, Blocks
from synthct.registration.mismatch import Mismatch, moved
from synthct.transforms.tensors import Data, as_scan, in_order_of

EMPTY_HU = -900.0
WAYS = (("to the right", "to the left"), ("forwards", "backwards"), ("towards the feet", "towards the head"))
SIDES = (("right", "left"), ("front", "back"), ("lower", "upper"))

logger = logging.getLogger(__name__)


class AlignCTd(MapTransform):
    """Check the CT at ``label``, if there is one, and move it if a rigid motion brings it onto the CBCT.

    ``aligned`` marks the voxels that then have a CT, less the parts that are still off. Each of the two findings is
    told in a warning. The CT of a pair that is in place is not touched.
    """

    def __init__(self) -> None:
        super().__init__(("image", "label", "mask"))

    def __call__(self, data: Data) -> Data:
        if "label" not in data:
            return data
        data, name = dict(data), data["image"].meta.get("filename_or_obj", "The CBCT")
        cbct, ct, mask = (as_scan(data[key]).oriented() for key in self.keys)
        require_hu(ct)
        aligned = np.isfinite(ct.values)
        if count := int((mask.values & ~aligned).sum()):
            raise Refusal(
                f"{count} voxels of the CT inside the mask are non-finite (NaN or infinite). Export it again."
            )

        mismatch = Mismatch.of(cbct, ct, mask.values)
        if (motion := mismatch.motion) is not None:
            # A body is nearly symmetric, so some shift makes a mirrored one fit fairly well too.
            may_be_flipped = structure_agreement(cbct, ct.values, mask.values) < LEAST_AGREEMENT
            logger.warning(
                f"{name} and its CT {_motion_in_words(motion, mismatch.blocks)} Your files are unchanged."
                + " They had little in common before, so check that neither is flipped." * may_be_flipped
            )
            # Air beyond the mask may be where the CT was cut off.
            aligned = moved(Scan(aligned & (mask.values | (ct.values > EMPTY_HU)), ct.affine), motion).values
            data["label"] = in_order_of(data["label"], moved(Scan(unknown_as_air(ct.values), ct.affine), motion))
        if mismatch.blocks.is_off.any():
            is_off = mismatch.parts_off(cbct)
            logger.warning(
                f"{name} and its CT are {'still ' * (motion is not None)}{_parts_in_words(mismatch.blocks, mask)}. "
                f"That leaves {is_off[mask.values].mean():.0%} of the mask out of the loss and the validation. "
                "To use it all, make the pair with synthct prepare --deformable."
            )
            aligned = aligned & ~is_off
        return {**data, "aligned": in_order_of(data["image"], Scan(aligned, ct.affine))}


def _motion_in_words(motion: np.ndarray, blocks: Blocks) -> str:
    """How far apart the scans were, and what the CT underwent at the middle of the blocks."""
    shifts = blocks.centres_mm - apply_affine(motion, blocks.centres_mm)
    steps = [
        f"moved {abs(mm):.0f} mm {ways[int(mm > 0)]}"
        for mm, ways in zip(shifts.mean(axis=0), WAYS, strict=True)
        if abs(mm) >= 1
    ]
    if (degrees := np.degrees(Rotation.from_matrix(motion[:3, :3]).magnitude())) >= 0.1:
        steps.append(f"turned by {degrees:.1f}°")
    told = ", ".join(steps).replace(", moved", ",")
    return f"are {np.linalg.norm(shifts, axis=1).mean():.0f} mm apart. For training, the CT is {told}."


def _parts_in_words(blocks: Blocks, mask: Scan) -> str:
    """How far apart the blocks are that are off, and where most of them lie."""
    centres, distances = blocks.centres_mm[blocks.is_off], blocks.distances_mm[blocks.is_off]
    are_near = distance.cdist(centres, centres) <= 2 * CELL_MM
    index = centres[are_near[are_near.sum(axis=1).argmax()]].mean(axis=0) / mask.spacing_mm
    shares = [
        (at - part.start) / (part.stop - part.start) for at, part in zip(index, bounding_box(mask.values), strict=True)
    ]
    sides = [names[int(share > 0.5)] for share, names in zip(shares, SIDES, strict=True) if abs(share - 0.5) > 1 / 6]
    position = ", ".join(str(round(mm)) for mm in apply_affine(LPS_TO_RAS @ mask.affine, index))
    return (
        f"about {np.median(distances):.0f} mm apart in places, and up to {distances.max():.0f} mm, "
        f"mostly in the {' '.join(reversed(sides)) or 'middle'} part of the mask, around LPS ({position}) mm"
    )
