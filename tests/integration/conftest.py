"""Real programs in environments of their own. Without the real scans, drawn ones stand in."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mr_support import small_head
from support import REAL_DATA, small_phantom
from synthct.cli import main
from synthct.geometry import Scan
from synthct.io.scans import read_scan, write_scan
from synthct.shipped import BUNDLES


@dataclass(frozen=True)
class Example:
    """A scan, and what ``synthct predict`` makes of it."""

    modality: str
    bundle: str
    path: Path
    sct: Scan


def awkward(scan, axcodes):
    """The same voxels in another order, with unequal sides in every plane, and tilted about two axes."""
    scan, tilt = scan.oriented(axcodes), np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("xz", (4, -7), degrees=True).as_matrix()
    return Scan(scan.values.round(), tilt @ scan.affine @ np.diag([1, 1.04, 0.98, 1]))


@pytest.fixture(scope="session", params=list(BUNDLES))
def example(request, tmp_path_factory):
    modality, folder = request.param, tmp_path_factory.mktemp("example")
    real = {"cbct": "cbct-ct-abdomen/fraction07/cbct.nii.gz", "mr": "mr-head/IXI097.nii.gz"}[modality]
    drawn = small_phantom().cbct if modality == "cbct" else small_head().mr
    scan = read_scan(REAL_DATA / real) if REAL_DATA.is_dir() else drawn
    write_scan(path := folder / "case" / f"{modality}.nii.gz", awkward(scan, "ARI" if modality == "cbct" else "IPR"))
    main(["predict", modality, str(path), "-o", str(folder / "sct.nii")])
    return Example(modality, BUNDLES[modality], path, read_scan(folder / "sct.nii"))


@pytest.fixture(scope="session")
def zips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zips")
    for name in BUNDLES.values():
        main(["pack", name, "-o", str(folder)])
    return folder


@pytest.fixture
def unpacked(zips, example, tmp_path):
    shutil.unpack_archive(zips / f"{example.bundle}.zip", tmp_path)
    return tmp_path / example.bundle
