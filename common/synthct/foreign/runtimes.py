"""TorchScript and ONNX behind one call: a float32 tensor on the CPU in, and the first output back."""

import io
from typing import Protocol

import torch

from synthct.errors import Refusal
from synthct.foreign.description import ONNX


class Runtime(Protocol):
    """``fixed_size`` is the only one that the network takes, if its file says so."""

    device: torch.device
    weight_count: int
    fixed_size: list[int] | None

    def __call__(self, image: torch.Tensor) -> torch.Tensor: ...


class TorchScriptRuntime:
    fixed_size: list[int] | None = None

    def __init__(self, stored: bytes, device: torch.device) -> None:
        self.module = torch.jit.load(io.BytesIO(stored), map_location=device).eval()
        self.device, self.weight_count = device, len(stored) // 4

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        output = self.module(image.to(self.device))
        return (output[0] if isinstance(output, list | tuple) else output).float().cpu()


class OnnxRuntime:
    def __init__(self, stored: bytes, device: torch.device) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        on_gpu = device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        gpu = [("CUDAExecutionProvider", {"device_id": torch.empty(0, device=device).get_device()})] if on_gpu else []
        self.session = onnxruntime.InferenceSession(stored, options, [*gpu, "CPUExecutionProvider"])
        self.device, self.weight_count = device if on_gpu else torch.device("cpu"), len(stored) // 4
        self.input = self.session.get_inputs()[0]
        sides = self.input.shape[2:]
        self.fixed_size = sides if sides and all(isinstance(side, int) for side in sides) else None

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.session.run(None, {self.input.name: image.numpy()})[0]).float()


def open_runtime(kind: str, name: str, stored: bytes, device: torch.device) -> Runtime:
    try:
        return (OnnxRuntime if kind == ONNX else TorchScriptRuntime)(stored, device)
    except Exception as error:  # neither has one kind of error
        remedy = "Export it as one file." if kind == ONNX else "Save it with torch.jit.save: weights alone will not do."
        reason = " ".join(str(error).split())[:150]
        raise Refusal(f"{name} cannot be opened as {kind} ({reason}). {remedy}") from None
