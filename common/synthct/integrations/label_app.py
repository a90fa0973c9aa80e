"""The app that MONAI Label loads: a model for each bundle, which runs that bundle's whole prediction."""

import json
import tempfile
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from synthct import jobs, qa
from synthct.errors import Refusal, plain_errors
from synthct.io.formats import WRITABLE, file_format, scan_suffix
from synthct.io.scans import write_scan
from synthct.model_files import modality_of
from synthct.predicting.prediction import Prediction
from synthct.shipped import BUNDLES
from synthct.transforms.tensors import as_scan


class SyntheticCTTask(InferTask):
    """A scan that is refused, or whose result fails its check, gets status 422 with the cause, and no image."""

    def __init__(self, prediction: Prediction) -> None:
        models = ", ".join(model.label for model in prediction.saving.models)
        super().__init__(InferType.OTHERS, None, 3, f"{prediction.modality.upper()} to CT, for research only: {models}")
        self.prediction = prediction

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        try:
            with plain_errors():
                return self._predict(request)
        except Refusal as refusal:
            raise HTTPException(422, str(refusal)) from None

    def _predict(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if not request["image"]:
            raise Refusal("The studies have no image of that name. Choose another, or post a file.")
        scan = Path(request["image"])
        own = suffix if (suffix := scan_suffix(scan)) in WRITABLE else ".nii.gz"
        suffix = file_format(Path(f"sct{request.get('result_extension') or own}"))
        data = self.prediction.make(scan)
        verdict, reasons = qa.UNCHECKED, [qa.SLICE_UNCHECKED]
        if "qa" in data:
            verdict, reasons = data["qa"].verdict, qa.reasons(data["qa"].findings)
        if verdict == qa.FAIL:
            raise Refusal(f"The result failed QA, and is withheld. {' '.join(reasons)}")
        with tempfile.NamedTemporaryFile(suffix=suffix, delete=False) as result:  # Label removes it once it is sent
            pass
        write_scan(Path(result.name), as_scan(data["pred"]))
        told = {"verdict": verdict, "reasons": reasons, "truncation": data["truncation"]}
        return result.name, told | {"weights_sha256": self.prediction.saving.hashes}


class SyntheticCTApp(MONAILabelApp):
    """``conf`` has, as JSON at ``synthct``, the ``models``, their ensemble's ``method`` and the ``settings``."""

    def init_infers(self) -> dict[str, InferTask]:
        options = json.loads(self.conf["synthct"])
        tasks: dict[str, InferTask] = {}
        for modality, name in BUNDLES.items():
            models = [model for model in map(Path, options["models"]) if modality_of(model) == modality]
            prediction = jobs.component("prediction", modality, models, options["method"], options["settings"])
            tasks[name] = SyntheticCTTask(prediction)
        return tasks

    def infer(self, request: dict[str, Any], datastore: Any = None) -> Any:
        name = BUNDLES.get(request["model"], request["model"])
        if name not in BUNDLES.values():
            raise HTTPException(422, f"There is no model named {name}. Choose from {', '.join(BUNDLES.values())}.")
        return super().infer(request | {"model": name}, datastore)
