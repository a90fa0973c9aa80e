"""Random training crops. Crop number n depends on the seed and n alone, so a resumed run sees the same ones."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch.utils.data import Dataset

from synthct.training.cache import FULL_SCALE
from synthct.training.stacks import Stack
from synthct.transforms.pipeline import BORDER_PIXELS

Crop = dict[str, torch.Tensor]


class Crops(Dataset[Crop]):
    """Square crops around a point in the body, moved as far as needed to show as much of it as they can.

    Args:
        stacks: Each is drawn from equally often, unless they have weights.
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
        weights = np.array([stack.weight or 0 for stack in self.stacks])
        chosen = (
            random.choice(len(weights), p=weights / weights.sum()) if weights.any() else random.integers(len(weights))
        )
        stack = self.stacks[int(chosen)]
        planes = stack.planes()[random.choice(stack.slices)]
        centres = np.argwhere(planes[0] > 0 if not self.paired else (planes[0] > 0) & (planes[2] > 0))
        flush = centres.min(axis=0) - BORDER_PIXELS, centres.max(axis=0) + 1 + BORDER_PIXELS - self.size
        corner = np.clip(random.choice(centres) - self.size // 2, np.minimum(*flush), np.maximum(*flush))
        top, left = np.clip(corner, 0, np.array(planes.shape[1:]) - self.size)
        crop = torch.from_numpy(
            planes[:, None, top : top + self.size, left : left + self.size] / np.float32(FULL_SCALE)
        )
        if self.paired:
            data = dict(zip(("image", "label", "counted"), crop, strict=True))
        else:
            data = {"image": crop[random.integers(1 + stack.is_paired)]}
        state = np.random.RandomState(random.bit_generator)  # Compose would seed one for each step, which is slow
        for step in self.transform.transforms:
            if isinstance(step, Randomizable):
                step.set_random_state(state=state)
        return {key: value.as_subclass(torch.Tensor) for key, value in self.transform(data).items()}
