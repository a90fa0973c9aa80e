"""Working through a volume a few slices at a time, so that no intermediate result is as large as the volume."""

from collections.abc import Callable, Iterator

import numpy as np

SLAB_VOXELS = 2**21


def slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    """Ranges of the last axis of an ``(I, J, K)`` array."""
    step = max(1, SLAB_VOXELS // (shape[0] * shape[1]))
    return (slice(first, min(first + step, shape[2])) for first in range(0, shape[2], step))


def by_slabs(function: Callable[..., np.ndarray], *volumes: np.ndarray) -> np.ndarray:
    """``function(*volumes)``, for a function that does not mix slices. It may change their size and type."""
    result = np.empty(0)
    for part in slabs(volumes[0].shape):
        done = function(*(volume[..., part] for volume in volumes))
        if not part.start:
            result = np.empty((*done.shape[:2], volumes[0].shape[2]), done.dtype)
        result[..., part] = done
    return result
