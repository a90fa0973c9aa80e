"""How a head MR model copes with other scanners, and with other sequences.

Usage: python benchmarks/mr_robustness.py MR ... --ct CT [--model DIR ...]

Each real MR is spoiled in four ways, and the result is compared with that of the clean scan. Stripes are the mean of
how far a voxel lies from the middle of its two neighbours, along the axis where that is most. The CT is turned into an
MR of each sequence, with axial slices of 6 mm, by the simulator that the shipped model was trained with.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from mr_head import closed_share, vault_offsets_mm
from synthct import jobs
from synthct.anatomy.ct import outline_ct
from synthct.anatomy.mr import outline_mr, top_signal
from synthct.geometry import Scan, cubic_grid, resample
from synthct.io.scans import read_scan, write_scan
from synthct.shipped import bundle_dir

sys.path.append(str(bundle_dir("mr")))
from scripts.mr2ct.draws import Draws
from scripts.mr2ct.heads import brain_depth_mm
from scripts.mr2ct.sequences import DEEPEST_MM, SEQUENCES, Rescanning

VOXEL_MM, THICK_MM, ABOVE_MM = 2.0, 6.0, 130.0  # the last from the top of the head, which leaves out the neck


def predict(mr: Scan, model: Path) -> Scan:
    with tempfile.TemporaryDirectory() as scratch:
        write_scan(source := Path(scratch) / "mr.nii", mr)
        jobs.predict("mr", source, source.with_name("sct.nii"), [model], "weighted", {"qa": False})
        return read_scan(source.with_name("sct.nii"))


def thickened(mr: Scan) -> Scan:
    step = round(THICK_MM / mr.spacing_mm[2])
    return Scan(ndimage.uniform_filter1d(mr.values, step, 2)[..., ::step], mr.affine @ np.diag([1, 1, step, 1]))


def noisy(values: np.ndarray, deviation: float) -> np.ndarray:
    real, imaginary = np.random.default_rng(0).normal(0, deviation, (2, *values.shape))
    return np.hypot(values + real, imaginary).astype(np.float32)


def spoiled(mr: Scan, top: float) -> dict[str, Scan]:
    slope = sum(np.meshgrid(*(np.linspace(-0.3, 0.3, n) for n in mr.values.shape), indexing="ij", sparse=True))
    return {
        "a bias of 35% along each axis": Scan((mr.values * np.exp(slope)).astype(np.float32), mr.affine),
        "noise of 4%": Scan(noisy(mr.values, 0.04 * top), mr.affine),
        "slices of 6 mm": thickened(mr),
        "every other slice 10% darker": Scan(
            mr.values * np.resize(np.array([1, 0.9], np.float32), mr.values.shape[2]), mr.affine
        ),
    }


def real_figures(mr: Scan, model: Path) -> Iterator[tuple[str, float]]:
    body, clean = outline_mr(mr), predict(mr, model).values
    centre, inside = vault_offsets_mm(body, mr.spacing_mm)[0], ndimage.binary_erosion(body, iterations=2)
    inside[..., : max(0, np.flatnonzero(body.any((0, 1)))[-1] - round(ABOVE_MM / mr.spacing_mm[2]))] = False
    bends = (ndimage.convolve1d(clean, [0.5, -1, 0.5], axis) for axis in range(3))
    yield "stripes, HU", max(np.abs(bend[inside]).mean() for bend in bends)
    for name, scan in spoiled(mr, top_signal(mr.values, body)).items():
        sct = resample(predict(scan, model), mr.affine, body.shape)
        yield f"change from {name}, HU", np.abs(sct.values - clean)[inside].mean()
        yield f"closed skull with {name}, %", 100 * closed_share(sct, centre)


def simulated_figures(ct: Scan, model: Path) -> Iterator[tuple[str, float]]:
    body = outline_ct(ct)
    affine, shape = cubic_grid(Scan(body, ct.affine), VOXEL_MM)
    affine[:3, 3] -= 8 * affine[:3, :2].sum(axis=1)
    shape = (shape[0] + 16, shape[1] + 16, shape[2])
    above_air, inside = (
        resample(Scan(values.astype(np.float32), ct.affine), affine, shape).values
        for values in ((ct.values.clip(-1000) + 1000) * body, body)
    )
    volumes = {
        "ct": above_air / 4500,
        "depth": brain_depth_mm(above_air - 1000, VOXEL_MM) / DEEPEST_MM,
        "mr": 0 * inside,
    }
    true, scored = thickened(Scan(above_air - 1000, affine)).values, thickened(Scan(inside, affine)).values > 0.5
    yield "simulated, all water, HU", np.abs(true[scored]).mean()
    for name, signals in SEQUENCES.items():
        slices = []
        for index in range(shape[2]):
            torch.manual_seed(0)  # one scanner for all slices
            batch = {key: torch.tensor(v[..., index], dtype=torch.float32)[None, None] for key, v in volumes.items()}
            slices.append(Rescanning(VOXEL_MM, [signals]).signal(batch, Draws(batch["mr"]))[0, 0].numpy())
        mr = thickened(Scan(np.stack(slices, 2) * inside, affine))
        sct = predict(Scan(noisy(mr.values, 0.015), mr.affine), model)
        yield f"simulated, {name}, HU", np.abs(sct.values - true)[scored].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mrs", type=Path, nargs="+", metavar="MR")
    parser.add_argument("--ct", type=Path, required=True)
    parser.add_argument("--model", type=Path, action="append", help="may be repeated")
    arguments = parser.parse_args()
    columns = []
    for model in arguments.model or [bundle_dir("mr") / "models"]:
        heads = [dict(real_figures(read_scan(path).oriented(), model)) for path in arguments.mrs]
        means = {name: np.mean([head[name] for head in heads]) for name in heads[0]}
        columns.append(means | dict(simulated_figures(read_scan(arguments.ct).oriented(), model)))
    for name in columns[0]:
        print(f"{name}:", *(f"{column[name]:.1f}" for column in columns))


if __name__ == "__main__":
    main()
