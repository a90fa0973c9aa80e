"""Timing and memory, for the other benchmarks. It needs Linux, and none of synthct."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

KEPT = Path(__file__).resolve().parents[1] / ".benchmarks"
MEASURED_MAIN = """
import sys, measuring, synthct.cli
synthct.cli.main(sys.argv[1:])
print(measuring.peak_gb())
"""


class Cost(NamedTuple):
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s in all, peak memory {self.peak_gb:.2f} GB"


def processor() -> str:
    facts = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    units = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in facts.get("flags", "").split()]
    name = f"{facts.get('model name', 'Unknown processor')}, family {facts.get('cpu family')}"
    return f"{name} ({', '.join(units)}), {len(os.sched_getaffinity(0))} cores"


def peak_gb() -> float:
    """The most memory that this process has had on a GPU, if it used one, and otherwise its largest resident size."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return float(max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))) / 1e9)
    # ru_maxrss would count the parent's too.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def least_seconds(work: Callable[[], object], repeats: int) -> float:
    """Other load on a machine only ever adds time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def run_synthct(*arguments: object) -> Cost:
    """One command in a process of its own, start-up included."""
    started = time.perf_counter()
    places = filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(places)}
    command = [sys.executable, "-c", MEASURED_MAIN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"synthct {' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return Cost(time.perf_counter() - started, float(done.stdout.split()[-1]))
