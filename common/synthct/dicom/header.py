"""What all slices of a synthetic CT series say. Only what is named here gets in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from synthct import __version__
from synthct.dicom.text import character_set, encoded
from synthct.qa import PASS

PRESENT_EVEN_IF_EMPTY = (
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
    "Laterality",
    "AcquisitionNumber",
    "KVP",
)
NEVER_DROPPED = ("PatientID", "PatientName", "PatientPosition", "StudyInstanceUID", "FrameOfReferenceUID")
ALLOWED_VALUES = {"PatientSex": ("M", "F", "O"), "Laterality": ("L", "R"), "PatientIdentityRemoved": ("YES", "NO")}
SERIES_NUMBER_OFFSET = 9000


@dataclass(frozen=True)
class Derivation:
    """How a synthetic CT was made.

    Attributes:
        method: The bundle's name.
        hashes: The SHA-256 of each model's weights.
        truncation: In words, how the body is cut off, if it is.
        verdict: Of the checks. Empty if there were none.
        acceptance: In words, how the site has accepted the weights, if it has.
    """

    method: str
    hashes: Sequence[str] = ()
    truncation: str = ""
    is_completed: bool = False
    is_lossy: bool = False
    verdict: str = ""
    acceptance: str = ""

    @property
    def short(self) -> str:
        """For the series list of a planning system, in 64 characters."""
        words = ["TRUNCATED"] if self.truncation else []
        if not self.verdict:
            words.append("UNCHECKED")
        elif self.verdict != PASS and not self.truncation:
            words.append("REVIEW")
        words.append("synthetic CT + plan CT" if self.is_completed else "synthetic CT")
        text = " ".join(words) + ("" if self.acceptance else ", for research only")
        if not self.hashes:
            return text
        model = self.hashes[0][:8] + (f"+{len(self.hashes) - 1}" if len(self.hashes) > 1 else "")
        return whole if len(whole := f"{text}, {model}") <= 64 else text

    @property
    def long(self) -> str:
        sentences = [
            f"Synthetic CT{', for research only,' * (not self.acceptance)} by synthct {__version__}",
            f"with the model {self.method}{', ' * bool(self.acceptance)}{self.acceptance}.",
            f"QA: {self.verdict or 'not run'}.",
            f"TRUNCATED: {self.truncation}." * bool(self.truncation),
            "What the planning CT shows beyond the field of view is filled in." * self.is_completed,
            f"SHA-256 of the weights: {', '.join(self.hashes)}" * bool(self.hashes),
        ]
        return " ".join(filter(None, sentences))[:1024]


def series_header(
    identity: Mapping[str, str],
    site: Mapping[str, str],
    derivation: Derivation,
    stored: Mapping[str, str] | None = None,
) -> Dataset:
    """The header of a new series in the study and frame of reference of ``identity``, without geometry or pixels.

    Args:
        stored: As in ``Origin``: the bytes that the source has for some of ``identity``.
    """
    kept = {keyword: text for keyword, text in identity.items() if keyword in NEVER_DROPPED or _is_valid(keyword, text)}
    if "DeidentificationMethod" not in kept:  # which it demands
        kept.pop("PatientIdentityRemoved", None)
    now = datetime.now()
    source_number = int(number) if (number := kept.get("SeriesNumber", "")).isdecimal() else 0
    texts = dict.fromkeys(PRESENT_EVEN_IF_EMPTY, "") | kept | dict(site) | {"DerivationDescription": derivation.long}
    theirs = {keyword: bytes.fromhex(digits) for keyword, digits in (stored or {}).items() if keyword in kept}
    ours = {keyword: text for keyword, text in texts.items() if keyword not in theirs}
    terms = character_set(identity.get("SpecificCharacterSet"), bool(theirs), ours.values())

    header = Dataset()
    values = {keyword: text if text.isascii() else encoded(text, terms) for keyword, text in ours.items()}
    for keyword, value in (values | theirs).items():
        setattr(header, keyword, value)
    header.SpecificCharacterSet, header.SyntheticData = terms, "YES"
    header.SOPClassUID, header.Modality = uid.CTImageStorage, "CT"
    header.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    header.SeriesInstanceUID = uid.generate_uid(None)
    header.SeriesNumber = SERIES_NUMBER_OFFSET + source_number % 1000
    header.SeriesDescription = derivation.short
    header.SoftwareVersions = [f"synthct {__version__}", derivation.method, *(one[:12] for one in derivation.hashes)]
    header.SeriesDate = header.ContentDate = header.InstanceCreationDate = now.strftime("%Y%m%d")
    header.SeriesTime = header.ContentTime = header.InstanceCreationTime = now.strftime("%H%M%S")
    if derivation.is_lossy:
        header.LossyImageCompression = "01"
    return header


def _is_valid(keyword: str, text: str) -> bool:
    """A source's malformed date or overlong text is left out, lest an importer reject the series for it."""
    try:
        for value in text.split("\\"):
            validate_value(dictionary_VR(keyword), value, config.RAISE)
    except ValueError:
        return False
    return text in ALLOWED_VALUES.get(keyword, (text,))
