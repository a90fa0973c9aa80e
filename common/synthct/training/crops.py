"""Random training crops. Crop number n depends on the seed and n alone, so a resumed run sees the same ones."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Compose
from torch.utils.data import Dataset

from synthct.training.cache import FULL_SCALE
from synthct.training.stacks import Stack

Crop = dict[str, torch.Tensor]


class Crops(Dataset[Crop]):
    """Square crops around a point in the body, moved as far as needed to lie within their slice.

    Args:
        stacks: Each is drawn from equally often.
        paired: Give ``image``, ``label`` and ``counted``. Otherwise ``image`` alone, from either scan of a pair.
        size: The side in pixels.
        transform: Applied to each crop.
        seed: Whole numbers that tell this sequence from others.
        length: How many crops there are.
    """

    def __init__(
        self, stacks: Sequence[Stack], paired: bool, size: int, transform: Compose, seed: Sequence[int], length: int
    ) -> None:
        self.stacks, self.paired, self.size = stacks, paired, size
        self.transform, self.seed, self.length = transform, seed, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Crop:
        random = np.random.default_rng([*self.seed, index])
        stack = self.stacks[int(random.integers(len(self.stacks)))]
        planes = stack.planes()[random.choice(stack.slices)]
        centres = np.argwhere(planes[0] > 0 if not self.paired else (planes[0] > 0) & (planes[2] > 0))
        top, left = np.clip(random.choice(centres) - self.size // 2, 0, np.array(planes.shape[1:]) - self.size)
        crop = torch.from_numpy(
            planes[:, None, top : top + self.size, left : left + self.size] / np.float32(FULL_SCALE)
        )
        if self.paired:
            data = dict(zip(("image", "label", "counted"), crop, strict=True))
        else:
            data = {"image": crop[random.integers(1 + stack.is_paired)]}
        self.transform.set_random_state(int(random.integers(2**32)))
        return {key: value.as_subclass(torch.Tensor) for key, value in self.transform(data).items()}
