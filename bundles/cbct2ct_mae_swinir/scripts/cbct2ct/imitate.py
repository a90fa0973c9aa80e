"""The simulator's faults, as random changes to a crop of a real pair. Crops are ``(1, H, W)`` in 0..1."""

import numpy as np
import torch
from monai.transforms import MapTransform, RandomizableTransform
from torch.nn import functional as F

from synthct.anatomy.calibration import AIR_HU
from synthct.simulation.acquisition import HEAD_WIDTH_MM, draw_acquisition
from synthct.simulation.batches import seeded, side_by_side
from synthct.simulation.quirks import CUT_RIM, draw_quirks, draw_rim, with_rim
from synthct.simulation.sitting import Sitting, scan_sittings
from synthct.slicing import Slicing
from synthct.transforms.tensors import Data

NARROW_MM = 280.0


class RandImitateCBCTd(RandomizableTransform, MapTransform):
    """Replace ``image`` by a simulated scan of ``label``."""

    def __init__(self, slicing: Slicing, prob: float) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, ("image", "label"))
        self.spacing_mm, (low, high) = slicing.spacing_mm, slicing.window_hu
        self.air, self.per_density = (AIR_HU - low) / (high - low), -AIR_HU / (high - low)

    def changed(
        self, image: torch.Tensor, label: torch.Tensor, body: torch.Tensor, random: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The CBCT's densities and the body that it shows, given both scans' densities."""
        acquisition = draw_acquisition(random, float(self.extent(body)[1].max()))
        sitting, added = Sitting(self.spacing_mm, acquisition, draw_quirks(random, False)), body.shape[-1] // 4
        with seeded(random):  # the corners must lie within the circle that is scanned
            hu, _, seen = scan_sittings([sitting], F.pad(torch.cat([label, 0 * label, body])[None], [added] * 4))
        return 1 + hu[0, :, added:-added, added:-added] / 1000, seen[0, :, added:-added, added:-added]

    def extent(self, body: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The body's middle and its sides, in millimetres."""
        ends = np.array([np.flatnonzero(body[0].any(axis))[[0, -1]] for axis in (1, 0)]) * self.spacing_mm
        return ends.mean(axis=1), np.ptp(ends, axis=1)

    def __call__(self, data: Data) -> Data:
        self.randomize(None)
        image, label = (data[key].as_subclass(torch.Tensor) for key in self.keys)
        if not self._do_transform or not (body := image > 0).any():
            return data
        densities = (((values - self.air) / self.per_density).clamp(min=0) for values in (image, label))
        random = np.random.default_rng(self.R.randint(2**31))
        density, body = self.changed(next(densities), next(densities), body, random)
        crops = {"image": self.air + self.per_density * density, "label": label}
        return data | {key: (crop * body).clamp(max=1) for key, crop in crops.items()}


class RandNarrowViewd(RandImitateCBCTd):
    """Cut both scans of a trunk to a full fan's view, and spoil the rim of ``image``."""

    def changed(
        self, image: torch.Tensor, label: torch.Tensor, body: torch.Tensor, random: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        middle, sides = self.extent(body)
        if (width := float(sides.max())) < HEAD_WIDTH_MM:
            return image, body
        # A view that is narrow already keeps its rim.
        radius, play = (width / 2 + self.spacing_mm, 0) if width < NARROW_MM else (random.uniform(120, 135), 25)
        centre = middle + random.uniform(-play, play, 2)
        x, y = torch.tensor(np.indices(body.shape[1:]) * self.spacing_mm - centre[:, None, None], dtype=torch.float32)
        depth, quirks = radius - torch.hypot(x, y), side_by_side([draw_rim(random, CUT_RIM)])
        return with_rim(image, depth, torch.atan2(y, x), quirks)[0].clamp(min=0), body & (depth > 0)
