"""What a researcher watches: the progress bar and TensorBoard."""

import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm


class Report:
    """One stage's bar and curves. ``step`` and ``progress`` are where it starts."""

    def __init__(self, folder: Path, title: str, step: int, progress: float) -> None:
        # Events that a killed run wrote after its last checkpoint are dropped from the curves.
        self.writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=20)
        self.bar = tqdm(
            desc=title,
            total=1.0,
            initial=progress,
            bar_format="{desc} {percentage:3.0f}%|{bar:12}| {elapsed} gone, {unit} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 20,
            miniters=0,
            unit="?",  # holds the time left, which tqdm would take from the bar alone
        )
        self.validation_note = ""

    def step_done(
        self, step: int, progress: float, seconds_left: float, losses: Mapping[str, float], learning_rate: float
    ) -> None:
        for name, value in {**losses, "learning_rate": learning_rate}.items():
            self.writer.add_scalar(f"train/{name}", value, step)
        self.bar.set_postfix_str(f"step {step}, loss {losses['loss']:.3g}{self.validation_note}", refresh=False)
        self.bar.unit = tqdm.format_interval(seconds_left)
        self.bar.update(min(progress, 1 - 1e-9) - self.bar.n)

    def validated(self, step: int, scores: dict[str, float], picture: torch.Tensor, note: str) -> None:
        for name, value in scores.items():
            self.writer.add_scalar(f"validation/{name}", value, step)
        self.writer.add_image("validation/input_output_target", picture, step, dataformats="HW")
        self.writer.flush()
        self.validation_note = f", {note}"

    def close(self) -> None:
        self.writer.close()
        self.bar.close()
