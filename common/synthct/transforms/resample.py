"""To a model's pixel size and back, without losing the scan's own resolution."""

from collections.abc import Mapping

import numpy as np
import torch
from monai.transforms import MapTransform
from scipy import ndimage

from synthct.anatomy.calibration import OUTSIDE_HU
from synthct.anatomy.masks import widened
from synthct.geometry import Scan, bounding_box, cropped, resize_slices, size_at_spacing
from synthct.io.limits import check_resampled
from synthct.slabs import by_slabs, slabs
from synthct.slicing import Slicing
from synthct.transforms.tensors import Data, as_axial, as_scan, with_values


def _normalised(hu: np.ndarray, slicing: Slicing) -> np.ndarray:
    low, high = slicing.window_hu
    return ((hu - np.float32(low)) / np.float32(high - low)).clip(0, 1)


class ToSlicesd(MapTransform):
    """Crop to what is not air in ``image``, and resample each axial slice to about the model's pixel size.

    HU become 0..1, and a mask becomes each new pixel's share of it. Unlike ``Spacingd`` this averages when it
    shrinks, so that noise and thin bone do not alias. ``source`` and ``box`` keep the scan and the crop.

    Args:
        keys: The key of each result, with that of the volume to make it from.
    """

    def __init__(self, keys: Mapping[str, str], slicing: Slicing) -> None:
        super().__init__(tuple(keys.values()))
        self.results, self.slicing = tuple(keys), slicing

    def __call__(self, data: Data) -> Data:
        image = as_axial(data["image"])
        box = bounding_box(image.values > self.slicing.window_hu[0])
        image = cropped(image, box)
        size = size_at_spacing(image.values.shape, image.spacing_mm, self.slicing.spacing_mm)
        if self.slicing.takes_as_is(image.spacing_mm):
            size = image.values.shape[:2]
        check_resampled((*size, image.values.shape[2]), self.slicing.spacing_mm)
        to_old = np.diag([*np.divide(image.values.shape[:2], size), 1, 1])
        to_old[:2, 3] = (to_old.diagonal()[:2] - 1) / 2

        def resized(values: np.ndarray) -> np.ndarray:
            return resize_slices(values if values.dtype == bool else _normalised(values, self.slicing), size)

        done: Data = {"source": data["image"], "box": torch.tensor([[part.start, part.stop] for part in box])}
        for result, key in zip(self.results, self.keys, strict=True):
            done[result] = with_values(data["image"], by_slabs(resized, as_axial(data[key]).values[box]))
            done[result].affine = torch.from_numpy(image.affine @ to_old)
        return data | done


class FromSlicesd(MapTransform):
    """Bring a prediction back as HU on the grid of ``source``, with that scan's skin and strong edges.

    ``pred`` has three channels on the grid of ``ToSlicesd``: the network's output, its input, and each pixel's
    share of body. What resampling took from the input is returned to the output where it stands out from noise,
    as at gas, bone and markers, or everywhere for a model that ``keeps_detail``. Where the scan's pixels are the
    model's own, the result is the network's output. Outside ``mask`` it is air.
    """

    NOISE_HU = 80.0  # detail of this height is halved
    NOISE_SIGMA_MM = 1.0
    SKIN_MM = 2.0  # partial volumes at the outline are no detail
    FLOOR_HU = 80.0  # keeps the gain steady in gas

    def __init__(self, slicing: Slicing) -> None:
        super().__init__(("source", "body", "mask"))
        self.slicing = slicing

    def __call__(self, data: Data) -> Data:
        (low, high), (rows, columns, heights) = self.slicing.window_hu, (slice(*ends) for ends in data["box"].tolist())
        own = as_scan(data["source"])
        result = Scan(np.full(own.values.shape, OUTSIDE_HU, np.float32), own.affine)
        axial = result.oriented(contiguous=False)
        hu, source, body, mask = (
            scan.values[..., heights] for scan in (axial, *(as_axial(data[key]) for key in self.keys))
        )
        is_as_given = self.slicing.takes_as_is(axial.spacing_mm)  # then the output alone is needed
        channels = data["pred"].as_tensor().cpu().numpy()[: 1 if is_as_given else 3]
        for part in slabs(hu.shape):
            enlarged = np.zeros((len(channels), *hu[..., part].shape), np.float32)
            for whole, channel in zip(enlarged, channels[..., part], strict=True):
                whole[rows, columns] = resize_slices(channel, whole[rows, columns].shape[:2])
            output = enlarged[0]
            if not is_as_given:
                output = self._detailed(enlarged, source[..., part], body[..., part], axial.spacing_mm)
            output = (low + output * (high - low)).clip(max(low, OUTSIDE_HU), high)
            np.copyto(hu[..., part], output, where=mask[..., part])
        return {**data, "pred": with_values(data["source"], result.values)}

    def _detailed(self, enlarged: np.ndarray, source: np.ndarray, body: np.ndarray, spacing: np.ndarray) -> np.ndarray:
        per_hu = 1 / (self.slicing.window_hu[1] - self.slicing.window_hu[0])
        output, blurred, share = enlarged
        share = share.clip(0.1, 1)  # resampling mixed air into the skin
        output, blurred, floor = output.clip(0) / share, blurred / share, self.FLOOR_HU * per_hu

        detail = _normalised(source, self.slicing) - blurred
        if self.slicing.keeps_detail:
            return output + detail
        gain = np.minimum((output + floor) / (blurred + floor), 3)  # shading dims detail as it dims tissue
        detail *= gain * ~widened(~body, self.SKIN_MM, spacing)
        power = ndimage.gaussian_filter(detail, (*(self.NOISE_SIGMA_MM / spacing[:2]), 0)) ** 2
        return output + detail * power / (power + (self.NOISE_HU * per_hu) ** 2)
