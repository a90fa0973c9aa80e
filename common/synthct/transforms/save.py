"""Writing a synthetic CT from a data dictionary."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from monai.transforms import MapTransform

from synthct.commissioning.acceptance import matching, read_acceptance, recipe_of
from synthct.dicom.header import Derivation, series_header
from synthct.dicom.identity import OPTIONS, Patient
from synthct.dicom.origin import Origin
from synthct.dicom.survey import leniently
from synthct.dicom.writer import staged_series
from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.io.destinations import check_destination, report_path, view_mask_path
from synthct.io.formats import DICOM, output_format
from synthct.io.replacing import archive_result, remove_result, staged_report
from synthct.io.scans import SYNTHETIC, staged_scan, write_scan
from synthct.model import Model
from synthct.qa import EARLIER_FILE, FAIL, FAILED_FILE, FAILED_VIEW_FILE
from synthct.shipped import BUNDLES
from synthct.site import read_site
from synthct.transforms.load import locate
from synthct.transforms.tensors import Data, as_scan

logger = logging.getLogger(__name__)


class SaveScand(MapTransform):
    """Write HU to the path at ``output``: one file if it has a scan's extension, and otherwise a DICOM CT series.

    The series belongs to the patient, study and frame of reference that ``LoadScand`` found for ``source_key``.
    If the body is cut off, or was completed, ``view`` is written beside it, and its path is put at ``view_file``.
    So is the report of ``qa``, at ``report_dir``. What has failed lies in that folder alone, and ``output`` names it.

    Args:
        models: To be named in the series.
        ensemble: How they were combined, if there is more than one prediction.
        site_file: The site's equipment attributes and acceptances.
        patient_id: Like the next two, for a source that does not state it.
        overwrite: Replace an earlier result. A dictionary's own ``overwrite`` allows that too.
    """

    def __init__(
        self,
        key: str = "pred",
        source_key: str = "image",
        models: Sequence[Model] = (),
        ensemble: str | None = None,
        site_file: Path | None = None,
        patient_id: str | None = None,
        patient_name: str | None = None,
        patient_position: str | None = None,
        overwrite: bool = False,
    ) -> None:
        super().__init__(key)
        self.source_key, self.models, self.overwrite = source_key, models, overwrite
        self.site = read_site(site_file and Path(site_file))
        self.acceptances = [read_acceptance(folder) for folder in self.site.commissioned]
        self.hashes, self.ensemble = [model.description["weights_sha256"] for model in models], ensemble
        self.patient = Patient(patient_id, patient_name, patient_position)

    def check(self, data: Data) -> None:
        """Refuse, from the paths alone, what would be refused only after the work."""
        if output_format(Path(data["output"])) == DICOM:
            self.patient.stated(locate(data, self.source_key).origin)
        elif self.patient != Patient():
            raise Refusal(f"Only a DICOM series names a patient. Leave out {', '.join(OPTIONS.values())}.")

    def __call__(self, data: Data) -> Data:
        output, scan = Path(data["output"]), as_scan(data[self.keys[0]])
        check_destination(output, self.overwrite or data.get("overwrite", False))
        view_file, report_dir, qa = view_mask_path(output), report_path(output), data.get("qa")
        is_series, is_partial = output_format(output) == DICOM, bool(data.get("truncation") or data.get("completion"))
        if is_series and scan.is_slice:
            raise Refusal(
                "A single slice's result is for scoring, and never a DICOM series. Name a file, as in sct.nii.gz."
            )
        is_failed = qa is not None and qa.verdict == FAIL
        acceptance = matching(self.acceptances, recipe_of(self.hashes, self.ensemble), qa.part) if qa else ""
        # All is written before anything is replaced. Then the report appears first, and the result last.
        with ExitStack() as appearing:
            if not is_failed:
                appearing.enter_context(
                    self._staged_series(output, scan, data, acceptance)
                    if is_series
                    else staged_scan(output, scan, SYNTHETIC)
                )
                if is_partial:
                    appearing.enter_context(staged_scan(view_file, as_scan(data["view"])))
            report = appearing.enter_context(staged_report(report_dir))
            if is_failed:
                write_scan(report / FAILED_FILE, scan, SYNTHETIC)
                if is_partial:
                    write_scan(report / FAILED_VIEW_FILE, as_scan(data["view"]))
                archive_result(output, report / EARLIER_FILE)
            if qa:
                settings = {"ensemble": self.ensemble, "registration": data.get("registration")}
                qa.write(report, settings, is_series, acceptance, output_format(output))
            if qa or report_dir.exists():
                remove_result(output)  # for a moment, it would stand beside the new report
            if is_failed or not is_partial:
                view_file.unlink(missing_ok=True)  # it told of the result that is replaced
        if is_failed:
            output, view_file = report_dir / FAILED_FILE, report_dir / FAILED_VIEW_FILE
        return {**data, "output": output, "view_file": view_file, "report_dir": report_dir}

    def _staged_series(self, folder: Path, scan: Scan, data: Data, acceptance: str) -> AbstractContextManager[None]:
        origin = Origin.from_json(data.get(f"{self.source_key}_origin"))
        identity = self.patient.attributes(origin, scan)
        if made_up := [keyword for keyword in OPTIONS if keyword not in self.patient.stated(origin)]:
            told = ", ".join(f"{word} {identity[word]}" for word in made_up if word != "PatientName")
            logger.warning(
                f"The source lacks the patient's details, so the series has {told or 'its ID as the name'}. "
                f"State them with {', '.join(OPTIONS[word] for word in made_up)}."
            )
        derivation = Derivation(
            BUNDLES[self.models[0].description["modality"]] if self.models else "unnamed",
            self.hashes,
            data.get("truncation", ""),
            bool(data.get("completion")),
            bool(origin and origin.is_lossy),
            data["qa"].verdict if "qa" in data else "",
            acceptance,
        )
        with leniently():
            header = series_header(identity, self.site.attributes, derivation, origin.stored if origin else None)
        return staged_series(folder, scan, header, origin)
