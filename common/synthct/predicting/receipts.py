"""What each of a cohort's results was made from, so that a later run can skip it without keeping a stale one."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from synthct import __version__
from synthct.errors import Refusal
from synthct.files import read_json, sha256, write_json
from synthct.io.folders import walk
from synthct.io.scans import read_scan

RECEIPT = "sct_receipt.json"


@dataclass(frozen=True)
class Receipt:
    """It lies beside the result, and names nobody.

    Attributes:
        digest: Of all that the result depends on.
        verdict: That of an earlier run which finished this very work.
        may_replace: What is there may go, as when that run was killed while it wrote.
    """

    path: Path
    digest: str
    verdict: str | None = None
    may_replace: bool = False

    @classmethod
    def of(cls, output: Path, causes: Mapping[Any, Any], overwrite: bool) -> Self:
        path, digest = output.with_name(RECEIPT), _digest([__version__, causes])
        if overwrite or not path.is_file():
            return cls(path, digest, may_replace=overwrite)
        earlier = read_json(path)
        if earlier.get("made_from") == digest:
            if not (earlier["verdict"] and (result := path.parent / earlier["result"]).exists()):
                return cls(path, digest, may_replace=True)
            if _digest(result) == earlier["result_digest"]:
                return cls(path, digest, earlier["verdict"])
        if output.exists():
            raise Refusal(
                f"{output} exists, and was not made from this scan, model and settings. "
                "Choose another folder, or pass --overwrite true."
            )
        return cls(path, digest)

    def write(self, verdict: str | None = None, result: Path | None = None) -> None:
        """Without a verdict, it says that writing has begun."""
        about = {"result": result and result.relative_to(self.path.parent).as_posix(), "result_digest": _digest(result)}
        write_json(self.path, {"made_from": self.digest, "verdict": verdict, **about})


def _digest(value: object) -> str:
    """A path stands for its contents."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_contents).encode()).hexdigest()


def _contents(value: object) -> object:
    if not isinstance(value, Path):
        return str(value)
    try:
        if value.is_dir():
            return [file for _, _, files in walk(value) for file in files]
        return read_scan(value).fingerprint if value.suffix.lower() in (".mhd", ".nhdr") else sha256(value)
    except (OSError, Refusal):
        return None  # that case alone is refused, when its turn comes
