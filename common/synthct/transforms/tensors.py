"""Between ``Scan``, which the numerical code takes, and ``MetaTensor``, which MONAI's transforms take."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from synthct.geometry import Scan

Data = dict[Hashable, Any]


def as_scan(tensor: MetaTensor) -> Scan:
    return Scan(tensor.as_tensor()[0].detach().cpu().numpy(), tensor.affine.cpu().numpy())


def as_axial(tensor: MetaTensor) -> Scan:
    """The same in axial order, without a copy."""
    return as_scan(tensor).oriented(contiguous=False)


def as_tensor(scan: Scan) -> MetaTensor:
    return MetaTensor(torch.from_numpy(np.ascontiguousarray(scan.values))[None], affine=torch.tensor(scan.affine))


def with_values(like: MetaTensor, values: np.ndarray | torch.Tensor) -> MetaTensor:
    """A tensor with the place and history of ``like``, holding ``(I, J, K)`` or ``(C, I, J, K)`` values."""
    plain = values.as_subclass(torch.Tensor) if isinstance(values, torch.Tensor) else torch.from_numpy(values)
    tensor = MetaTensor(plain[None] if plain.ndim == 3 else plain)
    tensor.copy_meta_from(like)
    return tensor


def in_order_of(like: MetaTensor, scan: Scan) -> MetaTensor:
    """``scan``, which has the voxels of ``like`` in another order, back in the order of ``like``."""
    return with_values(like, scan.oriented(as_scan(like).axcodes).values)
