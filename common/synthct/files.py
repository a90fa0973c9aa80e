"""Files that are written whole or not at all."""

import csv
import hashlib
import io
import json
import os
import shutil
import signal
import threading
import uuid
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from synthct.errors import Refusal

STAGING_PREFIX = ".synthct-"


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if path.is_dir():
        raise Refusal(f"{path} is a folder. Name a file.")
    if path.exists():
        if any(source and source.exists() and path.samefile(source) for source in inputs):
            raise Refusal(f"{path} is one of the inputs. Choose another name for the output.")
        if not overwrite:
            raise Refusal(f"{path} exists. Choose another name, or pass --overwrite.")
    _check_parent(path)


def check_output_folder(path: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """The same for a folder that is replaced as a whole. An empty one counts as absent."""
    folder = path.resolve()
    if folder.exists():
        if not folder.is_dir():
            raise Refusal(f"{path} is a file. Name a folder.")
        if any(source and source.resolve().is_relative_to(folder) for source in inputs):
            raise Refusal(f"{path} is or holds one of the inputs. Choose another folder for the output.")
        if os.path.ismount(folder) or Path.cwd().is_relative_to(folder):
            raise Refusal(f"{path} is a drive or the working folder, and cannot be replaced. Name a new folder in it.")
        if any(entry.is_dir() for entry in folder.iterdir()):
            raise Refusal(f"{path} exists and holds other folders. Name a new folder.")
        if any(folder.iterdir()) and not overwrite:
            raise Refusal(f"{path} exists and is not empty. Choose another name, or pass --overwrite.")
    _check_parent(folder)


def _check_parent(path: Path) -> None:
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise Refusal(f"{path} cannot be written: {parent} is not a writable folder. Choose another place.")


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a new hidden folder beside ``path``, which is removed afterwards."""
    # Not tempfile's: on Windows its folders are private, and a file stays so when it is moved out.
    folder = path.with_name(STAGING_PREFIX + uuid.uuid4().hex[:8])
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def written_whole(path: Path, staged_name: str = "partial") -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` in one step, once the block has ended well."""
    with scratch_beside(path) as scratch:
        staged = scratch / staged_name
        try:
            yield staged
            with staged.open("rb+") as file:
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:  # torch and ITK report a full disk as RuntimeError
            raise _not_written(path, error) from None
        staged.replace(path)


@contextmanager
def folder_written_whole(path: Path, kept: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of ``path``, with the ``kept`` files, once the block has ended well.

    What a killed process left in the scratch place is cleared by the next, which first puts the old folder back.
    """
    folder = path.resolve()
    scratch = folder.with_name(STAGING_PREFIX + folder.name)
    staged, old = scratch / "new", scratch / "old"

    def clear() -> None:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (staged, old):
            shutil.rmtree(leftover, ignore_errors=True)

    try:
        with terminating_cleanly(), FileLock(scratch / "lock", timeout=0):
            try:
                clear()
                staged.mkdir()
                yield staged
                for file in staged.iterdir():
                    with file.open("rb+") as stream:
                        os.fsync(stream.fileno())
                for file in kept:
                    if (staged / file.name).exists():
                        raise Refusal(f"{file} is in the way, and synthct did not write it. Choose another folder.")
                    shutil.copy2(file, staged / file.name, follow_symlinks=False)
                if folder.exists():
                    shutil.copymode(folder, staged)
                    folder.rename(old)
                staged.rename(folder)
            finally:
                clear()
    except Timeout:
        raise Refusal(f"Another process is writing {path}. Wait for it, or choose another name.") from None
    except (OSError, RuntimeError) as error:
        raise _not_written(path, error) from None
    finally:
        if not staged.exists() and not old.exists():
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def terminating_cleanly() -> Iterator[None]:
    """Let a request to terminate unwind as Ctrl-C does. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _not_written(path: Path, error: Exception) -> Refusal:
    reason = getattr(error, "strerror", None) or str(error).strip().splitlines()[-1]
    return Refusal(f"{path} could not be written ({reason.splitlines()[0]}). Check the free space.")


def write_json(path: Path, content: Any) -> None:
    with written_whole(path) as staged:
        staged.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A table in which no text is a formula to a spreadsheet."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.6f}"
        return "'" * str(value).lstrip().startswith(("=", "+", "-", "@")) + str(value)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


@contextmanager
def opened(path: Traversable) -> Iterator[Any]:
    """A file's bytes as a stream. It may lie in a zip."""
    try:
        with path.open("rb") as stream:
            yield stream
    except (zipfile.BadZipFile, zlib.error):
        raise Refusal(f"{path} is damaged. Copy or download the zip again.") from None


def read_bytes(path: Traversable) -> bytes:
    with opened(path) as stream:
        return bytes(stream.read())


def sha256(path: Traversable) -> str:
    with opened(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_json(path: Traversable) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(content := dict(pairs)) < len(pairs):
            raise ValueError(f"it has {Counter(name for name, _ in pairs).most_common(1)[0][0]} twice")
        return content

    try:
        return json.loads(read_bytes(path), object_pairs_hook=once_each)
    except ValueError as error:
        raise Refusal(f"{path} is not valid JSON: {error}. Correct it, or restore it from a copy.") from None
