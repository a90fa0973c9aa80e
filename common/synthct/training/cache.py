"""Each case decoded and preprocessed once, into files that are then read a slice at a time."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from synthct.distributed import is_leader, own_items, shared_out
from synthct.errors import Refusal, plain_errors
from synthct.files import read_json, write_json, written_whole
from synthct.training.patients import Source

FULL_SCALE = np.iinfo(np.uint16).max  # 0..1 is stored in steps of about 1/16 HU
FEWEST_PIXELS_MM2 = 400.0  # a slice with less to learn from is not used

Prepared = tuple[dict[str, np.ndarray], dict[str, Any]]  # arrays by file name, and facts that JSON can hold


@dataclass(frozen=True)
class CachedCase:
    """Some of a cached case's slices."""

    name: str
    folder: Path
    is_paired: bool
    slices: list[Any]

    def only(self, chosen: np.ndarray) -> Self:
        return replace(self, slices=np.array(self.slices, dtype=int)[chosen].tolist())


def build_cache(
    folder: Path, sources: Sequence[Source], settings: Callable[[Source], Any], prepare: Callable[[Source], Prepared]
) -> list[tuple[Path, dict[str, Any]]]:
    """Each source's folder and facts. All bad cases are found in one pass, and refused together.

    Args:
        settings: All that the result depends on besides the files. A case that is cached with the same is not read.
    """
    bar = tqdm(
        total=len(own_items(sources)), desc="preparing", unit="case", disable=len(sources) < 2 or not is_leader()
    )

    def cached(source: Source) -> tuple[Path, dict[str, Any]] | str:
        key = json.dumps([source.hashes, settings(source)])
        entry = folder / hashlib.sha256(key.encode()).hexdigest()[:16] / "entry.json"
        try:
            if not entry.exists():
                with plain_errors(source.place):
                    _write(entry, *prepare(source))
            return entry.parent, read_json(entry)
        except Refusal as refusal:
            return str(refusal)
        finally:
            bar.update()

    with bar:
        outcomes = shared_out(cached, sources)
    if problems := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        raise Refusal("\n".join(dict.fromkeys(problems)))
    return [outcome for outcome in outcomes if not isinstance(outcome, str)]


def packed(values: np.ndarray) -> np.ndarray:
    return np.rint(values.clip(0, 1) * FULL_SCALE).astype(np.uint16)


def _write(entry: Path, arrays: Mapping[str, np.ndarray], facts: dict[str, Any]) -> None:
    for name, array in arrays.items():
        with written_whole(entry.with_name(f"{name}.npy"), "partial.npy") as staged:
            np.save(staged, array)
    write_json(entry, facts)
