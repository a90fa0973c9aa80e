"""Whether QA finds local faults of 10 ml, and leaves good images alone.

Usage: python benchmarks/local_faults.py DATA [--tuning] [--only cbct|mr] [--rounds N] [--verbose]

The limits were set on the scans of --tuning, and the others measure them. The good images are the shipped models'
results, and the true CTs of simulated scans. Each round plants one fault of each kind in each, at random places. A
fault counts as found if the report marks a place within 25 mm of its middle.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from shipped_model import read_data, scanned
from synthct import jobs, qa
from synthct.anatomy.masks import widened
from synthct.geometry import LPS_TO_RAS, Scan, bounding_box, cropped
from synthct.io.scans import write_scan
from synthct.logs import quietly
from synthct.qa.assessment import assess
from synthct.simulation.subject import Subject
from synthct.tolerances import Tolerances
from synthct.transforms.tensors import Data, as_axial, as_tensor

FAULT_ML, NEAR_MM, APART_MM, SLAB_MM = 10.0, 25.0, 55.0, 60.0
LOCAL_CHECKS = {
    *("outline", "bone in place", "gas", "soft tissue in place", "detail", "soft tissue", "metal"),
    *("skull", "brain", "eyes", "spine", "signal void", "face and neck"),
}
# Real scans, and CTs to simulate one from, with the heights of the slabs.
CBCT = {
    "tuning": {
        "cbct-ct-abdomen/fraction02/cbct.nii.gz": None,
        "ct-body/1PA038.nii.gz": [0.4],
        "ct-body/thorax.nii.gz": [0.6],
        "ct-body/abdomen-kits.nii.gz": [0.6],
        "ct-body/pelvis003.nii.gz": [0.35],
        "ct-head/1BB026.nii.gz": [0.3],
    },
    "test": {
        "cbct-ct-abdomen/fraction07/cbct.nii.gz": None,
        "ct-body/1PA022.nii.gz": [0.35, 0.65],
        "ct-body/breast-flt013.nii.gz": [0.5],
        "ct-body/thorax-breast.nii.gz": [0.3, 0.7],
        "ct-body/abdomen-flt001.nii.gz": [0.5],
        "ct-head/1BC047.nii.gz": [0.5],
        "ct-body/pelvis002.nii.gz": [0.3, 0.6],
        "ct-body/1PA009.nii.gz": [0.5],
    },
}
MR = {
    "tuning": ["mr-head/IXI01[2-5]*", "ct-head/1BB00*", "ct-head-neck/visible-female*"],
    "test": ["mr-head/IXI097*", "mr-head/IXI10[245]*", "mr-head/IXI12[67]*", "ct-head/1BA0[19]*", "ct-head/1BC047*"],
}


def drawn_mr(ct: Scan) -> Scan:
    """A T1 as plain as can be, whose true CT is known: bright fat, grey tissue, and dark bone and air."""
    hu = ndimage.gaussian_filter(ct.values, 1 / ct.spacing_mm)
    signal = np.interp(hu, [-500, -120, -60, 20, 150, 300, 700], [0, 900, 900, 450, 450, 300, 30])
    noise = np.random.default_rng(0).normal(0, 25, (2, *signal.shape))
    return Scan(np.hypot(signal + noise[0], noise[1]).astype(np.float32), ct.affine)


def sources(data: Path, modality: str, side: str) -> Iterator[tuple[str, Scan, Scan | None]]:
    """Each with its name and its true CT, if that is known."""
    if modality == "mr":
        for path in (path for pattern in MR[side] for path in sorted(data.glob(pattern))):
            scan = read_data(data, str(path.relative_to(data)))
            yield (path.name, scan, None) if path.name.startswith("IXI") else (path.name, drawn_mr(scan), scan)
        return
    for number, (name, heights) in enumerate(CBCT[side].items()):
        scan = read_data(data, name)
        if heights is None:
            yield name, scan, None
        for index, height in enumerate(heights or []):
            middle, half = int(np.quantile(Subject.of(scan).filled_slices(), height)), SLAB_MM / 2 / scan.spacing_mm[2]
            ct = cropped(
                scan, (slice(0, None), slice(0, None), slice(max(0, middle - round(half)), middle + round(half)))
            )
            yield (
                f"{name} at {height}",
                scanned(ct, f"local-{Path(name).name}-{height}", 100 * (side == "test") + 10 * number + index)[0],
                ct,
            )


def good_images(data: Path, modality: str, side: str) -> Iterator[tuple[str, str, Data, Scan]]:
    """The kind and name of each, with its source as the check takes it."""
    with quietly():
        predictor = jobs.component("predictor", modality, [], settings={"qa": False})
    for name, source, ct in sources(data, modality, side):
        with tempfile.TemporaryDirectory() as scratch, quietly():
            write_scan(path := Path(scratch, "scan.nii"), source)
            made = predictor({"image": path})
        if ct is None or modality == "cbct":
            yield f"result of a {'simulated' if ct else 'real'} scan", name, made, as_axial(made["pred"])
        if ct is not None:
            yield "true CT of a simulated scan", name, made, ct


def kinds_of_fault(
    hu: np.ndarray, body: np.ndarray, spacing: np.ndarray, modality: str
) -> dict[str, tuple[np.ndarray, np.ndarray, object]]:
    """Where each may be centred, the voxels that it may change, and their new HU."""
    deep, soft, bone = ~widened(~body, 15, spacing), body & (np.abs(hu) < 150), body & (hu > 200)
    kinds: dict[str, tuple[np.ndarray, np.ndarray, object]] = {
        "invented bone": (soft & deep, soft, 600),
        "invented gas": (soft & deep, soft, -1000),
    }
    if modality == "mr":
        top = np.flatnonzero(body.any(axis=(0, 1)))[-1]
        vault = bone & ((top - np.arange(hu.shape[2])) * spacing[2] < 65)
        return kinds | {"a hole in the skull": (vault, bone, 40)}
    gas, blurred = body & (hu < -500), ndimage.gaussian_filter(np.where(body, hu, 0), 8 / spacing)
    return kinds | {
        "lost bone": (bone, bone, 40),
        "filled gas": (gas & deep, gas, 0),
        "tissue 100 HU denser": (soft & deep, soft, hu + 100),
        "tissue 100 HU lighter": (soft & deep, soft, hu - 100),
        "lost detail": (deep & (np.abs(hu - blurred) > 150), body, blurred),
        "a bite out of the skin": (soft & widened(~body, 3, spacing), body, -1000),
    }


def planted(
    good: Scan, kinds: dict, taken: list[np.ndarray], random: np.random.Generator
) -> tuple[Scan, dict[str, np.ndarray]]:
    """With the middle of each fault, in DICOM's coordinates. A kind for which there is no room is left out."""
    hu, to_lps = good.values.astype(np.float32), LPS_TO_RAS @ good.affine
    middles: dict[str, np.ndarray] = {}
    count = round(1000 * FAULT_ML / good.spacing_mm.prod())
    for kind in random.permutation(list(kinds)):
        centres, changeable, new = kinds[kind]
        for centre in random.permutation(np.argwhere(centres))[:40]:
            marked = np.zeros_like(centres)
            marked[tuple(centre)] = True
            box = bounding_box(marked, 26 / good.spacing_mm)
            voxels = np.argwhere(changeable[box]) + np.array([part.start for part in box])
            distances = np.linalg.norm((voxels - centre) * good.spacing_mm, axis=1)
            if (distances < 26).sum() < count:
                continue
            voxels = voxels[np.argsort(distances)[:count]]
            middle = (to_lps @ (*voxels.mean(axis=0), 1))[:3]
            if all(np.linalg.norm(middle - other) > APART_MM for other in (*taken, *middles.values())):
                hu[tuple(voxels.T)] = np.broadcast_to(new, hu.shape)[tuple(voxels.T)]
                middles[str(kind)] = middle
                break
    return Scan(hu, good.affine), middles


def marked_places(findings: list[qa.Finding]) -> list[np.ndarray]:
    return [np.array(place.centre_mm) for finding in qa.concerns(findings) for place in finding.places]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", choices=("cbct", "mr"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--verbose", action="store_true", help="tell each alarm and each miss")
    arguments = parser.parse_args()
    random, tell = np.random.default_rng(0), print if arguments.verbose else lambda *_: None

    for modality in [arguments.only] if arguments.only else ("cbct", "mr"):
        found: dict[str, list[bool]] = defaultdict(list)
        verdicts: dict[str, Counter[str]] = defaultdict(Counter)
        for kind, name, made, good in good_images(arguments.data, modality, "tuning" if arguments.tuning else "test"):
            findings = assess(made | {"pred": as_tensor(good)}, modality, [], Tolerances()).findings
            verdicts[f"{kind}, by the local checks"][
                qa.worst([one for one in findings if one.check in LOCAL_CHECKS])
            ] += 1
            verdicts[f"{kind}, by all checks"][qa.worst(findings)] += 1
            tell(
                f"{name}, {kind}:", *(f"\n    {one.verdict}, {one.check}: {one.text}" for one in qa.concerns(findings))
            )
            body = as_axial(made["mask"]).values & as_axial(made["outline"]).values
            kinds = kinds_of_fault(good.values, body, good.spacing_mm, modality)
            for _ in range(arguments.rounds):
                faulty, middles = planted(good, kinds, marked_places(findings), random)
                places = marked_places(assess(made | {"pred": as_tensor(faulty)}, modality, [], Tolerances()).findings)
                for fault, middle in middles.items():
                    found[fault].append(any(np.linalg.norm(place - middle) < NEAR_MM for place in places))
                    if not found[fault][-1]:
                        tell(f"    missed: {fault} at {middle.round()}")
        print(modality.upper())
        for kind, counts in sorted(verdicts.items()):
            print(f"  No fault, {kind}:", ", ".join(f"{counts[name]} {name}" for name in qa.VERDICTS))
        everything = [hit for hits in found.values() for hit in hits]
        for fault, hits in [*sorted(found.items()), ("all faults", everything)]:
            print(f"  {fault}: {sum(hits)} of {len(hits)} found", flush=True)


if __name__ == "__main__":
    main()
