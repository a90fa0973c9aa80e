"""Training each row in a folder of its own, and then scoring all of them on the same patients."""

import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from synthct import jobs
from synthct.errors import Refusal
from synthct.files import csv_text, read_json, write_json, written_whole
from synthct.settings import Config
from synthct.table import SPLIT
from synthct.table.patients import divide_cohort
from synthct.table.report import METRICS, claims_table, scores_table
from synthct.table.rows import Row, read_rows
from synthct.table.scoring import Scores, score_cases
from synthct.training.patients import Source

logger = logging.getLogger(__name__)


@dataclass
class Table:
    """The job.

    Attributes:
        test_cases: By default, a share of the patients is drawn.
        overlays: With ``preset`` and ``settings``, what every row's training gets. A row's own settings come last.
    """

    modality: str
    folder: Path
    test_cases: Sequence[str]
    preset: str | None
    overlays: Sequence[Path]
    settings: Config

    def __call__(self) -> None:
        rows, self.profile = read_rows(self.modality)
        seed = int(self.settings.get("seed", 0))
        sides = divide_cohort(Path(self.settings["dataset_dir"]), self.modality, self.test_cases, seed)
        test = sides.pop("test")
        # These come first, so that a bad test case is refused before any training.
        scores = self._score(test, [row for row in rows if not (row.network or row.members)])
        if not (self.folder / SPLIT).exists() or not any(self.folder.glob("*/")):
            write_json(self.folder / SPLIT, {side: [case.name for case in cases] for side, cases in sides.items()})
        self._require_unseen(test)

        for row in (row for row in rows if row.network):
            logger.info(f"Row {row.name}: {row.title}")
            run = self.folder / row.name
            own = row.settings | {"split_file": self.folder / SPLIT, "resume": run.exists()}
            with redirect_stdout(sys.stderr):
                jobs.train(self.modality, run, self.preset, row.network, self.overlays, self.settings | own)
        for name, more in self._score(test, [row for row in rows if row.network or row.members]).items():
            scores[name] |= more
        self._write(rows, test, scores)

    def _require_unseen(self, test: Sequence[Source]) -> None:
        used = {name for names in read_json(self.folder / SPLIT).values() for name in names}
        if seen := [case.name for case in test if case.name in used]:
            raise Refusal(
                f"The runs in {self.folder} have used {', '.join(seen[:5])}, which would now be tested. "
                "Give the same data, --test and --seed, or choose a new folder."
            )

    def _score(self, cases: Sequence[Source], rows: Sequence[Row]) -> dict[str, dict[str, Scores]]:
        settings: Config = {name: self.settings[name] for name in ("air_value", "device") if name in self.settings}
        return score_cases(cases, self.modality, rows, self.folder, self.profile, settings)

    def _write(self, rows: Sequence[Row], cases: Sequence[Source], scores: dict[str, dict[str, Scores]]) -> None:
        patients = [[c.name for c in cases if c.patient == patient] for patient in sorted({c.patient for c in cases})]

        def means(row: Row, metric: str) -> np.ndarray:
            return np.array([np.mean([scores[name][row.name][metric] for name in names]) for names in patients])

        by_patient = {row.name: {metric: means(row, metric) for metric in METRICS} for row in rows}
        models = {row.name: read_json(self.folder / row.name / "model.json") for row in rows if row.network}
        simulated = sum(case.is_simulated for case in cases)
        about = (
            f"Means over {len(patients)} test patients, with 95% intervals, in the profile {self.profile}. "
            f"They have {len(cases)} cases, of which {simulated or 'none'} are marked as simulated. "
            "Each row was trained once, so the intervals leave out the luck of training."
        )
        claims = claims_table(rows, by_patient, [name for name, model in models.items() if model.get("faults")])
        text = "\n\n".join([about, scores_table(rows, by_patient, models), claims]) + "\n"
        lines = [[c.name, row.name, *(scores[c.name][row.name][m] for m in METRICS)] for c in cases for row in rows]
        for name, content in {"scores.csv": csv_text([["case", "row", *METRICS], *lines]), "table.md": text}.items():
            with written_whole(self.folder / name) as staged:
                staged.write_text(content, encoding="utf-8")
        print(text, end="")
