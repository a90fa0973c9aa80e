"""From HU to density or stopping power: our generic curves, and a site's own as it has saved them."""

import csv
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from synthct.errors import Refusal

LARGEST_FILE = 1_000_000
HEADINGS = {  # what a column may be called, the best first
    "density": (r"electron|\br?ed\b", r"mass|physical|g ?/ ?c|kg", r"densit|dichte|\brho\b|ρ"),
    "stopping power": (r"stopping|\b(rsp|spr|rlsp|wepl)\b",),
}


@dataclass(frozen=True)
class Table:
    """Values relative to water. Beyond its ends, they stay as they are."""

    name: str
    hu: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, hu: np.ndarray) -> np.ndarray:
        return np.interp(hu, self.hu, self.values).astype(np.float32)

    def __str__(self) -> str:
        points = "; ".join(f"{hu:g} HU: {value:g}" for hu, value in zip(self.hu, self.values, strict=True))
        return f"{self.name} ({points if len(self.hu) <= 30 else f'{len(self.hu)} points'})"


GENERIC = "synthct's generic curve"
DENSITY = Table(GENERIC, (-1000, -100, 0, 100, 1000, 3071), (0.001, 0.93, 1.0, 1.07, 1.55, 2.65))
STOPPING_POWER = Table(GENERIC, (-1000, -100, 0, 100, 1000, 3071), (0.001, 0.95, 1.0, 1.08, 1.52, 2.5))


def read_table(path: Path, quantity: str) -> Table:
    """``quantity`` is a key of ``HEADINGS``. The columns are told by their values, and then by their headings."""
    if not path.is_file() or path.stat().st_size > LARGEST_FILE:
        raise Refusal(f"{path} is no table: it does not exist, or is over 1 MB. Name a CSV file.")
    stored = path.read_bytes()
    lines = stored.decode(json.detect_encoding(stored), "replace").replace("\0", "").splitlines()
    cells = _cells([re.sub(r'^"?\s*(#|//).*', "", line) for line in lines])
    numbers = [{column: n for column, cell in enumerate(row) if (n := _number(cell)) is not None} for row in cells]
    whole = [index for index, row in enumerate(numbers) if len(row) > 1]
    if len(whole) < 2:
        raise Refusal(f"{path} has no two columns of numbers. Save it as CSV, with HU and {quantity} on each line.")

    counts = Counter(column for index in whole for column in numbers[index])
    rows = [index for index in whole if sum(counts[column] > len(whole) / 2 for column in numbers[index]) > 1]
    columns = {c: [numbers[index].get(c, np.nan) for index in rows] for c, n in counts.items() if n > len(whole) / 2}
    above = [row for row in cells[: rows[0] if rows else 0] if sum(map(bool, row)) > 1][-2:]
    headings = {c: " ".join(row[c] for row in above if c < len(row)).casefold().replace("_", " ") for c in columns}
    hu_column = _one(path, "HU", [c for c, values in columns.items() if np.nanmin(values) < -300], headings, ())
    hu = np.array(columns.pop(hu_column))
    scaled = {c: v for c, values in columns.items() if (v := _relative_to_water(hu, np.array(values))) is not None}
    column = _one(path, quantity, list(scaled), headings, HEADINGS[quantity])

    for index in range(rows[0], len(cells)):
        is_half = (hu_column in numbers[index]) != (column in numbers[index])
        is_within = index < rows[-1] and index not in rows and any(re.search(r"\d", cell) for cell in cells[index])
        if is_within or (is_half and (index <= rows[-1] or sum(map(bool, cells[index])) > 1)):
            raise Refusal(
                f"Line {index + 1} of {path} is not an HU and a {quantity}: {lines[index][:60]!r}. Correct it."
            )
    order = np.lexsort((scaled[column], hu))
    hu, values = hu[order], scaled[column][order]
    if (wrong := np.flatnonzero((np.diff(values, prepend=0) < -0.1) | (values > 25))).size:
        raise Refusal(f"In {path}, the {quantity} around {hu[wrong[0]]:g} HU does not rise with HU. Correct it.")
    if hu[0] > -900 or hu[-1] < 500:
        raise Refusal(f"{path} spans {hu[0]:g} to {hu[-1]:g} HU. Give a table from air at −1000 to bone.")
    return Table(f"the site's {path.name}, column {column + 1}", tuple(hu.tolist()), tuple(values.tolist()))


def _cells(lines: list[str]) -> list[list[str]]:
    """Parted at the first separator that gives two numbers on about as many lines as any does."""
    ways = [[next(csv.reader([line], delimiter=sign, skipinitialspace=True), []) for line in lines] for sign in "\t;"]
    ways += [[line.split() for line in lines], [next(csv.reader([line], skipinitialspace=True), []) for line in lines]]
    counts = [sum(sum(_number(cell) is not None for cell in row) > 1 for row in rows) for rows in ways]
    chosen = next(rows for rows, count in zip(ways, counts, strict=True) if count >= 0.7 * max(counts))
    return [[cell.strip() for cell in row] for row in chosen]


def _number(cell: str) -> float | None:
    text = re.sub(r"(?i)(hu|g/(cm[3³]|cc|ml))$", "", re.sub(r"[\s']", "", cell))
    text = re.sub(r"^[\u2212\u2013]", "-", text).replace(",", ".")
    return float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", text) else None


def _relative_to_water(hu: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """The values, if they are about 1 at 0 HU, or 1000 as in kg/m³."""
    known = np.isfinite(hu + values)
    order = np.argsort(hu[known])
    at_water, at_air = np.interp((0, -1000), hu[known][order], values[known][order])
    return next((values / unit for unit in (1, 1000) if abs(at_water / unit - 1) < 0.1 and at_air < 0.8 * unit), None)


def _one(path: Path, what: str, candidates: list[int], headings: dict[int, str], words: tuple[str, ...]) -> int:
    if not candidates:
        sign = "begin near −1000" if what == "HU" else "are about 1 at 0 HU"
        raise Refusal(
            f"{path} has no column of {what}, whose values {sign}. Give true HU, and values relative to water."
        )
    for chosen in (candidates, *([c for c in candidates if re.search(word, headings[c])] for word in words)):
        if len(chosen) == 1:
            return chosen[0]
    places = " and ".join(str(column + 1) for column in sorted(candidates))
    raise Refusal(f"In {path}, columns {places} could each be the {what}. Keep one of them.")
