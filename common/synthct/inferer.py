"""Running a 2D network over a volume."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers import SliceInferer

from synthct.errors import Refusal
from synthct.slicing import PLANES

BATCH_PIXELS = {"cpu": 2**14, "cuda": 2**19}


class NonFiniteOutput(Refusal):
    """Clipping would turn such an output into a blank image."""


class WholeSliceInferer(SliceInferer):
    """Applies a network to each whole slice of a ``(B, 1, I, J, K)`` volume, so there are no tiles and no seams.

    The volume stays where it is, and slices go to the network's device a few at a time.

    Args:
        mixed_precision: On a GPU, use float16 where it stays finite and float32 where it does not.
        progress: Show a progress bar, on a terminal.
    """

    def __init__(self, mixed_precision: bool = True, progress: bool = False) -> None:
        super().__init__(spatial_dim=2, roi_size=(-1, -1), overlap=0, progress=progress and sys.stderr.isatty())
        self.mixed_precision = mixed_precision

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        device = next(network.parameters(), inputs).device if isinstance(network, torch.nn.Module) else inputs.device
        self.sw_device = device
        self.sw_batch_size = max(1, BATCH_PIXELS[device.type] // (inputs.shape[2] * inputs.shape[3]))

        def run(slices: torch.Tensor) -> torch.Tensor:
            slices = slices.as_subclass(torch.Tensor)
            half = self.mixed_precision and device.type == "cuda"
            with torch.autocast("cuda", torch.float16, enabled=half):
                output = network(slices)
            if half and not output.isfinite().all():
                output = network(slices)
            if not output.isfinite().all():
                raise NonFiniteOutput(
                    "The model gives non-finite values for this scan. Use another model, or train it again."
                )
            return output.float()

        with torch.no_grad():
            result = super().__call__(inputs, run)
        assert isinstance(result, torch.Tensor)
        return result


class PlanesInferer(WholeSliceInferer):
    """Runs through a volume of cubes with LPS axes in each of the ``planes``, and gives each voxel the median.

    A plane that cuts a thin slab into strips is left out, if another shows more.
    """

    STRIP_SHARE = 0.3  # of the widest plane's shorter side

    def __init__(self, planes: Sequence[str], mixed_precision: bool = True, progress: bool = False) -> None:
        super().__init__(mixed_precision, progress)
        self.axes = [2 + PLANES.index(plane) for plane in planes]

    def __call__(self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        volume, through = inputs.as_subclass(torch.Tensor), super().__call__
        widths = {axis: min(volume.shape[other] for other in {2, 3, 4} - {axis}) for axis in self.axes}
        axes = [axis for axis in self.axes if widths[axis] >= self.STRIP_SHARE * max(widths.values())]
        ordered = torch.stack([through(volume.movedim(axis, 4), network).movedim(4, axis) for axis in axes]).sort(0)[0]
        return (ordered[len(axes) // 2] + ordered[(len(axes) - 1) // 2]) / 2
