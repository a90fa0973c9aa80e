"""One measurement for speed.py, in a process of its own so that its peak memory is its own.

The reference's environment runs this too, and has no synthct.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from measuring import least_seconds, peak_gb

REFERENCE_NAMES = {
    r"^stem\.conv": "conv_first",
    r"^entry_norm": "patch_embed.norm",
    r"^groups\.(\d+)\.blocks": r"layers.\1.residual_group.blocks",
    r"^groups\.(\d+)\.conv\.conv": r"layers.\1.conv",
    r"attention_norm": "norm1",
    r"attention\.qkv": "attn.qkv",
    r"attention\.join": "attn.proj",
    r"attention\.bias_table": "attn.relative_position_bias_table",
    r"mlp_norm": "norm2",
    r"mlp\.0": "mlp.fc1",
    r"mlp\.2": "mlp.fc2",
    r"^exit_norm": "norm",
    r"^exit_conv\.conv": "conv_after_body",
    r"^head\.conv": "conv_last",
}


class Heat(NamedTuple):
    """``task`` is ``slices`` or ``step``, on the ``(N, 1, H, W)`` images in the file ``images``."""

    task: str
    is_ours: bool
    mixed: bool
    model: str
    images: str
    device: str


def reference(model: Path, side: int, checkpointing: bool) -> torch.nn.Module:
    """spandrel's SwinIR with our weights. Told the side, it makes its masks only once."""
    from spandrel.architectures.SwinIR import SwinIR

    ours = json.loads((model / "model.json").read_text())["network"]
    if (ours["name"], ours.get("version"), ours.get("global_branch"), ours["gain"]) != ("swin", 1, False, 1):
        sys.exit("The reference is a plain SwinIR with a gain of 1. Give a model of the paper preset.")
    sizes = {"embed_dim": ours["width"], "depths": ours["depths"], "num_heads": [ours["heads"]] * len(ours["depths"])}
    network = SwinIR(img_size=side, in_chans=1, window_size=8, mlp_ratio=2, use_checkpoint=checkpointing, **sizes)
    weights = {}
    for name, tensor in torch.load(model / "model.pt").items():
        for pattern, theirs in REFERENCE_NAMES.items():
            name = re.sub(pattern, theirs, name)
        weights[name] = tensor
    network.load_state_dict(dict(network.named_buffers()) | weights)
    return network


def run_reference(heat: Heat, images: torch.Tensor) -> dict[str, Any]:
    device = torch.device(heat.device)
    network = reference(Path(heat.model), images.shape[-1], heat.task == "step").to(device)
    half = (torch.float16 if images.is_cuda else torch.bfloat16) if heat.mixed else None
    if heat.task == "step":
        return {"seconds": timed(stepping(network, images, half), 1, device)}
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval()(images[:1, :, :8, :8])
    outputs = []

    def work() -> None:
        with torch.no_grad(), torch.autocast(device.type, half, enabled=heat.mixed):
            outputs.append(torch.cat([network(part).float().cpu() for part in images.split(8)]))

    return {"seconds": timed(work, 1, device), "output": outputs[-1], "flop": counter.get_total_flops() / 64}


def run_ours(heat: Heat, images: torch.Tensor) -> dict[str, Any]:
    from synthct.devices import choose_device, half_precision
    from synthct.inferer import WholeSliceInferer
    from synthct.memory import reusing_memory
    from synthct.model import load_model
    from synthct.shipped import bundle_dir

    sys.path.append(str(bundle_dir("cbct")))
    from scripts.cbct2ct.networks import build_network

    device = choose_device(heat.device)
    network: Any = load_model(heat.model, build_network, "cbct", device=device).network
    if heat.task == "step":
        network.use_checkpointing()
        half = half_precision(device, network) if heat.mixed else None
        with reusing_memory():
            return {"seconds": timed(stepping(network, images, half), 1, device), "half": half}

    inferer, volume, outputs = WholeSliceInferer(heat.mixed), images.cpu().permute(1, 2, 3, 0)[None], []
    seconds = timed(lambda: outputs.append(inferer(volume, network)), 1, device)
    with torch.no_grad(), torch.autocast(device.type, inferer.half, enabled=inferer.half is not None):
        overflows = sum(not network(one[None]).isfinite().all() for one in images) if images.is_cuda else None
    output = outputs[-1][0].permute(3, 0, 1, 2)
    return {"seconds": seconds, "output": output, "half": inferer.half, "overflows": overflows}


def stepping(network: torch.nn.Module, crops: torch.Tensor, half: torch.dtype | None) -> Callable[[], None]:
    optimizer = torch.optim.Adam(network.train().parameters(), 1e-6, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(crops.device.type, half, enabled=half is not None):
            output = network(crops)
        F.l1_loss(output.float(), crops).backward()
        optimizer.step()

    return step


def timed(work: Callable[[], object], repeats: int, device: torch.device) -> float:
    """A GPU is slow the first time, and returns before it has finished."""
    if device.type == "cpu":
        return least_seconds(work, repeats)

    def finished() -> None:
        work()
        torch.cuda.synchronize(device)

    return least_seconds(finished, repeats + 2)


def matrix_rates(dtype: torch.dtype, device: torch.device) -> dict[str, float]:
    """FLOP/s in a large ``a @ b``, and the faster of that and the same product as a convolution."""
    side = 2048 if device.type == "cpu" else 8192
    a, b = torch.randn(2, side, side, device=device).to(dtype)
    ways = [lambda: a @ b, lambda: F.conv2d(a.view(16, 1, -1, side).permute(0, 3, 1, 2), b[..., None, None])]
    rates = [2 * side**3 / timed(way, 8, device) for way in ways]
    return {"matmul_rate": rates[0], "best_rate": max(rates)}


def main() -> None:
    heat, result_file = Heat(*json.loads(sys.argv[1])), sys.argv[2]
    device = torch.device(heat.device)
    torch.backends.cudnn.allow_tf32 = heat.mixed  # so that float32 is float32
    result = (run_ours if heat.is_ours else run_reference)(heat, torch.load(heat.images).to(device))
    result["peak_gb"] = peak_gb()
    if heat.is_ours:
        result |= matrix_rates(result["half"] or torch.float32, device)
    torch.save(result | {"torch": str(torch.__version__)}, result_file)


if __name__ == "__main__":
    main()
