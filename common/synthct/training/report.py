"""What a researcher watches: the progress bar, TensorBoard and each stage's outcome."""

import logging
import sys
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from synthct.training.stage import Stage

logger = logging.getLogger(__name__)


class Report:
    """One stage's bar and curves. ``step`` and ``progress`` are where it starts."""

    def __init__(self, folder: Path, title: str, step: int, progress: float) -> None:
        # Events that a killed run wrote after its last checkpoint are dropped from the curves.
        self.writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=20)
        self.bar = tqdm(
            desc=title,
            total=1.0,
            initial=progress,
            bar_format="{desc} {percentage:3.0f}%|{bar:12}| {elapsed} gone, {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 20,
            miniters=0,
            smoothing=0,
        )
        self.validation_note = ""

    def step_done(self, step: int, progress: float, loss: float, learning_rate: float) -> None:
        self.writer.add_scalar("train/loss", loss, step)
        self.writer.add_scalar("train/learning_rate", learning_rate, step)
        self.bar.set_postfix_str(f"step {step}, loss {loss:.3g}{self.validation_note}", refresh=False)
        self.bar.update(min(progress, 1 - 1e-9) - self.bar.n)

    def validated(self, step: int, scores: dict[str, float], picture: torch.Tensor) -> None:
        for name, value in scores.items():
            self.writer.add_scalar(f"validation/{name}", value, step)
        self.writer.add_image("validation/input_output_target", picture, step, dataformats="HW")
        self.writer.flush()
        self.validation_note = f", validation MAE {scores['mae']:.1f} HU"

    def close(self) -> None:
        self.writer.close()
        self.bar.close()


def log_outcome(stage: Stage, best: dict[str, float], start_mae: float | None) -> None:
    """Tell a stage's best score, beside that of doing nothing and that of the weights that it started from."""
    where, nothing = ("", "uncorrected") if stage.paired else (" in the hidden patches", "left blank")
    logger.info(
        f"{stage.name}: best validation MAE{where} {best['mae']:.1f} HU at step {best['step']}; "
        f"{best['input_mae']:.1f} {nothing}."
    )
    if start_mae is not None:
        verdict = "better" if round(start_mae, 1) < round(best["mae"], 1) else "no better"
        logger.info(f"The weights that it started from score {start_mae:.1f} HU, which is {verdict}.")
