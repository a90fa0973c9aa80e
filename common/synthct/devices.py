"""Where a network runs, and in which precision."""

import torch

from synthct.errors import Refusal


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """``auto`` is the GPU when there is one. Otherwise ``cpu``, ``cuda`` or ``cuda:N``."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *["cuda"] * torch.cuda.is_available(), *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if str(name) not in known:
        raise Refusal(f"This machine has no device {name}. Choose from auto, {', '.join(known)}.")
    return torch.device(name)


def half_precision(device: torch.device) -> torch.dtype | None:
    """The type for mixed precision. None on a CPU, where it is far slower without special hardware."""
    if device.type != "cuda":
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
