"""Running a 2D network over a volume."""

import logging
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers import SliceInferer
from monai.transforms import CenterSpatialCrop

from synthct.devices import half_precision, respect_cpu_quota
from synthct.errors import Refusal, SynthctError
from synthct.memory import reusing_memory
from synthct.slicing import PLANES

BATCH_PIXELS = {"cpu": 2**15, "cuda": 2**19}
ONE_HU = 1 / 4095  # of a network's output
MEAN_LIMIT_HU, RARE_LIMIT_HU = 1.0, 15.0  # how far half precision may be off; the second is the 99.9th percentile
TRIAL_SHARE, TRIAL_PIXELS = 1 / 64, 64**2  # of a volume, and at least

Network = Callable[..., Any]

logger = logging.getLogger(__name__)


class NonFiniteOutput(Refusal):
    """Clipping would turn such an output into a blank image."""


class VolumeNetwork(torch.nn.Module):
    """A network that cuts a volume up by itself, and so is given it whole, with its affine."""

    weight_count: int
    device: torch.device


def median(volumes: Sequence[torch.Tensor]) -> torch.Tensor:
    """Voxel by voxel. Of an even number, it is the mean of the middle two."""
    ordered = torch.stack(list(volumes)).sort(0)[0]
    return (ordered[len(volumes) // 2] + ordered[(len(volumes) - 1) // 2]) / 2


class WholeSliceInferer(SliceInferer):
    """Applies a network to each whole slice of a ``(B, 1, I, J, K)`` volume, so there are no tiles and no seams.

    The volume stays where it is. Slices go to the network's device a few at a time, and fewer if its memory runs out.

    Args:
        mixed_precision: Use half precision where it is faster, if a trial on this volume agrees with float32.
            Slices that overflow are done again in float32.
        progress: Show a progress bar, on a terminal.

    Attributes:
        half: The type that the last volume ran in, or None for float32.
    """

    def __init__(self, mixed_precision: bool = True, progress: bool = False) -> None:
        super().__init__(spatial_dim=2, roi_size=(-1, -1), overlap=0, progress=progress and sys.stderr.isatty())
        self.mixed_precision = mixed_precision
        self.half: torch.dtype | None = None

    def __call__(self, inputs: torch.Tensor, network: Network, *args: Any, **kwargs: Any) -> torch.Tensor:
        respect_cpu_quota()
        if isinstance(network, VolumeNetwork):
            with torch.no_grad():
                return network(inputs)
        device = next(network.parameters(), inputs).device if isinstance(network, torch.nn.Module) else inputs.device
        self.sw_device = device
        self.sw_batch_size = self.fitting = max(1, BATCH_PIXELS[device.type] // (inputs.shape[2] * inputs.shape[3]))
        with torch.no_grad(), reusing_memory():
            self.half = half = self._trusted_half(inputs.as_subclass(torch.Tensor), network, device)
            result = super().__call__(inputs, lambda slices: self._run(network, slices, half))
        assert isinstance(result, torch.Tensor)
        return result

    def _trusted_half(self, volume: torch.Tensor, network: Network, device: torch.device) -> torch.dtype | None:
        """How much rounding matters depends on the weights, so it is tried on the middle of the fullest slice."""
        if not self.mixed_precision or not isinstance(network, torch.nn.Module) or volume.numel() < 8 * TRIAL_PIXELS:
            return None
        # float16 has three more bits than bfloat16, and only a GPU is fast in it.
        half = torch.float16 if device.type == "cuda" else half_precision(device, network, "prediction")
        if half is None:
            return None
        side = math.isqrt(max(TRIAL_PIXELS, int(TRIAL_SHARE * volume.numel())))
        fullest = volume[0, ..., volume[0].sum((0, 1, 2)).argmax()]
        trial = CenterSpatialCrop(side)(fullest).as_subclass(torch.Tensor)[None].to(device)
        error = (self._run(network, trial, half) - self._run(network, trial, None)).abs() / ONE_HU
        error = error[trial > 0] if (trial > 0).any() else error
        if error.mean() <= MEAN_LIMIT_HU and error.quantile(0.999) <= RARE_LIMIT_HU:
            return half
        logger.debug(f"Half precision is off by {error.mean():.1f} HU with this model, so it runs in float32.")
        return None

    def _run(self, network: Network, slices: torch.Tensor, half: torch.dtype | None) -> torch.Tensor:
        while True:
            try:
                parts = slices.as_subclass(torch.Tensor).split(self.fitting)
                return torch.cat([_finite_output(network, part, half) for part in parts])
            except torch.OutOfMemoryError:
                self.fitting = min(self.fitting, len(slices)) // 2
            if not self.fitting:
                raise SynthctError(
                    f"{slices.device} has too little free memory for one slice. Free some, or choose another device."
                )


def _finite_output(network: Network, slices: torch.Tensor, half: torch.dtype | None) -> torch.Tensor:
    with torch.autocast(slices.device.type, half, enabled=half is not None):
        output = network(slices)
    if output.isfinite().all():
        return output.float()
    if half is not None:
        return _finite_output(network, slices, None)
    raise NonFiniteOutput("The model gives non-finite values for this scan. Use another model, or train it again.")


class PlanesInferer(WholeSliceInferer):
    """Runs through a volume of cubes with LPS axes in each of the ``planes``, and gives each voxel the median.

    A plane that cuts a thin slab into strips is left out, if another shows more. A single slice is run in its own
    plane.
    """

    STRIP_SHARE = 0.3  # of the widest plane's shorter side

    def __init__(self, planes: Sequence[str], mixed_precision: bool = True, progress: bool = False) -> None:
        super().__init__(mixed_precision, progress)
        self.axes = [2 + PLANES.index(plane) for plane in planes]

    def __call__(self, inputs: torch.Tensor, network: Network, *args: Any, **kwargs: Any) -> torch.Tensor:
        volume, through = inputs.as_subclass(torch.Tensor), super().__call__
        if isinstance(network, VolumeNetwork):
            return through(inputs, network)
        if thin := [axis for axis in (2, 3, 4) if volume.shape[axis] == 1]:
            return through(volume.movedim(thin[0], 4), network).movedim(4, thin[0])
        widths = {axis: min(volume.shape[other] for other in {2, 3, 4} - {axis}) for axis in self.axes}
        axes = [axis for axis in self.axes if widths[axis] >= self.STRIP_SHARE * max(widths.values())]
        return median([through(volume.movedim(axis, 4), network).movedim(4, axis) for axis in axes])
