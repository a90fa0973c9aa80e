"""Whose a written series is."""

from dataclasses import dataclass

from pydicom.uid import generate_uid

from synthct.checks import check_choice
from synthct.dicom.origin import Origin
from synthct.errors import Refusal
from synthct.geometry import Scan
from synthct.site import check_text

POSITIONS = ("HFS", "HFP", "HFDL", "HFDR", "FFS", "FFP", "FFDL", "FFDR")
OPTIONS = {"PatientID": "--patient-id", "PatientName": "--patient-name", "PatientPosition": "--patient-position"}


@dataclass(frozen=True)
class Patient:
    """What the user states. It fills in what the source lacks, and never relabels a scan."""

    id: str | None = None
    name: str | None = None
    position: str | None = None

    def stated(self, origin: Origin | None) -> dict[str, str]:
        """The source's attributes and the user's together."""
        given = {
            keyword: str(value).strip()
            for keyword, value in zip(OPTIONS, (self.id, self.name, self.position), strict=True)
            if value is not None and str(value).strip()
        }
        if "PatientPosition" in given:
            given["PatientPosition"] = given["PatientPosition"].upper()
            check_choice(OPTIONS["PatientPosition"], given["PatientPosition"], POSITIONS)
        known = origin.attributes if origin else {}
        for keyword, text in given.items():
            check_text(OPTIONS[keyword], text, 64)
            if known.get(keyword, text) != text:
                raise Refusal(f"The DICOM source has another {keyword}, which is kept. Leave out {OPTIONS[keyword]}.")
        if origin and "PatientPosition" not in known | given:
            raise Refusal(
                "The DICOM source does not say how the patient lay, and a planning system needs that. "
                f"State it with --patient-position: {', '.join(POSITIONS)}."
            )
        return known | given

    def attributes(self, origin: Origin | None, scan: Scan) -> dict[str, str]:
        """The same, completed. A made-up ID comes from the voxels, so that no two people share one."""
        stated = self.stated(origin)
        patient = stated.get("PatientID") or f"SYNTHCT-{scan.fingerprint[:8].upper()}"
        made_up = {"PatientID": patient, "PatientName": patient, "PatientPosition": "HFS"}
        return made_up | {"StudyInstanceUID": generate_uid(None), "FrameOfReferenceUID": generate_uid(None)} | stated
