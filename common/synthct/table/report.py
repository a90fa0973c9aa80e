"""The table in Markdown: means over patients, their confidence intervals, and which claims hold."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from synthct.table.rows import Row

METRICS = {"mae": ("MAE, HU", 1), "psnr": ("PSNR, dB", 2), "ssim": ("SSIM", 3)}

ByPatient = Mapping[str, Mapping[str, np.ndarray]]  # each row's values of each metric, in one order of patients


def interval(values: np.ndarray) -> tuple[float, float, float]:
    """The mean, and the ends of its 95% interval by Student's t."""
    mean, half = values.mean(), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return float(mean), float(mean - half), float(mean + half)


def scores_table(rows: Sequence[Row], scores: ByPatient, models: Mapping[str, dict[str, Any]]) -> str:
    """``models`` has each trained row's ``model.json``."""
    lines = [["Row", *(title for title, _ in METRICS.values()), "Steps", "Minutes", "The paper's MAE, PSNR, SSIM"]]
    for row in rows:
        model = models.get(row.name, {})
        steps, seconds = (sum(stage[key] for stage in model.get("training", [])) for key in ("steps", "seconds"))
        lines.append(
            [
                row.title + " (failed validation)" * bool(model.get("faults")),
                *(_stated(scores[row.name][metric], digits) for metric, (_, digits) in METRICS.items()),
                *((str(steps), f"{seconds / 60:.1f}") if model else ("", "")),
                ", ".join(str(row.paper[metric]) for metric in METRICS if row.paper),
            ]
        )
    return _markdown(lines)


def claims_table(rows: Sequence[Row], scores: ByPatient, failed: Collection[str] = ()) -> str:
    """A claim holds if the whole interval of the patients' own differences is on its side."""
    by_name = {row.name: row for row in rows}
    lines = [["Row", "Against", "Change in MAE, HU", "In the paper", "A gain is"]]
    for row, other in ((one, by_name[name]) for one in rows for name in one.beats):
        _, low, high = interval(changes := scores[row.name]["mae"] - scores[other.name]["mae"])
        published = f"{row.paper['mae'] - other.paper['mae']:.1f}" if row.paper and other.paper else ""
        verdict = "shown" if high < 0 else "contradicted" if low > 0 else "not shown"
        verdict += ", but a row failed validation" * (row.name in failed or other.name in failed)
        lines.append([row.title, other.title, _stated(changes, 1), published, verdict])
    return _markdown(lines)


def _stated(values: np.ndarray, digits: int) -> str:
    return "{} ({} to {})".format(*(f"{value:z.{digits}f}" for value in interval(values)))


def _markdown(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (lines[0], ["---"] * len(lines[0]), *lines[1:]))
