"""Files that are written whole or not at all."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise Refusal(f"{path} cannot be written: {parent} is not a writable folder. Choose another place.")


@contextmanager
def written_whole(path: Path, staged_name: str = "partial") -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` in one step, once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=path.parent) as folder:
        staged = Path(folder) / staged_name
        try:
            yield staged
            with staged.open("rb+") as file:
                os.fsync(file.fileno())
        except (OSError, RuntimeError) as error:  # torch and ITK report a full disk as RuntimeError
            reason = str(error).strip().splitlines()[-1]
            raise Refusal(f"{path} could not be written ({reason}). Check the free space.") from None
        staged.replace(path)


def write_json(path: Path, content: Any) -> None:
    with written_whole(path) as staged:
        staged.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise Refusal(f"{path} is not valid JSON: {error}. Correct it, or restore it from a copy.") from None
