"""One prepared case on disk."""

import logging
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from synthct import __version__
from synthct.checks import check_format_version
from synthct.devices import respect_cpu_quota
from synthct.errors import FailedCheck, Refusal, plain_errors
from synthct.files import check_output_folder, folder_written_whole, read_json, write_json, written_whole
from synthct.geometry import Scan
from synthct.io.scans import write_scan
from synthct.preparation.places import RECORD
from synthct.preparation.transforms import PAIR, pairing
from synthct.registration.quality import Quality
from synthct.report.figures import draw_overlay
from synthct.transforms.load import locate
from synthct.transforms.tensors import Data, as_scan

FORMAT_VERSION = 1
PICTURE = "overlay.png"

logger = logging.getLogger(__name__)


def read_record(folder: Path) -> dict[str, Any] | None:
    if not (folder / RECORD).is_file():
        return None
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or "fingerprints" not in record:
        raise Refusal(f"{folder / RECORD} does not describe a prepared case. Remove it, or choose another folder.")
    check_format_version(folder / RECORD, record.get("format_version"), FORMAT_VERSION)
    return record


def _files_of(modality: str, is_set_aside: bool = False) -> list[str]:
    return [RECORD, PICTURE, *(f"{role}.nii.gz" for role in (modality, "ct", "mask") if not is_set_aside)]


def fingerprints_of(inputs: Data) -> dict[str, str]:
    """Hashes of the two scans' voxels, which tell a case again without naming anyone."""
    return {key: locate(inputs, key).read().fingerprint for key in ("image", "ct")}


@dataclass(frozen=True)
class Preparer:
    """Makes cases with one set of settings."""

    modality: str
    deface: bool = False
    deformable: bool = False
    min_quality: float | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        respect_cpu_quota()
        pairing(self.modality, min_quality=self.min_quality)  # refuses a bad setting

    def __call__(self, inputs: Data, fingerprints: dict[str, str], folder: Path) -> list[str]:
        """Prepare a case unless it is there already, and print the outcome. Returns why it is set aside, if it is."""
        if fingerprints["image"] == fingerprints["ct"]:
            raise Refusal(f"{inputs['ct']} is the very scan that it is to be paired with. Give the planning CT.")
        settings = {"modality": self.modality, "deface": self.deface, "deformable": self.deformable}
        record = read_record(folder) or {}
        written = _files_of(record["settings"]["modality"], bool(record["set_aside"])) if record else []
        is_same = record.get("fingerprints") == fingerprints and not self.overwrite
        is_in_use = is_same and not record["set_aside"]  # the user may have corrected its files
        if is_in_use:
            self._check_agrees(folder, record, settings)
        is_alike = is_in_use or (
            is_same and (record["settings"], record["min_quality"]) == (settings, self.min_quality)
        )
        if is_alike and all((folder / name).is_file() for name in written):
            logger.info(f"{folder} was done before.")
        else:
            check_output_folder(folder, self.overwrite or is_same, (inputs["image"], inputs["ct"]))
            others = [path for path in folder.glob("*") if path.name not in written]
            for path in others:
                if path.name in _files_of(self.modality):
                    raise Refusal(f"{path} is in the way, and synthct did not write it. Choose another folder.")
            if is_in_use:
                self._restore(inputs, folder, record, written)
            else:
                record = {
                    "format_version": FORMAT_VERSION,
                    "synthct_version": __version__,
                    "fingerprints": fingerprints,
                }
                with folder_written_whole(folder, others) as staged:
                    record = self._prepare(
                        inputs, staged, record | {"settings": settings, "min_quality": self.min_quality}
                    )
        verdict = f"SET ASIDE, since {' and '.join(record['set_aside'])}. " * bool(record["set_aside"])
        print(f"{folder}: {verdict}{record['registration']['summary']}", flush=True)
        return list(record["set_aside"])

    def _check_agrees(self, folder: Path, record: dict[str, Any], settings: dict[str, Any]) -> None:
        if record["settings"] != settings:
            raise Refusal(f"{folder} was prepared with other settings. Pass --overwrite to do it again.")
        is_another_bar = self.min_quality not in (None, record["min_quality"])
        if is_another_bar and (faults := Quality(**record["registration"]["quality"]).faults(self.min_quality)):
            raise Refusal(
                f"{folder} is finished and is kept, but this --min-quality would set it aside, since "
                f"{' and '.join(faults)}. Remove it, or pass --overwrite to do all again."
            )

    def _restore(self, inputs: Data, folder: Path, record: dict[str, Any], names: list[str]) -> None:
        """Make a finished case's missing files again, and leave the others."""
        with tempfile.TemporaryDirectory() as scratch:
            replace(self, min_quality=0)._prepare(inputs, Path(scratch), record)
            for name in names:
                if not (folder / name).exists():
                    with written_whole(folder / name) as staged:
                        shutil.copyfile(Path(scratch, name), staged)

    def _prepare(self, inputs: Data, folder: Path, record: dict[str, Any]) -> dict[str, Any]:
        """Into an empty folder."""
        with plain_errors():
            data = pairing(self.modality, self.deface, self.deformable, self.min_quality)(inputs)
        image, ct, mask = (as_scan(data[key]) for key in PAIR)
        registration = dict(data["registration"])
        faults = registration.pop("faults") or ["the scans share no body"] * (not mask.values.any())
        record = record | {"registration": registration, "truncation": data["truncation"], "set_aside": faults}

        write_json(folder / RECORD, record)
        # After a bad registration, the face may not be where it was removed.
        title = "SET ASIDE. " * bool(faults) + registration["summary"]
        draw_overlay(folder / PICTURE, image, ct, mask, self.modality, title, not (faults and self.deface))
        if not faults:
            air = np.float32(0 if self.modality == "mr" else -1000)
            scans = {
                self.modality: np.where(np.isfinite(image.values) & (image.values >= -1024), image.values, air),
                "ct": np.rint(ct.values).clip(-1024, 32767).astype(np.int16),
                "mask": mask.values.astype(np.uint8),
            }
            for role, values in scans.items():
                write_scan(folder / f"{role}.nii.gz", Scan(values, image.affine))
        return record


def prepare_case(inputs: Data, folder: Path, preparer: Preparer) -> None:
    """``inputs`` has the paths ``image`` and ``ct``, and perhaps a choice of series for each."""
    if preparer(inputs, fingerprints_of(inputs), folder):
        raise FailedCheck(
            f"The case is set aside, and has no scans to train on. Look at {folder / PICTURE}: "
            "if the registration is right, lower --min-quality."
        )
