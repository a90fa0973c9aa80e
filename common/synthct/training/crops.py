"""Random training crops. Crop number n depends on the seed and n alone, so a resumed run sees the same ones."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch.utils.data import Dataset

from synthct.training.batch import Crop, Unscanned
from synthct.training.cache import FULL_SCALE
from synthct.training.simulated import CTStack
from synthct.training.stacks import Stack
from synthct.transforms.pipeline import BORDER_PIXELS


class Crops(Dataset[Crop | Unscanned]):
    """Square crops around a point in the body, moved as far as needed to show as much of it as they can.

    Args:
        stacks: Each is drawn from equally often, unless they have weights.
        paired: Give ``image``, ``label`` and ``counted``. Otherwise ``image`` alone, from either scan of a pair.
        size: The side in pixels.
        transform: Applied to each crop, but not to a simulated one, which has been varied already.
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

    def __getitem__(self, index: int) -> Crop | Unscanned:
        random = np.random.default_rng([*self.seed, index])
        weights = np.array([stack.weight or 0 for stack in self.stacks])
        chosen = (
            random.choice(len(weights), p=weights / weights.sum()) if weights.any() else random.integers(len(weights))
        )
        stack = self.stacks[int(chosen)]
        place = int(random.choice(stack.slices))
        if self.paired and isinstance(stack, CTStack):
            sitting, patient = stack.sitting(place, random)
            return Unscanned(sitting, patient, self._window(sitting.shown(patient), random))
        planes = stack.planes()[place]
        rows, columns = self._window((planes[0] > 0) & (planes[2] > 0) if self.paired else planes[0] > 0, random)
        crop = torch.from_numpy(planes[:, None, rows, columns] / np.float32(FULL_SCALE))
        if self.paired:
            data = dict(zip(("image", "label", "counted"), crop, strict=True))
        else:
            data = {"image": crop[random.integers(min(len(crop), 2))]}
        state = np.random.RandomState(random.bit_generator)  # Compose would seed one for each step, which is slow
        for step in self.transform.transforms:
            if isinstance(step, Randomizable):
                step.set_random_state(state=state)
        return {key: value.as_subclass(torch.Tensor) for key, value in self.transform(data).items()}

    def _window(self, useful: np.ndarray, random: np.random.Generator) -> tuple[slice, slice]:
        places = np.flatnonzero(useful) if useful.any() else [useful.size // 2]
        first, last = np.array([np.flatnonzero(useful.any(axis) | ~useful.any())[[0, -1]] for axis in (1, 0)]).T
        flush = first - BORDER_PIXELS, last + 1 + BORDER_PIXELS - self.size
        centre = np.array(np.unravel_index(random.choice(places), useful.shape))
        corner = np.clip(centre - self.size // 2, np.minimum(*flush), np.maximum(*flush))
        top, left = np.clip(corner, 0, np.array(useful.shape) - self.size).tolist()
        return slice(top, top + self.size), slice(left, left + self.size)
