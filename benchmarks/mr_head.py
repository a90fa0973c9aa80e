"""The figures of the MR model card: skull, brain and sinuses in head MRs that have no CT.

Usage: python benchmarks/mr_head.py MR ... [--real-ct CT ...] [--model DIR] [--pictures DIR]

The brain and the sinuses are found in the MR by the fixed rules below, without looking at the synthetic CT.
Each CT after --real-ct gets the same test of its skull.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from synthct.anatomy.body import outline_body
from synthct.anatomy.mr import filled, outline_mr, top_signal
from synthct.geometry import Scan
from synthct.io.formats import scan_stem
from synthct.io.scans import read_scan
from synthct.report.figures import draw_planes

VAULT_MM = 110  # below the top of the head


def vault_offsets_mm(body: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of the cranial vault as an index, and each voxel's LPS offset from it."""
    voxels = np.argwhere(body)
    centre = voxels[voxels[:, 2] > voxels[:, 2].max() - VAULT_MM / spacing_mm[2]].mean(axis=0)
    return centre, (np.moveaxis(np.indices(body.shape, np.float32), 0, -1) - centre) * spacing_mm


def closed_share(ct: Scan, centre: np.ndarray) -> float:
    """The share of rays from the centre, upwards and down to 17° below the horizontal, that meet over 400 HU."""
    rays = np.random.default_rng(0).normal(size=(8000, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    steps = (rays[rays[:, 2] > -0.3] / ct.spacing_mm).T[..., None] * np.arange(35, 130, 0.5)
    along = ndimage.map_coordinates(ct.values, centre[:, None, None] + steps, order=1, cval=-1000)
    return float((along.max(axis=1) > 400).mean())


def measure(mr: Scan, sct: Scan) -> dict[str, float]:
    mr, sct = mr.oriented(), sct.oriented()
    body, spacing = outline_mr(mr), mr.spacing_mm
    signal = mr.values / top_signal(mr.values, body)
    centre, offsets = vault_offsets_mm(body, spacing)
    left, back, up = np.moveaxis(offsets, -1, 0)

    def depth_mm(mask: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.distance_transform_edt(mask, spacing))

    # The brain is the bright part around the centre that thin bridges do not join to the scalp, with its fluid.
    labels, _ = ndimage.label((depth_mm(signal > 0.28) > 4) & (up > -35))
    core = labels == np.bincount(labels[(labels > 0) & (np.linalg.norm(offsets, axis=-1) < 45)]).argmax()
    brain = depth_mm(filled(depth_mm(~core) <= 10)) > 10
    # The sinuses are the middles of voids over 8 mm wide, behind the face and above the teeth.
    face = (np.abs(left) < 42) & (back < -15) & (up > -95) & (up < -35) & (depth_mm(body) > 8)
    sinuses = face & (depth_mm(body & (ndimage.gaussian_filter(signal, 1.5 / spacing) < 0.14)) > 4)

    in_brain, in_sinuses = sct.values[brain], sct.values[sinuses]
    return {
        "closed skull, %": 100 * closed_share(sct, centre),
        "brain, ml": brain.sum() * spacing.prod() / 1000,
        "brain's median, HU": np.median(in_brain),
        "brain in 0..80 HU, %": 100 * np.mean((in_brain >= 0) & (in_brain <= 80)),
        "sinuses, ml": sinuses.sum() * spacing.prod() / 1000,
        "sinuses' median, HU": np.median(in_sinuses),
        "sinuses below -400 HU, %": 100 * np.mean(in_sinuses < -400),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mrs", type=Path, nargs="+", metavar="MR")
    parser.add_argument("--real-ct", type=Path, nargs="+", default=[], metavar="CT")
    parser.add_argument("--model")
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="draw each head's three planes here")
    arguments = parser.parse_args()

    rows = []
    for path in arguments.mrs:
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "synthct", "predict", "mr", str(path), "-o", f"{scratch}/sct.nii"]
            started = time.monotonic()
            subprocess.run(
                command + ["--model", arguments.model] * bool(arguments.model), check=True, capture_output=True
            )
            seconds, mr, sct = time.monotonic() - started, read_scan(path), read_scan(Path(scratch) / "sct.nii")
        rows.append(measure(mr, sct) | {"seconds": seconds})
        print(path.name, "; ".join(f"{name} {value:.1f}" for name, value in rows[-1].items()))
        if arguments.pictures:
            draw_planes(arguments.pictures / f"{scan_stem(path)}.png", mr, sct, None, path.name)
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"{name}: mean {np.mean(values):.1f}, from {min(values):.1f} to {max(values):.1f}")

    for path in arguments.real_ct:
        ct = read_scan(path).oriented()
        centre = vault_offsets_mm(outline_body(ct) & (ct.values > -500), ct.spacing_mm)[0]
        print(f"{path.name}, a real CT: closed skull, % {100 * closed_share(ct, centre):.1f}")


if __name__ == "__main__":
    main()
