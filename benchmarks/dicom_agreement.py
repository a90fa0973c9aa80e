"""Every series under a folder, read by synthct, by dcm2niix and by plastimatch.

Usage: python benchmarks/dicom_agreement.py FOLDER

Each other reader is given one series' files alone. Padding, which synthct turns into air, is not compared.
"""

import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
from scipy import ndimage

from synthct.dicom.survey import survey
from synthct.errors import Refusal
from synthct.geometry import LPS_TO_RAS, Scan, on_same_voxels
from synthct.io.scans import read_scan


def read_with(program: str, series: Path) -> Scan | None:
    """What another reader makes of a folder. Of dcm2niix's several files, the last is the most corrected."""
    with tempfile.TemporaryDirectory() as scratch:
        commands = {
            "dcm2niix": ["-z", "n", "-b", "n", "-p", "n", "-f", "out", "-o", scratch, str(series)],
            "plastimatch": ["convert", "--input", str(series), "--output-img", f"{scratch}/out.nii"],
        }
        subprocess.run([program, *commands[program]], capture_output=True, check=False)
        images = [nib.Nifti1Image.from_filename(path) for path in Path(scratch).glob("*.nii")]
        volumes = [image for image in images if image.ndim == 3 and min(image.shape) > 1]
        image = max(volumes, key=lambda one: len(str(one.get_filename())), default=None)
        return None if image is None else Scan(np.array(image.get_fdata(dtype=np.float32)), image.affine)


def against_headers(scan: Scan, files: list[Path]) -> float:
    """The mean difference from the files' own pixels in the body, each taken where its header puts it."""
    differences = []
    for one in map(pydicom.dcmread, files):
        hu = pydicom.pixels.apply_modality_lut(one.pixel_array, one)
        rows, columns = np.nonzero(hu > -500)
        along_row, along_column = np.array(one.ImageOrientationPatient, dtype=float).reshape(2, 3)
        lps = np.outer(columns * one.PixelSpacing[1], along_row) + np.outer(rows * one.PixelSpacing[0], along_column)
        indices = nib.affines.apply_affine(np.linalg.inv(LPS_TO_RAS @ scan.affine), lps + one.ImagePositionPatient)
        found = ndimage.map_coordinates(scan.values.clip(-1024), indices.T, order=1, mode="nearest")
        differences.append(np.abs(found - hu[rows, columns]))
    return float(np.concatenate(differences).mean())


def comparison(ours: Scan, theirs: Scan | None, files: list[Path]) -> str:
    if theirs is None:
        return "no volume"
    if (values := on_same_voxels(theirs, ours)) is not None:
        return f"same voxels, values within {np.abs(values - ours.values)[values >= -1024].max():.2g}"
    own, other = (against_headers(scan, files) for scan in (ours, theirs))
    return f"another grid, {other:.0f} HU from the slices' own pixels, where synthct is {own:.0f}"


def main(root: Path) -> None:
    groups = defaultdict(list)
    for header in survey(root).headers:
        if header.get("Modality") in ("CT", "MR"):
            path = Path(str(header.filename))
            groups[path.parent.relative_to(root), header.SeriesNumber, header.SeriesInstanceUID].append(path)
    for (folder, number, _), files in groups.items():
        with tempfile.TemporaryDirectory() as scratch:
            for file in files:
                shutil.copy(file, scratch)
            try:
                ours = read_scan(Path(scratch))
                others = {name: read_with(name, Path(scratch)) for name in ("dcm2niix", "plastimatch")}
                result = "; ".join(f"{name}: {comparison(ours, theirs, files)}" for name, theirs in others.items())
            except Refusal as refusal:
                result = f"refused: {str(refusal).replace(scratch, 'it')}"
        print(f"{folder}, series {number}: {result}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
