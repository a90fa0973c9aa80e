"""Showing a scan to such a network as it was trained to see one, and reading its answer."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import sliding_window_inference
from torch.nn import functional as F

from synthct.errors import Refusal
from synthct.foreign.description import AXES, Z_SCORE, Interface
from synthct.foreign.runtimes import Runtime
from synthct.inferer import NonFiniteOutput, VolumeNetwork, median

OVERLAP = 0.5
MOST_BEYOND_RANGE = 0.1  # the share of the output that may lie over half its range outside it
MOST_UNSTEADY = 1e-3  # the share of its range by which two runs may differ, as a GPU's rounding does


class ForeignNetwork(VolumeNetwork):
    """Takes and gives what synthct's own networks do, for a whole volume in LPS."""

    def __init__(self, runtime: Runtime, interface: Interface) -> None:
        super().__init__()
        self.runtime, self.interface = runtime, interface
        self.weight_count, self.device = runtime.weight_count, runtime.device
        self.is_steady = False
        self.patch = interface.patch or runtime.fixed_size
        if self.patch and len(self.patch) != len(interface.axes[0]):
            raise Refusal(f"The network has {len(self.patch)} axes, but axes is {interface.axes[0]!r}. Correct that.")

    def forward(self, volume: MetaTensor) -> MetaTensor:
        interface, own = self.interface, volume.as_tensor().cpu()
        values, background = self._scaled(own)
        slice_mm = interface.slice_mm or (interface.spacing_mm if set("".join(interface.axes)) & set("SI") else None)
        if slice_mm:
            own_mm = float(volume.affine.reshape(4, 4)[:3, 2].norm())
            values = _with_slices(values, max(1, round(own.shape[4] * own_mm / slice_mm)))
        output = _with_slices(median([self._along(axes, values, background) for axes in interface.axes]), own.shape[4])
        shares = _mapped(output, interface.output_range, (0, 1))
        if ((shares - 0.5).abs() > 1).float().mean() > MOST_BEYOND_RANGE:
            raise Refusal(
                f"The network gives {output.min():.4g} to {output.max():.4g}, far from the output_range of "
                f"{interface.output_range} in its model.json. Correct that, or the input's scale."
            )
        hu = _mapped(shares, (0, 1), interface.output_hu)
        return MetaTensor(_mapped(hu, interface.window_hu, (0, 1))).copy_meta_from(volume)

    def _scaled(self, volume: torch.Tensor) -> tuple[torch.Tensor, float]:
        """The volume on the network's scale, and the value that air has there."""
        interface = self.interface

        def scale(values: torch.Tensor) -> torch.Tensor:
            if interface.input_range == Z_SCORE:
                deviation, mean = torch.std_mean(volume[volume > 0])
                return (values - mean) / deviation
            if interface.modality == "cbct":
                values = _mapped(_mapped(values, (0, 1), interface.window_hu), interface.input_hu, (0, 1)).clamp(0, 1)
            return _mapped(values, (0, 1), interface.input_range)

        return scale(volume), float(scale(torch.zeros(())))

    def _along(self, axes: str, volume: torch.Tensor, background: float) -> torch.Tensor:
        flipped = [AXES[letter] for letter in axes if letter in "RAI"]
        order = [*({0, 1, 2} - {AXES[letter] for letter in axes}), *(AXES[letter] for letter in axes)]
        turned = volume[0, 0].flip(flipped).permute(order)
        images = turned if len(axes) == 2 else turned[None]
        output = torch.cat([self._whole(image[None, None], background)[0] for image in images]).view(turned.shape)
        return output.permute(np.argsort(order).tolist()).flip(flipped)[None, None]

    def _whole(self, image: torch.Tensor, background: float) -> torch.Tensor:
        if self.patch:
            output = sliding_window_inference(image, self.patch, 1, self._run, OVERLAP, "gaussian", cval=background)
            assert isinstance(output, torch.Tensor)
            return output
        padding = [amount for side in image.shape[:1:-1] for amount in (0, -side % self.interface.size_multiple)]
        return F.pad(self._run(F.pad(image, padding, value=background)), [-amount for amount in padding])

    def _run(self, image: torch.Tensor) -> torch.Tensor:
        if not self.is_steady:
            self._require_steady(image)
        return self._call(image)

    def _require_steady(self, image: torch.Tensor) -> None:
        """Tracing keeps dropout switched on. A blank slice could hide that, so this tries noise of its size."""
        noise = torch.rand(image.shape, generator=torch.Generator().manual_seed(0))
        scale = (0, 1) if self.interface.input_range == Z_SCORE else self.interface.input_range
        first, second = (self._call(_mapped(noise, (0, 1), scale)) for _ in range(2))
        low, high = self.interface.output_range
        if (first - second).abs().max() > MOST_UNSTEADY * (high - low):
            raise Refusal("The network gives another result each time. Call its eval() before you trace or export it.")
        self.is_steady = True

    def _call(self, image: torch.Tensor) -> torch.Tensor:
        shape = "×".join(map(str, image.shape))
        try:
            output = self.runtime(image.contiguous())
        except Exception as error:  # neither runtime has one kind of error
            reason = str(error).strip().splitlines()[-1][:200]
            raise Refusal(
                f"The network does not run on {shape} values ({reason}). "
                "Check axes, patch and size_multiple in its model.json."
            ) from None
        if output.shape != image.shape:
            raise Refusal(
                f"The network turns {shape} values into {'×'.join(map(str, output.shape))}. It must give one channel "
                "of the same size: check patch and size_multiple in its model.json."
            )
        if not output.isfinite().all():
            raise NonFiniteOutput("The network gives non-finite values for this scan. Check its model.json's scales.")
        return output


def _mapped(values: torch.Tensor, old: Sequence[float], new: Sequence[float]) -> torch.Tensor:
    return new[0] + (values - old[0]) * ((new[1] - new[0]) / (old[1] - old[0]))


def _with_slices(volume: torch.Tensor, count: int) -> torch.Tensor:
    """Over the same length."""
    if count == volume.shape[4]:
        return volume
    return F.interpolate(volume[0], (volume.shape[3], count), mode="bilinear", antialias=True)[None]
