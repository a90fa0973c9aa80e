"""Which format a path names. Free of heavy imports, so that a bad path is refused at once."""

from pathlib import Path

from synthct.errors import Refusal

NIFTI = (".nii.gz", ".nii")
METAIMAGE = (".mha", ".mhd")
NRRD = (".nrrd", ".nhdr")
READABLE = NIFTI + METAIMAGE + NRRD
# A header with its voxels in a second file cannot be written in one step.
WRITABLE = (".nii.gz", ".nii", ".mha", ".nrrd")


def scan_suffix(path: Path) -> str | None:
    """The scan format's extension in lower case, or None for any other file."""
    return next((suffix for suffix in READABLE if path.name.lower().endswith(suffix)), None)


def scan_stem(path: Path) -> str:
    return path.name[: len(path.name) - len(scan_suffix(path) or "")]


def input_suffix(path: Path) -> str:
    """The format to read ``path`` in, or a refusal."""
    if not path.exists():
        raise Refusal(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise Refusal(
            f"{path} is a folder, and this version does not read DICOM. Name a NIfTI, MetaImage or NRRD file. "
            "For a folder of cases, run the bundle's inference.yaml."
        )
    if (suffix := scan_suffix(path)) is None:
        raise Refusal(f"{path} is not a NIfTI, MetaImage or NRRD file. Name one that ends in {', '.join(READABLE)}.")
    if path.stat().st_size == 0:
        raise Refusal(f"{path} is empty (0 bytes). Copy or export it again.")
    return suffix


def output_suffix(path: Path) -> str:
    """The format to write ``path`` in, or a refusal."""
    suffix = scan_suffix(path)
    if suffix is None or suffix not in WRITABLE:
        raise Refusal(
            f"{path} names no format that this version writes (it does not write DICOM). "
            f"End the name in {', '.join(WRITABLE)}."
        )
    return suffix
