"""From scans on disk to synthetic CTs on disk."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synthct.checks import check_given
from synthct.cohort import find_cases, is_series
from synthct.distributed import by_leader, shared_out
from synthct.errors import CasesRefused, FailedCheck, Refusal, plain_errors
from synthct.io.destinations import check_destination, report_path
from synthct.io.formats import DICOM, WRITABLE, input_format, output_format, scan_stem, scan_suffix
from synthct.predicting.predictor import Step
from synthct.predicting.receipts import Receipt
from synthct.qa import EARLIER_FILE, FAIL, PAGE_FILE, UNCHECKED
from synthct.transforms.save import SaveScand
from synthct.transforms.tensors import Data

REFUSED = "refused"

logger = logging.getLogger(__name__)


@dataclass
class Prediction:
    """Make the synthetic CT of one scan, or of every case in a folder. Several processes share the cases.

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
        settings: What else a result depends on. A case that was finished with the same is skipped.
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
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self) -> None:
        work = by_leader(self._work)
        receipts = dict(zip(work, shared_out(lambda output: self._plan(output, work[output]), list(work)), strict=True))
        for model in self.saving.models:
            logger.info(f"Model {model.label}.{' For research only.' * (not self.saving.acceptances)}")
        verdicts = {output: receipt.verdict for output, receipt in receipts.items() if receipt and receipt.verdict}
        if verdicts:
            logger.info(f"{len(verdicts)} of {len(work)} cases are finished already, and are skipped.")

        def done(output: Path) -> str:
            try:
                return self._case(work[output], output, receipts[output])
            except Refusal as refusal:
                if len(work) == 1:
                    raise
                logger.error(refusal)
                return REFUSED

        pending = [output for output in work if output not in verdicts]
        verdicts |= zip(pending, shared_out(done, pending), strict=True)
        refused, failed = ([output for output in work if verdicts[output] == verdict] for verdict in (REFUSED, FAIL))
        if refused:
            names = self._names(refused)
            raise CasesRefused(f"{len(refused)} of {len(work)} cases were refused, as told above: {names}.")
        if failed and len(work) > 1:
            names = self._names(failed)
            raise FailedCheck(f"{len(failed)} of {len(work)} cases failed QA, and must not be used: {names}.")
        if failed:
            report = report_path(failed[0])
            withheld = "No DICOM series is" if output_format(failed[0]) == DICOM else f"{failed[0].name} is not"
            earlier = f" The earlier result is in {report / EARLIER_FILE}." if (report / EARLIER_FILE).exists() else ""
            raise FailedCheck(
                f"The result failed QA, and must not be used. {withheld} written.{earlier} See {report / PAGE_FILE}."
            )

    def make(self, scan: Path, output: Path | None = None) -> Data:
        """One scan's checked result, without a word. It is written if there is an ``output``."""
        inputs: Data = {"image": scan, **self._given()}
        if output is None:
            return self._made(inputs)
        self._check_destination(output, inputs, self.saving.overwrite)
        return self.saving(self._made(inputs | {"output": output}))

    def _made(self, inputs: Data) -> Data:
        with plain_errors(inputs["image"]):
            if "output" in inputs:
                self.saving.check(inputs)
            return self.checking(self.finishing(self.predictor(inputs)))

    def _plan(self, output: Path, inputs: Data) -> Receipt | None:
        """Refuse an output that cannot be written. Those in ``output_dir`` get receipts."""
        if self.output_file:
            self._check_destination(output, inputs, self.saving.overwrite)
            return None
        made_by = {"models": self.saving.hashes, "ensemble": self.saving.ensemble, "patient": repr(self.saving.patient)}
        receipt = Receipt.of(output, {**inputs, **self.settings, **made_by}, self.saving.overwrite)
        if not receipt.verdict:
            self._check_destination(output, inputs, receipt.may_replace)
        return receipt

    def _case(self, inputs: Data, output: Path, receipt: Receipt | None) -> str:
        result = self._made(inputs | {"output": output})
        verdict = result["qa"].verdict if "qa" in result else UNCHECKED
        if verdict == FAIL:  # told now, whatever becomes of the writing
            logger.warning("QA: FAIL. Writing the report.")
        if receipt:
            receipt.write()
        result = self.saving(result | {"overwrite": bool(receipt and receipt.may_replace)})
        if receipt:
            receipt.write(verdict, result["output"])
        self._tell(result)
        return verdict

    @staticmethod
    def _check_destination(output: Path, inputs: Data, overwrite: bool) -> None:
        check_destination(output, overwrite, (one for one in inputs.values() if isinstance(one, Path)))

    def _names(self, outputs: list[Path]) -> str:
        return ", ".join(output.parent.relative_to(self.output_dir or "").as_posix() for output in outputs)

    def _given(self) -> Data:
        return {key: value for key, value in self.for_one.items() if value is not None}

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
            print(result["qa"], f"Report: {result['report_dir'] / PAGE_FILE}", sep="\n", flush=True)
        else:
            logger.info("The result is unchecked.")

    def _work(self) -> dict[Path, Data]:
        """The inputs of each output."""
        source = self.scan or self.source
        check_given("dataset_dir", source)
        assert source is not None
        given = self._given()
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
