"""Whether QA fails what is wrong, and nothing that is right.

Usage: python benchmarks/planted_faults.py SOURCE ... [--model DIR] [--other CT] [--verbose]

Each SOURCE is a case's folder, or a scan. Its good images are its true CT, if it has one, and the --model's
result. Each fault is planted in each good image. Another patient is the next source's image, or else --other, moved to
this patient's place.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Compose
from scipy import ndimage

from synthct import jobs
from synthct.anatomy.body import outline_body
from synthct.anatomy.calibration import looks_like_ct
from synthct.cohort import find_cases
from synthct.geometry import Scan
from synthct.io.scans import read_scan
from synthct.model_files import find_model
from synthct.qa import VERDICTS, reasons
from synthct.qa.assessment import assess
from synthct.tolerances import Tolerances
from synthct.transforms.reading import source_reading
from synthct.transforms.tensors import Data, as_scan, as_tensor

SHIFT_MM, OFFSET_HU, SLAB_MM = 5.0, 100, 9.0
AXES = ("left to right", "front to back", "head to feet")


def centre_of(scan: Scan) -> np.ndarray:
    return scan.affine @ (*ndimage.center_of_mass(scan.values > -500), 1)


def planted(good: Scan, other: Scan | None) -> Iterator[tuple[str, Scan]]:
    """Flips are about the body's own middle, and offsets lie in the body alone, which makes them harder to find."""
    hu, body, centre = good.values, outline_body(good), centre_of(good)
    for axis, name in enumerate(AXES):
        flipped = Scan(np.flip(hu, axis), good.affine.copy())
        flipped.affine[:, 3] += centre - centre_of(flipped)
        yield f"Flipped {name}", flipped
    for axis, name in enumerate(AXES):
        for sign in (-1, 1):
            shifted = Scan(hu, good.affine.copy())
            shifted.affine[:3, 3] += sign * SHIFT_MM * good.affine[:3, axis] / good.spacing_mm[axis]
            yield f"Shifted by 5 mm, {name}", shifted
    for offset in (-OFFSET_HU, OFFSET_HU):
        yield f"An offset of {offset:+} HU", Scan(hu + np.float32(offset) * body, good.affine)
    yield "All water", Scan(np.where(body, np.float32(0), hu), good.affine)
    middle = np.median(np.flatnonzero(body.any(axis=(0, 1))))
    slab = np.abs(np.arange(hu.shape[2]) - middle) * good.spacing_mm[2] <= SLAB_MM / 2
    for name, value in (("air", -1000), ("water", 0)):
        yield f"A slab of 9 mm blanked to {name}", Scan(np.where(slab & body, np.float32(value), hu), good.affine)
    if other is not None:
        moved = Scan(other.values, other.affine.copy())
        moved.affine[:, 3] += centre - centre_of(other)
        yield "Another patient", moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+", metavar="SOURCE")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--other", type=Path, metavar="CT")
    parser.add_argument("--verbose", action="store_true", help="give the figures of every image")
    arguments = parser.parse_args()

    goods: list[tuple[str, Path, str, Data, list[dict[str, Any]], Scan]] = []
    for path in arguments.sources:
        files = find_cases(path, "cbct", "mr")[0].files if path.is_dir() else {}
        source = files.get("cbct") or files.get("mr") or path
        modality = "cbct" if looks_like_ct(read_scan(source).oriented()) else "mr"
        data = Compose(source_reading(modality))({"image": source})
        if "ct" in files:
            goods.append(("true CT", path, modality, data, [], read_scan(files["ct"]).oriented()))
        if arguments.model:
            made = jobs.component("predictor", modality, [arguments.model], "weighted", {})({"image": source})
            models = [find_model(arguments.model, modality)[1]]
            goods.append(("result", path, modality, made, models, as_scan(made["pred"]).oriented()))

    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for number, (kind, path, modality, data, models, good) in enumerate(goods):
        others = (one[-1] for one in goods[number:] + goods if one[0] == kind and one[1] != path)
        other = read_scan(arguments.other).oriented() if arguments.other else next(others, None)
        for fault, scan in (("No fault", good), *planted(good, other)):
            found = assess(data | {"pred": as_tensor(scan)}, modality, models, Tolerances())
            counts[kind, fault][found.verdict] += 1
            if arguments.verbose or (found.verdict == "fail") == (fault == "No fault"):
                figures = {k: round(float(v), 2) for one in found.findings for k, v in one.figures.items()}
                print(
                    f"  {path.name}, {kind}, {fault}: {found.verdict} {reasons(found.findings)} {found.part} {figures}",
                    flush=True,
                )
    for (kind, fault), verdicts in counts.items():
        print(f"{kind}, {fault}:", ", ".join(f"{verdicts[name]} {name}" for name in VERDICTS))


if __name__ == "__main__":
    main()
