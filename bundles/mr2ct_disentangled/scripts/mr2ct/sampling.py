"""Random training crops. Sample number n depends on the seed and n alone, so a resumed run sees the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F
from torch.utils.data import Dataset

from scripts.mr2ct.volumes import BODY, COUNTED, DEPTH, IMAGE, LABEL, NEAR, Volume
from synthct.checks import check_number
from synthct.slicing import PLANES, CubicSlicing
from synthct.transforms.shade import RandShaded

JITTER_MM = 3.0
LEAST_BODY_SHARE = 0.1  # of a crop, or another is drawn
ATTEMPTS = 20

Batch = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Sampling:
    """How crops are chosen and changed. 0 turns any of the numbers off.

    Attributes:
        corresponding: The slice-corresponding strategy: take the MR's and the CT's slice from the same place.
        flips: Flip both axes at random. Without this, only left and right are exchanged.
        warp: The largest relative zoom, and about the largest rotation in radians.
        shading: The strength of a random bias field and contrast in the MR.
        cavity_share: The share of crops that are placed at air inside the CT, which is otherwise seldom seen.
    """

    corresponding: bool = True
    flips: bool = True
    warp: float = 0.0
    shading: float = 0.0
    cavity_share: float = 0.0

    def __post_init__(self) -> None:
        check_number("warp", self.warp, 0, 0.5)
        check_number("shading", self.shading, 0, 1)
        check_number("cavity_share", self.cavity_share, 0, 1)


def corresponding_index(share: float, count: int, random: np.random.Generator, jitter: int = 3) -> int:
    """The slice at a ``share`` of the way through ``count``, moved a little unless it is near an end."""
    index = int(share * (count - 1) + 0.5)
    return index + int(random.integers(-jitter, jitter + 1)) if jitter <= index < count - jitter else index


class Samples(Dataset[Batch]):
    """Crops of ``mr`` and ``ct`` in 0..1, each with its outline, and the pixels that are ``counted``.

    Args:
        cts: Drawn from independently. The pixels that count are then near both bodies, so that what only one
            set covers, such as a face, cannot tell the two apart. Without them, the ``mrs`` are pairs.
    """

    def __init__(
        self,
        mrs: Sequence[Volume],
        cts: Sequence[Volume],
        slicing: CubicSlicing,
        sampling: Sampling,
        seed: Sequence[int],
        length: int,
    ) -> None:
        self.mrs, self.cts, self.slicing, self.sampling = mrs, cts, slicing, sampling
        self.seed, self.length = seed, length
        self.size = np.array(slicing.crop_pixels)
        self.offsets = np.moveaxis(np.indices(slicing.crop_pixels), 0, -1) - self.size // 2

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Batch:
        random = np.random.default_rng([*self.seed, index])
        for _ in range(ATTEMPTS):
            sample = self._draw(random)
            if (sample["mr_body"] * sample["ct_body"] * sample["counted"]).mean() >= LEAST_BODY_SHARE:
                break
        if shading := self.sampling.shading:
            bias = RandShaded("mr", shading)
            bias.set_random_state(int(random.integers(2**32)))
            sample["mr"] = bias({"mr": sample["mr"]})["mr"] ** float(np.exp(random.uniform(-shading, shading)))
        return sample

    def _draw(self, random: np.random.Generator) -> Batch:
        axis = PLANES.index(random.choice(self.slicing.planes))
        in_plane = [other for other in range(3) if other != axis]
        groups = [[volume for volume in group if axis in volume.axes] for group in (self.mrs, self.cts) if group]
        volumes = [group[int(random.integers(len(group)))] for group in groups]
        signs = random.choice([-1, 1], 3) if self.sampling.flips else np.array([random.choice([-1, 1]), 1, 1])

        start, end = np.array(volumes[-1].extent).T
        share = random.uniform()
        shift = random.uniform(-1, 1, 2) * ((end - start)[in_plane] - self.size).clip(0) / 2
        shift += random.uniform(-1, 1, 2) * self.size / 6
        if volumes[-1].cavities and random.uniform() < self.sampling.cavity_share:
            cavity = np.array(volumes[-1].cavities[random.integers(len(volumes[-1].cavities))])
            share = float(np.clip((cavity - start) / np.maximum(end - start - 1, 1), 0, 1)[axis])
            shift = 0.7 * (cavity - (start + end) / 2)[in_plane] + random.uniform(-1, 1, 2) * self.size / 6

        crops = []
        for volume in volumes:
            start, end = np.array(volume.extent).T
            count, jitter = int(end[axis] - start[axis]), round(JITTER_MM / self.slicing.spacing_mm)
            is_free = not self.sampling.corresponding and volume is not volumes[-1]
            index = random.integers(count) if is_free else corresponding_index(share, count, random, jitter)
            # Scans of different lengths meet at the top, where a head's extent is anchored.
            centre = np.append((start + end)[:2] / 2, end[2] - np.ptp(volumes[-1].extent[2]) / 2)[in_plane] + shift
            crops.append(self._crop(volume.cut(axis, start[axis] + index), centre, signs[in_plane], random))

        mr, ct = crops[0][:, None], crops[-1][:, None]
        if not self.cts:
            own = {"mr": IMAGE, "mr_body": BODY, "ct": LABEL, "ct_body": BODY, "counted": COUNTED, "depth": DEPTH}
            return {key: mr[channel] for key, channel in own.items() if channel < len(mr)}
        return {
            "mr": mr[IMAGE],
            "mr_body": mr[BODY],
            "ct": ct[IMAGE],
            "ct_body": ct[BODY],
            "counted": mr[NEAR] * ct[NEAR],
        }

    def _crop(
        self, plane: np.ndarray, centre: np.ndarray, signs: np.ndarray, random: np.random.Generator
    ) -> torch.Tensor:
        """Cropped, flipped and warped in one pass. Half of the crops are not warped, and so stay sharp."""
        angle, zoom = random.uniform(-1, 1, 2) * self.sampling.warp * random.integers(2) * (1.5, 1)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (1 + zoom)
        points = (self.offsets * signs) @ turn + centre.round()
        grid = torch.from_numpy((2 * points + 1) / plane.shape[1:] - 1).float().flip(-1)
        return F.grid_sample(torch.from_numpy(plane)[None], grid[None], align_corners=False)[0]
