"""The figures of the CBCT model card, beside those of doing nothing and of the model of version 0.1.0.

Usage: python benchmarks/shipped_model.py DATA [--model MODEL ...] [--pictures DIR]

DATA holds the scans that the card names. No shipped model was trained on any of them. The simulated scans take some
minutes the first time, and are kept in .benchmarks/. The earlier model is taken from git.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

import catphan
import probes
from measuring import KEPT, processor
from pictures import draw_planes
from probes import Model
from synthct import jobs
from synthct.anatomy.tissues import TISSUES_HU, in_tissue
from synthct.geometry import Scan, cropped
from synthct.io.scans import read_scan, write_scan
from synthct.logs import quietly
from synthct.shipped import MODELS
from synthct.simulation.acquisition import draw_acquisition
from synthct.simulation.case import simulate
from synthct.simulation.subject import Subject
from synthct.transforms.tensors import as_scan

RELEASE = "97364ec:bundles/cbct2ct_mae_swinir/models"
SCANNERS, SLAB_MM = 4, 36.0
UNSEEN = {
    "head": "ct-head/1BC047.nii.gz",
    "thorax": "ct-body/breast-flt013.nii.gz",
    "abdomen": "abdomen-cbct-ct/ct",
    "pelvis": "ct-body/1PA022.nii.gz",
}

Figures = Iterator[tuple[str, float]]


def as_function(model: Path) -> Model:
    """What ``synthct predict`` does with it, less the check."""
    with quietly():
        predictor = jobs.component("predictor", "cbct", [model], settings={"qa": False})

    def predict(scan: Scan) -> np.ndarray:
        with tempfile.TemporaryDirectory() as scratch, quietly():
            write_scan(path := Path(scratch, "cbct.nii"), scan)
            return as_scan(predictor({"image": path})["pred"]).values

    return predict


def released_model() -> Path:
    (folder := KEPT / "0.1.0").mkdir(parents=True, exist_ok=True)
    for name in ("model.pt", "model.json"):
        (folder / name).write_bytes(subprocess.check_output(["git", "show", f"{RELEASE}/{name}"], cwd=KEPT.parent))
    return folder


def read_data(data: Path, name: str) -> Scan:
    """A file of ``data``, or a folder in one of its DICOM archives."""
    if not (path := data / name).exists() and not (path := KEPT / name).exists():
        shutil.unpack_archive(data / "dicom" / f"{Path(name).parts[0]}.tar.xz", KEPT, filter="data")
    return read_scan(path).oriented()


def slab(ct: Scan, height: float = 0.5) -> Scan:
    """36 mm of it, around that share of the body's length."""
    middle, half = int(np.quantile(Subject.of(ct).filled_slices(), height)), round(SLAB_MM / 2 / ct.spacing_mm[2])
    return cropped(ct, (slice(0, None), slice(0, None), slice(max(0, middle - half), middle + half)))


def scanned(ct: Scan, name: str, seed: int, is_whole: bool = False) -> tuple[Scan, np.ndarray]:
    """Its CBCT from the cone-beam simulator, which no training uses, and the body within the view."""
    if not (path := KEPT / f"{name}-{seed}.npz").exists():
        subject, random = Subject.of(ct), np.random.default_rng(seed)
        width_mm = subject.extent_at(ct.values.shape[2] // 2)[1]
        while (settings := draw_acquisition(random, width_mm)).view_mm < is_whole * 450:
            pass
        cbct, seen = simulate(subject, settings, random)
        np.savez_compressed(path, cbct=cbct.values.round(), inside=subject.body & seen)
    with np.load(path) as stored:
        return Scan(stored["cbct"], ct.affine), stored["inside"]


def on_the_real_abdomen(model: Model, case: Path) -> Figures:
    cbct, ct, mask = (read_scan(case / f"{name}.nii.gz") for name in ("cbct", "ct", "mask"))
    result, inside = model(cbct), mask.values > 0
    error = result - ct.values
    yield "Real abdomen: MAE, HU", np.abs(error[inside]).mean()
    for tissue in TISSUES_HU:
        yield f"  mean error of {tissue.replace('_', ' ')}", error[inside & in_tissue(ct.values, tissue)].mean()
    soft = ndimage.binary_erosion(inside & (np.abs(ct.values) < 150), np.ones((3, 3, 1)))
    for width_mm in (3, 6, 12):
        yield f"  rods of {width_mm} mm, % kept", 100 * probes.rods_kept(model, cbct, soft, width_mm, result)
    whole = np.flatnonzero(inside.sum(axis=(0, 1)) > 0.2 * inside.sum(axis=(0, 1)).max())
    yield "  discs, % kept", 100 * probes.discs_kept(result, cbct, ct.values, whole)
    yield "  kidneys, which have no contrast agent, HU", np.median(result[probes.enhanced_kidneys(cbct, ct)])


def on_correct_scans(model: Model, cts: dict[str, Scan], phantom: Scan) -> Figures:
    for part, ct in cts.items():
        yield (
            f"A true CT's change, HU: {part}",
            np.abs(model(ct) - ct.values.clip(-1024, 3071))[Subject.of(ct).body].mean(),
        )
    for hu in (-400, 450):
        changed, region = probes.with_region(cts["abdomen"], hu)
        yield f"  error of an even region of {hu} HU", model(changed)[region].mean() - hu
    own, made = (catphan.measure(phantom, values) for values in (phantom.values, model(phantom)))
    yield "Real Catphan: largest change of an insert, HU", max(abs(made[name][0] - own[name][0]) for name in own)


def on_simulated_scans(model: Model, wholes: dict[str, list[Scan]], abdomen: Scan) -> Figures:
    for number, (part, slabs) in enumerate(wholes.items()):
        errors = []
        for seed, ct in enumerate(slabs, 100 * number):
            cbct, inside = scanned(ct, part, seed)
            errors.append(np.abs(model(cbct) - ct.values.clip(-1024, 3071))[inside].mean())
        yield f"Simulated: MAE, HU: {part}", float(np.mean(errors))
    for hu in (-400, 450):
        changed, region = probes.with_region(abdomen, hu)
        yield (
            f"  error of an even region of {hu} HU",
            model(scanned(changed, f"region{hu}", 0, True)[0])[region].mean() - hu,
        )
    changed, parts = probes.with_bolus_and_arm(abdomen)
    cbct = scanned(changed, "beside", 1, True)[0]
    for name, inside in parts.items():
        yield f"  MAE of the {name}, HU", np.abs(model(cbct) - changed.values)[inside].mean()


def with_the_best_fields(case: Path, wholes: dict[str, list[Scan]]) -> Figures:
    def error(cbct: Scan, inside: np.ndarray, ct: Scan) -> float:
        return float(np.abs(probes.best_fields(cbct, ct, inside) - ct.values.clip(-1024, 3071))[inside].mean())

    cbct, ct, mask = (read_scan(case / f"{name}.nii.gz") for name in ("cbct", "ct", "mask"))
    yield "real abdomen", error(cbct, mask.values > 0, ct)
    for number, (part, slabs) in enumerate(wholes.items()):
        yield part, float(np.mean([error(*scanned(ct, part, seed), ct) for seed, ct in enumerate(slabs, 100 * number)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, action="append", help="in place of the shipped ones")
    parser.add_argument("--pictures", type=Path, help="a folder for three planes of the real abdomen from each model")
    arguments = parser.parse_args()
    data, case = arguments.data, arguments.data / "cbct-ct-abdomen-deformed/fraction07"
    models: dict[str, Model] = {"uncorrected": lambda scan: scan.values, "water": lambda scan: 0.0 * scan.values}
    models |= {path.name: as_function(path) for path in [released_model(), *(arguments.model or map(Path, MODELS))]}

    wholes = {part: read_data(data, name) for part, name in UNSEEN.items()}
    slabs = {part: [slab(ct, at) for at in np.linspace(0.2, 0.8, SCANNERS)] for part, ct in wholes.items()}
    phantom = read_data(data, "catphan-cbct")
    middle = catphan.find_inserts(phantom)[0]
    phantom = cropped(phantom, (slice(0, None), slice(0, None), slice(middle - 3, middle + 4)))
    cts = {part: slab(ct) for part, ct in wholes.items()}

    print(processor(), f"{'':48}" + "".join(f"{name:>13}" for name in models), sep="\n")
    for measure in (
        lambda model: on_the_real_abdomen(model, case),
        lambda model: on_correct_scans(model, cts, phantom),
        lambda model: on_simulated_scans(model, slabs, cts["abdomen"]),
    ):
        with np.errstate(invalid="ignore"):  # water has no edges to measure
            for row in zip(*map(measure, models.values()), strict=True):
                print(f"{row[0][0]:48}" + "".join(f"{value:13.1f}" for _, value in row), flush=True)
    floors = ", ".join(f"{name} {error:.1f}" for name, error in with_the_best_fields(case, slabs))
    print(f"MAE with the smooth fields that fit the true CT, HU: {floors}")
    if arguments.pictures:
        cbct, ct = (read_scan(case / f"{name}.nii.gz") for name in ("cbct", "ct"))
        results = {name: model(cbct) for name, model in models.items() if name != "water"}
        draw_planes(results | {"CT": ct.values}, ct.spacing_mm, arguments.pictures)


if __name__ == "__main__":
    main()
