"""Finding the body, and keeping only it."""

import logging
from collections.abc import Callable

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform

from synthct.anatomy.body import check_mask_fits, count_gaps_in_body, outline_body, refuse_gaps
from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.anatomy.masks import widened
from synthct.anatomy.pairs import LEAST_AGREEMENT, moved_gas, structure_agreement
from synthct.errors import Refusal
from synthct.geometry import Scan, bounding_box
from synthct.io.limits import check_body_size
from synthct.slabs import by_slabs
from synthct.transforms.tensors import Data, as_axial, as_scan, in_order_of, with_values

logger = logging.getLogger(__name__)


class OutlineBodyd(MapTransform):
    """Outline the body, and refuse non-finite values within it.

    Three boolean masks result. ``outline`` is the body as found. ``mask`` is where the synthetic CT may
    differ from air: the one already in the data, or else the outline. ``body`` is both together, and is
    what a network is shown, so that a tight mask takes no context away.

    Args:
        outline: Finds the body in an axially ordered scan. The default is for one in HU.
    """

    def __init__(
        self,
        outline: Callable[[Scan], np.ndarray] = outline_body,
        key: str = "image",
        mask_key: str = "mask",
        body_key: str = "body",
    ) -> None:
        super().__init__(key)
        self.outline, self.mask_key, self.body_key = outline, mask_key, body_key

    def __call__(self, data: Data) -> Data:
        data, image = dict(data), data[self.keys[0]]
        scan = as_axial(image)
        body = mask = self.outline(scan)
        check_body_size(
            [
                (part.stop - part.start) * mm
                for part, mm in zip(bounding_box(body)[:2], scan.spacing_mm[:2], strict=True)
            ]
        )
        unknown = ~np.isfinite(scan.values)
        if unknown.any():
            refuse_gaps(count_gaps_in_body(unknown, body, scan.spacing_mm))
        if self.mask_key in data:
            mask = as_scan(data[self.mask_key]).oriented().values > 0
            if (left_out := check_mask_fits(mask, body)) > 0.25:
                logger.warning(f"The mask leaves out {left_out:.0%} of the body, which counts as air.")
        data["outline"] = in_order_of(image, Scan(body, scan.affine))
        data[self.mask_key] = in_order_of(image, Scan(mask, scan.affine))
        data[self.body_key] = in_order_of(image, Scan(body if mask is body else mask | body, scan.affine))
        return data


class FillOutsided(MapTransform):
    """Set to air, −1024 HU, whatever lies outside the mask at ``mask_key`` or below air."""

    def __init__(self, keys: KeysCollection, mask_key: str, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mask_key = mask_key

    def __call__(self, data: Data) -> Data:
        data = dict(data)
        for key in self.key_iterator(data):
            values, mask = as_scan(data[key]).values, as_scan(data[self.mask_key]).values
            data[key] = with_values(data[key], by_slabs(self._filled, values, mask))
        return data

    @staticmethod
    def _filled(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.where(mask & np.isfinite(values) & (values > OUTSIDE_HU), values, np.float32(OUTSIDE_HU))


class MarkComparabled(MapTransform):
    """Mark at ``comparable`` where a case's CT, if it has one, is a fair target for the CBCT. It follows ``AlignCTd``.

    Args:
        exclude_moved_gas: Leave out voxels where one scan shows gas and the other tissue. A loss over
            them teaches a network to erase the day's gas.
        margin_mm: How far beyond the mask the body counts too. Masks often leave out the bright rim of
            the field of view, which a network must see in training if it is to correct it.
    """

    def __init__(self, exclude_moved_gas: bool = True, margin_mm: float = 0.0) -> None:
        super().__init__(("image", "label", "mask", "body", "aligned"))
        self.exclude_moved_gas, self.margin_mm = exclude_moved_gas, margin_mm

    def __call__(self, data: Data) -> Data:
        if "label" not in data:
            return data
        cbct, ct, mask, body, aligned = (as_scan(data[key]).oriented() for key in self.keys)
        disagree = moved_gas(cbct, ct.values, body.values)
        if (share := disagree[mask.values].mean()) > 0.6:
            raise Refusal(
                f"The CBCT and the CT disagree on what is air in {share:.0%} of the mask. Register them first."
            )
        if (agreement := structure_agreement(cbct, ct.values, mask.values)) < LEAST_AGREEMENT:
            logger.warning(
                f"{data['image'].meta.get('filename_or_obj', 'The CBCT')} and its CT share little structure "
                f"(correlation {agreement:.2f}). Check that they are registered, and that neither is flipped."
            )
        comparable = widened(mask.values, self.margin_mm, mask.spacing_mm) & body.values & aligned.values
        if self.exclude_moved_gas:
            comparable &= ~disagree
        return {**data, "comparable": in_order_of(data["image"], Scan(comparable, mask.affine))}
