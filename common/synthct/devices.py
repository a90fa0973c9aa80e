"""Where a network runs, and in which precision."""

import functools

import joblib
import torch

from synthct.errors import Refusal

# In weights. With fewer, a CPU trains no faster in bfloat16, or predicts in seconds anyway.
LARGE_NETWORK = {"training": 1_000_000, "prediction": 4_000_000}


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """``auto`` is the GPU when there is one. Otherwise ``cpu``, ``cuda`` or ``cuda:N``."""
    respect_cpu_quota()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = ["cpu", *["cuda"] * torch.cuda.is_available(), *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if str(name) not in known:
        raise Refusal(f"This machine has no device {name}. Choose from auto, {', '.join(known)}.")
    return torch.device(name)


def respect_cpu_quota() -> None:
    """Use no more threads than a container has cores. torch counts the host's, and is then many times slower."""
    if (cores := joblib.cpu_count()) < torch.get_num_threads():
        torch.set_num_threads(cores)


def has_bfloat16_units() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware. Others imitate it, up to 25 times slower than float32."""
    features = torch.cpu.get_capabilities()
    # A virtual machine may pass on the flag without the registers that it needs.
    is_usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_usable and bool(features.get("amx_bf16") or features.get("avx512_bf16"))


@functools.cache
def packable_types() -> tuple[torch.dtype, ...]:
    """Those in which oneDNN has fast kernels for this CPU."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return ()
    return (torch.float32, torch.bfloat16) if has_bfloat16_units() else (torch.float32,)


def half_precision(device: torch.device, network: torch.nn.Module, task: str = "training") -> torch.dtype | None:
    """The type in which mixed precision is faster than float32, if there is one."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    is_large = sum(parameter.numel() for parameter in network.parameters()) > LARGE_NETWORK[task]
    return torch.bfloat16 if is_large and has_bfloat16_units() else None
