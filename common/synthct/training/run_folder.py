"""A run's folder: claiming it, resuming in it, and never overwriting another run."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from synthct.errors import Refusal
from synthct.files import STAGING_PREFIX, check_output, read_json, write_json

RECORD, SPLIT, RESULT, CACHE, LOCK = "run.json", "split.json", "result.json", "cache", ".lock"
FREE_ON_RESUME = {
    *("resume", "minutes", "device", "workers", "mixed_precision", "micro_batch_size", "checkpointing"),
    *("checkpoint_seconds", "output_dir", "dataset_dir", "unlabelled_dir", "vgg_file", "split_file", "init_dir"),
    *("mr_dir", "ct_dir", "keep_failed", "simulation_dir", "bundle_root"),
}


class RunFolder:
    """Holds ``run.json`` with the settings, ``split.json``, a folder for each stage, and the final model.

    Attributes:
        record: The contents of ``run.json``. Its ``follows`` is the stage, from an earlier command,
            that this command's stages continue.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = {}

    def result(self, stage: str) -> dict[str, Any] | None:
        """The record of a stage that has finished."""
        path = self.path / stage / RESULT
        return read_json(path) if path.exists() else None

    def check(self, stages: Sequence[str], resume: bool) -> None:
        """Refuse a folder that cannot take this run, and change nothing."""
        if resume and not self.path.is_dir():
            raise Refusal(f"There is no run at {self.path} to resume. Check the path, or leave out --resume.")
        check_output(self.path / RECORD, overwrite=True)
        if not (self.path / RECORD).exists() and any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise Refusal(f"{self.path} is not empty, and is no run. Choose a new folder.")
        if (self.path / RECORD).exists() and not resume and any((self.path / stage).exists() for stage in stages[-1:]):
            raise self._taken()

    @contextmanager
    def claimed(self, stages: Sequence[str], settings: dict[str, Any], resume: bool) -> Iterator[dict[str, Any]]:
        """Hold the folder, and yield ``record``. If it is refused before any stage begins, the folder is as it was."""
        self.check(stages, resume)
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK).acquire(blocking=False)
        except Timeout:
            raise Refusal(f"Another process is training in {self.path}. Choose a new folder.") from None

        earlier = read_json(self.path / RECORD) if (self.path / RECORD).exists() else None
        try:
            with lock:
                self.record = self._plan(earlier, list(stages), settings, resume)
                for staged in (*self.path.glob(f"{STAGING_PREFIX}*"), *self.path.glob(f"*/{STAGING_PREFIX}*")):
                    shutil.rmtree(staged)  # left by a kill
                self.save_record()
                try:
                    yield self.record
                except Refusal:
                    if not any((self.path / stage).exists() for stage in stages):
                        self._restore(earlier)
                    raise
        finally:
            if not (self.path / RECORD).exists():
                with suppress(OSError):
                    (self.path / LOCK).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()

    def save_record(self) -> None:
        write_json(self.path / RECORD, self.record)

    def keep_split(self, split: dict[str, Any]) -> None:
        """Write the split down, or check that it is the one that the run began with."""
        path = self.path / SPLIT
        if not path.exists():
            write_json(path, split)
        elif _sides(read_json(path)) != _sides(split):
            raise Refusal(
                f"The data or its split differs from what {path} records. Give the same data, or start "
                "a new run with init_dir set to a stage of this one."
            )

    def drop_cache(self) -> None:
        shutil.rmtree(self.path / CACHE, ignore_errors=True)

    def _plan(
        self, earlier: dict[str, Any] | None, stages: list[str], settings: dict[str, Any], resume: bool
    ) -> dict[str, Any]:
        record = {"format_version": 1, "stages": stages, "follows": None, "settings": settings}
        if earlier is None:
            return record
        if resume:
            old = earlier["settings"]
            for key in sorted((old.keys() & settings.keys()) - FREE_ON_RESUME):
                if old[key] != settings[key]:
                    raise Refusal(
                        f"{self.path} was started with {key} = {json.dumps(old[key])}, not "
                        f"{json.dumps(settings[key])}. Resume with the same settings, or start a new run."
                    )
            return earlier | {"settings": settings}
        finished = all(self.result(stage) for stage in earlier["stages"])
        if not finished or len(stages) > 1 or (self.path / stages[0]).exists() or settings.get("init_dir"):
            raise self._taken()
        return record | {"follows": earlier["stages"][-1]}

    def _taken(self) -> Refusal:
        return Refusal(f"{self.path} holds a run already. Choose a new folder, or pass --resume to continue it.")

    def _restore(self, earlier: dict[str, Any] | None) -> None:
        self.drop_cache()
        if earlier is None:
            for name in (SPLIT, RECORD):
                (self.path / name).unlink(missing_ok=True)
        else:
            write_json(self.path / RECORD, earlier)


def _sides(split: dict[str, Any]) -> list[list[str]]:
    """Each side's file hashes, which stay the same when the data is moved."""
    return [
        sorted(json.dumps(split["cases"][name]["sha256"]) for name in split[side]) for side in ("train", "validation")
    ]
