"""From scans on disk to synthetic CTs on disk."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer
from monai.transforms import Compose

from synthct.checks import check_given
from synthct.cohort import find_cases, is_series
from synthct.errors import CasesRefused, FailedCheck, Refusal, plain_errors
from synthct.io.destinations import check_destination, report_path
from synthct.io.formats import DICOM, WRITABLE, input_format, output_format, scan_stem, scan_suffix
from synthct.qa import FAIL
from synthct.slicing import Slicing
from synthct.transforms.pipeline import postprocessing, to_slices
from synthct.transforms.save import SaveScand
from synthct.transforms.tensors import Data, with_values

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
        return self.postprocessing(self.infer(self.preprocessing(data)))

    def infer(self, data: Data) -> Data:
        output = self.inferer(data["image"].as_tensor()[None], self.network)
        return {**data, "pred": with_values(data["image"], output[0])}


@dataclass
class Prediction:
    """Make the synthetic CT of one scan, or of every case in a folder.

    Attributes:
        predictor: Turns ``image`` and an optional ``mask``, both paths, into ``pred``.
        saving: Writes that.
        modality: The name of each case's scan.
        source: A scan, a case's folder or a cohort.
        scan: In place of ``source``: one scan, whatever else a folder holds.
        output_dir: Gets ``CASE/sct`` for each case, in the input's format.
        output_file: In place of ``output_dir``, for one scan: a file, or a folder for a DICOM series.
        for_one: Further entries of one scan's data dictionary, such as ``mask``. None stands for absent.
        use_masks: Use each case's own mask, where it has one.
        finishing: Runs after ``predictor``.
        checking: Runs after that, and leaves its verdict at ``qa``.
    """

    predictor: Step
    saving: SaveScand
    modality: str
    source: Path | None
    scan: Path | None = None
    output_dir: Path | None = None
    output_file: Path | None = None
    for_one: Mapping[str, Any] = field(default_factory=dict)
    use_masks: bool = True
    finishing: Step = dict
    checking: Step = dict

    def __call__(self) -> None:
        work = self._work()
        for output, inputs in work.items():
            check_destination(output, self.saving.overwrite, (one for one in inputs.values() if isinstance(one, Path)))
        for model in self.saving.models:
            logger.info(f"Model {model.label}.{' For research only.' * (not self.saving.acceptances)}")

        refused, failed = [], []
        for output, inputs in work.items():
            try:
                with plain_errors(inputs["image"]):
                    self.saving.check(inputs | {"output": output})
                    result = self.saving(self.checking(self.finishing(self.predictor(inputs))) | {"output": output})
            except Refusal as refusal:
                if len(work) == 1:
                    raise
                logger.error(refusal)
                refused.append(output.parent.name)
            else:
                self._tell(result)
                if "qa" in result and result["qa"].verdict == FAIL:
                    failed.append(output)
        if refused:
            raise CasesRefused(
                f"{len(refused)} of {len(work)} cases were refused, as told above: {', '.join(refused)}."
            )
        if failed and len(work) > 1:
            names = ", ".join(output.parent.name for output in failed)
            raise FailedCheck(f"{len(failed)} of {len(work)} cases failed QA, and must not be used: {names}.")
        if failed:
            withheld = " No DICOM series is written." * (output_format(failed[0]) == DICOM)
            raise FailedCheck(
                f"The result failed QA, and must not be used.{withheld} See {report_path(failed[0]) / 'report.html'}."
            )

    def _tell(self, result: Data) -> None:
        print(result["output"], flush=True)
        if completion := result.get("completion"):
            print(f"Completed: {completion}. {result['view_file']} tells each voxel's source.", flush=True)
        if truncation := result.get("truncation"):
            remedy = " --planning-ct fills it in." * (self.modality == "cbct")
            if completion:
                remedy = " The planning CT does not cover it either: give a longer or wider one."
            print(f"TRUNCATED: {truncation}. What was not seen is air, and 0 in {result['view_file']}.", flush=True)
            logger.warning(f"The synthetic CT is truncated, so dose through the missing part is wrong.{remedy}")
        if "qa" in result:
            print(result["qa"], f"Report: {result['report_dir'] / 'report.html'}", sep="\n", flush=True)
        else:
            logger.info("The result is unchecked.")

    def _work(self) -> dict[Path, Data]:
        """The inputs of each output."""
        source = self.scan or self.source
        check_given("dataset_dir", source)
        assert source is not None
        given = {key: value for key, value in self.for_one.items() if value is not None}
        if self.scan or "image_series" in given or not source.is_dir() or is_series(source):
            input_format(source)
            cases = {scan_stem(source.resolve() if source.is_dir() else source): {"image": source}}
        else:
            roles = {"image": self.modality} | ({"mask": "mask"} if self.use_masks else {})
            cases = {case.name: case.inputs(**roles) for case in find_cases(source, self.modality)}
        if len(cases) > 1 and (self.output_file or given):
            raise Refusal(
                f"{source} holds {len(cases)} cases, but output_file, mask_file and planning_ct_file are for one."
            )
        if self.output_file is None:
            check_given("output_dir", self.output_dir)

        work: dict[Path, Data] = {}
        for name, inputs in cases.items():
            own = scan_suffix(inputs["image"]) or ""
            suffix = own if own in ("", *WRITABLE) else ".nii.gz"
            work[self.output_file or Path(self.output_dir or "") / name / f"sct{suffix}"] = dict(
                [*inputs.items(), *given.items()]
            )
        return work
