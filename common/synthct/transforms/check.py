"""Checking a synthetic CT in a data dictionary."""

from collections.abc import Sequence
from pathlib import Path

from monai.transforms import MapTransform

from synthct.model import Model
from synthct.qa.assessment import assess
from synthct.site import read_site
from synthct.transforms.tensors import Data, as_scan


class CheckQualityd(MapTransform):
    """Put the ``Assessment`` of ``pred`` at ``qa``. The dictionary must have been through ``source_reading``.

    The checks need a volume, so a single slice is left unchecked.

    Args:
        models: Those that made it.
        site_file: The site's tolerances.
    """

    def __init__(
        self, modality: str, models: Sequence[Model] = (), site_file: Path | None = None, enabled: bool = True
    ) -> None:
        super().__init__("pred")
        self.modality, self.enabled = modality, enabled
        self.models = [model.description for model in models]
        self.tolerances = read_site(site_file and Path(site_file)).tolerances

    def __call__(self, data: Data) -> Data:
        if not self.enabled or as_scan(data["pred"]).is_slice:
            return data
        return {**data, "qa": assess(data, self.modality, self.models, self.tolerances)}
