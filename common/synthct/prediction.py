"""From scans on disk to synthetic CTs on disk."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer
from monai.transforms import Compose

from synthct.checks import check_given
from synthct.cohort import find_cases
from synthct.errors import CasesRefused, Refusal, plain_errors
from synthct.files import check_output
from synthct.io.formats import WRITABLE, input_suffix, output_suffix, scan_stem, scan_suffix
from synthct.io.scans import write_scan
from synthct.model import Model
from synthct.slicing import Slicing
from synthct.transforms.pipeline import postprocessing, to_slices
from synthct.transforms.tensors import Data, as_scan, with_values

logger = logging.getLogger(__name__)

Step = Callable[[Any], Any]


@dataclass
class Predictor:
    """Takes a data dictionary, and returns it with the synthetic CT at ``pred``."""

    preprocessing: Step
    network: torch.nn.Module
    inferer: Inferer
    postprocessing: Step

    @classmethod
    def after_reading(cls, slicing: Slicing, network: torch.nn.Module, inferer: Inferer) -> "Predictor":
        """The predictor for a scan that is already read, in HU and outlined."""
        slices = Compose(to_slices(slicing))
        return cls(slices, network, inferer, postprocessing(slicing, slices))

    def __call__(self, data: Data) -> Data:
        data = self.preprocessing(data)
        output = self.inferer(data["image"].as_tensor()[None], self.network)
        return self.postprocessing({**data, "pred": with_values(data["image"], output[0])})


@dataclass
class Prediction:
    """Make the synthetic CT of one file, or of every case in a folder.

    Attributes:
        predictor: Turns ``image`` and an optional ``mask``, both paths, into ``pred``.
        models: The models behind it, to be named to the user.
        modality: The name of each case's input file.
        source: A scan, a case's folder or a cohort.
        output_dir: Gets ``CASE/sct.*`` for each case, in the input's format.
        output_file: In place of ``output_dir``, for one scan.
        mask_file: The mask of one scan.
        use_masks: Use each case's own mask, where it has one.
    """

    predictor: Step
    models: list[Model]
    modality: str
    source: Path
    output_dir: Path | None = None
    output_file: Path | None = None
    mask_file: Path | None = None
    use_masks: bool = True
    overwrite: bool = False

    def __call__(self) -> None:
        work = self._work()
        for output, inputs in work.items():
            output_suffix(output)
            check_output(output, self.overwrite, inputs.values())
        for model in self.models:
            logger.info(f"Model {model.label}. For research only.")

        refused = []
        for output, inputs in work.items():
            try:
                with plain_errors(inputs["image"]):
                    write_scan(output, as_scan(self.predictor(inputs)["pred"]))
            except Refusal as refusal:
                if len(work) == 1:
                    raise
                logger.error(refusal)
                refused.append(output.parent.name)
            else:
                print(output, flush=True)
        if refused:
            raise CasesRefused(
                f"{len(refused)} of {len(work)} cases were refused, as told above: {', '.join(refused)}."
            )

    def _work(self) -> dict[Path, dict[str, Path]]:
        """The inputs of each output."""
        check_given("dataset_dir", self.source)
        if self.source.is_dir():
            roles = {"image": self.modality} | ({"mask": "mask"} if self.use_masks else {})
            cases = {case.name: case.inputs(**roles) for case in find_cases(self.source, self.modality)}
        else:
            cases = {scan_stem(self.source): {"image": self.source}}
        if len(cases) > 1 and (self.output_file or self.mask_file):
            raise Refusal(f"{self.source} holds {len(cases)} cases, but output_file and mask_file are for one.")
        if self.output_file is None:
            check_given("output_dir", self.output_dir)

        work = {}
        for name, inputs in cases.items():
            suffix = own if (own := scan_suffix(inputs["image"])) in WRITABLE else ".nii.gz"
            output = self.output_file or Path(self.output_dir or "") / name / f"sct{suffix}"
            work[output] = inputs | ({"mask": self.mask_file} if self.mask_file else {})
        if len(work) == 1:
            input_suffix(inputs["image"])
        return work
