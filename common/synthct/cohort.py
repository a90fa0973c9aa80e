"""Finding cases: one case's folder, a folder of cases, or a SynthRAD download."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from synthct.errors import Refusal
from synthct.io.formats import scan_stem, scan_suffix

ROLES = ("cbct", "mr", "ct", "mask")
NOT_CASES = {"overview", "overviews", "__macosx"}


@dataclass(frozen=True)
class Case:
    """One folder's scans by role. ``name`` is the folder's, with its parents' in front where names repeat."""

    name: str
    folder: Path
    files: dict[str, Path]

    def inputs(self, **roles: str) -> dict[str, Path]:
        """The files that it has of the given roles, under the given keys."""
        return {key: self.files[role] for key, role in roles.items() if role in self.files}


def scans_below(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder under ``root`` with its scan files, in a fixed order and without litter. Links are followed."""
    if not root.is_dir():
        raise Refusal(f"{root} is not a folder. Check the path.")

    def fail(error: OSError) -> None:
        raise error

    for name, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        if name != str(root) and folder.resolve() in {above.resolve() for above in folder.absolute().parents}:
            subfolders.clear()  # a link to a folder above itself
            continue
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith(".") and sub.lower() not in NOT_CASES)
        yield folder, [folder / file for file in sorted(files) if not file.startswith(".") and scan_suffix(Path(file))]


def find_cases(root: Path, *wanted: str) -> list[Case]:
    """The folders under ``root`` that hold a scan named for one of the ``wanted`` roles. None is a refusal."""
    found = {}
    for folder, scans in scans_below(root):
        files: dict[str, Path] = {}
        for path in scans:
            if (role := scan_stem(path).lower()) in ROLES and files.setdefault(role, path) != path:
                raise Refusal(f"{folder} holds both {files[role].name} and {path.name}. Keep one of them.")
        if files.keys() & set(wanted):
            found[folder] = files
    if not found:
        names = " or ".join(f"{role}.nii.gz" for role in wanted)
        raise Refusal(f"{root} holds no cases. Each case is a folder with {names} (or .nii, .mha, .mhd, .nrrd).")

    names_by_folder = {folder: Path(os.path.abspath(folder)).name for folder in found}  # noqa: PTH100 (keeps links)
    if max(Counter(name.casefold() for name in names_by_folder.values()).values()) > 1:
        names_by_folder |= {folder: folder.relative_to(root).as_posix() for folder in found if folder != root}
    return [Case(names_by_folder[folder], folder, files) for folder, files in found.items()]
