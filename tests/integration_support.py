"""What the tests in integration/ share."""

import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dicom_support import assert_same
from support import Outcome
from synthct.geometry import on_same_voxels

ROOT = Path(__file__).parents[1]


def python_of(environment):
    if not (ROOT / environment / "installed").exists():
        pytest.skip(f"{environment} is missing: run make integration")
    return ROOT / environment / "bin/python"


def call(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=900, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def assert_agrees(scan, expected):
    """Within 1 HU at the same positions. ``pytest -s`` shows by how much."""
    assert_same(scan, expected, within=1)
    print(f" largest difference {np.abs(on_same_voxels(scan, expected) - expected.values).max():.2g} HU ", end="")
