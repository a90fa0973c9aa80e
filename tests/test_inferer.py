"""Precision, memory and threads. The processor's features are set here, so every path runs on every machine."""

import joblib
import numpy as np
import pytest
import torch
from torch import nn

from scripts.cbct2ct.networks import build_network
from support import TINY_SWIN, read, weights
from synthct.devices import half_precision
from synthct.errors import SynthctError
from synthct.inferer import WholeSliceInferer

CPU = torch.device("cpu")
VOLUME = 0.2 + 0.1 * torch.rand(1, 1, 64, 64, 9, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def processor(monkeypatch):
    def have(*features, registers="AVX512"):
        monkeypatch.setattr("torch.cpu.get_capabilities", lambda: dict.fromkeys(features, True))
        monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: registers)
        monkeypatch.setattr("synthct.devices.LARGE_NETWORK", {"training": 10, "prediction": 10})

    return have


class Watched(nn.Module):
    """Adds ``added`` to an image, with whatever ``in_half`` does to it in half precision."""

    def __init__(self, in_half=lambda slices: slices, most=100):
        super().__init__()
        self.added, self.in_half, self.most = nn.Parameter(torch.full((20,), 0.1)), in_half, most
        self.batches = []

    def forward(self, slices):
        self.batches.append(len(slices))
        if len(slices) > self.most:
            raise torch.OutOfMemoryError
        return (self.in_half(slices) if torch.is_autocast_enabled("cpu") else slices) + self.added[0]


@pytest.mark.parametrize(
    ("features", "registers", "expected"),
    [
        (["avx2"], "AVX2", None),
        (["avx512_f"], "AVX512", None),
        (["avx512_bf16"], "AVX2", None),
        (["avx512_bf16"], "AVX512", torch.bfloat16),
        (["amx_bf16"], "AVX512", torch.bfloat16),
    ],
)
def test_bfloat16_needs_hardware_and_a_large_network(processor, features, registers, expected):
    processor(*features, registers=registers)

    assert half_precision(CPU, nn.Linear(4, 4)) == expected
    assert half_precision(CPU, nn.Linear(2, 2)) is None


@pytest.mark.parametrize("version", [1, 2])
def test_swinir_in_bfloat16_stays_within_1_hu(processor, version):
    processor("amx_bf16")
    network, inferer = build_network(TINY_SWIN | {"version": version}).eval(), WholeSliceInferer()
    network.head.conv.weight.data *= 0.05  # a correction of a few hundred HU

    error = 4095 * (inferer(VOLUME, network) - WholeSliceInferer(mixed_precision=False)(VOLUME, network)).abs()

    assert inferer.half == torch.bfloat16
    assert 0 < error.mean() < 1


def test_logits_too_large_for_half_precision_give_the_float32_result(processor):
    processor("amx_bf16")
    network = build_network(TINY_SWIN).eval()
    network.groups[0].blocks[0].attention.bias_table.data += 100

    assert torch.equal(WholeSliceInferer()(VOLUME, network), WholeSliceInferer(mixed_precision=False)(VOLUME, network))


def rare_error(slices):
    return slices + (slices > 0.2995) * 30 / 4095


@pytest.mark.parametrize("in_half", [lambda slices: slices + 1.5 / 4095, rare_error])
def test_a_model_that_half_precision_would_spoil_runs_in_float32(processor, in_half):
    processor("amx_bf16")

    assert torch.equal(WholeSliceInferer()(VOLUME, Watched(in_half)), VOLUME + 0.1)


def test_a_slice_that_overflows_is_done_again_in_float32(processor):
    processor("amx_bf16")
    volume, inferer = VOLUME.clone(), WholeSliceInferer()
    volume[..., 0], volume[0, 0, 0, 0, 0] = 0, 1

    result = inferer(volume, Watched(lambda slices: slices.masked_fill(slices == 1, torch.inf)))

    assert inferer.half == torch.bfloat16
    assert torch.equal(result, volume + 0.1)


def test_out_of_memory_the_batch_is_halved_and_stays_so():
    network = Watched(most=3)

    assert torch.equal(WholeSliceInferer(mixed_precision=False)(VOLUME, network), VOLUME + 0.1)
    assert network.batches == [8, 4, 2, 2, 2, 2, 1]


def test_no_memory_for_one_slice_is_told():
    with pytest.raises(SynthctError, match="too little free memory for one slice"):
        WholeSliceInferer()(VOLUME, Watched(most=0))


@pytest.mark.parametrize(("quota", "threads"), [(1, 1), (64, 3)])
def test_threads_stay_within_a_container_s_quota_and_the_user_s_choice(quota, threads, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: quota)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        WholeSliceInferer()(VOLUME[..., :1], Watched())
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)


def test_training_in_bfloat16_learns_the_same_and_tells_its_speed(processor, train, case, tmp_path):
    processor("amx_bf16")
    settings = {"stages": "finetune_l1", "optimizer": "adam", "checkpointing": True}

    for name, mixed in {"half": True, "full": False}.items():
        train(case, tmp_path / name, **settings, mixed_precision=mixed).ok()

    half, full = (read(tmp_path / name / "finetune_l1/result.json") for name in ("half", "full"))
    assert not torch.equal(*(weights(tmp_path / name)["head.conv.weight"] for name in ("half", "full")))
    assert np.isclose(half["best"]["mae"], full["best"]["mae"], rtol=0.02)
    assert 0 < half["data_wait_share"] < 1
