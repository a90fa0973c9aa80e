"""Which format a path names. Free of heavy imports, so that a bad path is refused at once."""

from pathlib import Path

from synthct.errors import Refusal
from synthct.io.folders import is_dicom

DICOM = "DICOM"
NIFTI = (".nii.gz", ".nii")
METAIMAGE = (".mha", ".mhd")
NRRD = (".nrrd", ".nhdr")
READABLE = NIFTI + METAIMAGE + NRRD
# A header with its voxels in a second file cannot be written in one step.
WRITABLE = (".nii.gz", ".nii", ".mha", ".nrrd")
ARCHIVES = (".zip", ".7z", ".tar", ".tgz", ".gz", ".xz")


def scan_suffix(path: Path) -> str | None:
    """The scan format's extension in lower case, or None for any other file."""
    return next((suffix for suffix in READABLE if path.name.lower().endswith(suffix)), None)


def scan_stem(path: Path) -> str:
    return path.name[: len(path.name) - len(scan_suffix(path) or "")]


def input_format(path: Path) -> str:
    """``DICOM``, or the extension to read ``path`` by, or a refusal."""
    if not path.exists():
        raise Refusal(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return DICOM
    if path.stat().st_size == 0:
        raise Refusal(f"{path} is empty (0 bytes). Copy or export it again.")
    if suffix := scan_suffix(path):
        return suffix
    if is_dicom(path):
        return DICOM
    remedy = "Unpack it first." if path.suffix.lower() in ARCHIVES else f"Name a folder, or {', '.join(READABLE)}."
    raise Refusal(f"{path} is not DICOM, nor a NIfTI, MetaImage or NRRD file. {remedy}")


def output_format(path: Path) -> str:
    """``DICOM``, or the extension to write ``path`` by, or a refusal."""
    return file_format(path) if scan_suffix(path) else DICOM


def file_format(path: Path) -> str:
    """The extension to write ``path`` by, as one file, or a refusal."""
    suffix = scan_suffix(path)
    if suffix is None or suffix not in WRITABLE:
        raise Refusal(f"{path} names no format that is written as one file. End the name in {', '.join(WRITABLE)}.")
    return suffix
