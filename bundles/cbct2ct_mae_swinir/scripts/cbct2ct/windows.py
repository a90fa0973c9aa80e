"""Which tokens share a window, and which windows are worked on together."""

from typing import NamedTuple

import torch

from synthct.layers import is_recording

WINDOW = 8
VALUES_PER_THREAD = 400_000  # tokens times width: fewer cost more calls, and more leave the cache


class Chunk(NamedTuple):
    """Some windows of a batch of slices.

    Attributes:
        places: ``(windows, 64)`` indices into all of the batch's tokens, counted row by row.
        mask: ``(windows, 1, 64, 64)`` logits to add, if any of the windows wraps around the slice's edge.
    """

    places: torch.Tensor
    mask: torch.Tensor | None


def chunks_of(tokens: torch.Tensor, shifted: bool, side: int = WINDOW) -> list[Chunk]:
    """Each of the ``(B, H, W, C)`` tokens, once. A chunk fits a CPU's cache, and on a GPU has no limit."""
    batch, height, width, channels = tokens.shape
    shift = side // 2 if shifted else 0
    places = torch.arange(batch * height * width, device=tokens.device).reshape(batch, height, width)
    places = places.roll([-shift, -shift], [1, 2]).reshape(batch, height // side, side, width // side, side)
    places = places.transpose(2, 3).flatten(3)

    if is_recording():
        windows = places.flatten(0, 2)
        return [Chunk(windows, _wrap_mask(windows, height, width, shift) if shifted else None)]

    size = places.numel()
    if not torch.jit.is_scripting() and tokens.is_cpu:
        size = torch.get_num_threads() * max(1, VALUES_PER_THREAD // (side * side * channels))
    if not shifted:
        return [Chunk(part, None) for part in places.flatten(0, 2).split(size)]

    # Only the last row and column of windows wrap around, so only they pay for a mask.
    edge = torch.cat([places[:, -1], places[:, :-1, -1]], 1).flatten(0, 1)
    chunks = [Chunk(part, _wrap_mask(part, height, width, shift)) for part in edge.split(size)]
    if height > side and width > side:
        chunks += [Chunk(part, None) for part in places[:, :-1, :-1].flatten(0, 2).split(size)]
    return chunks


def _wrap_mask(places: torch.Tensor, height: int, width: int, shift: int) -> torch.Tensor:
    """−100 between tokens that only the shift made neighbours."""
    rows = places // width  # ONNX's exporter has no % for a size that is free
    region = (2 * (rows - rows // height * height < shift) + (places - rows * width < shift))[:, None]
    return (region[..., None] != region[..., None, :]) * -100.0
