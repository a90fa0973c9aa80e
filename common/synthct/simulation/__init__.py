"""A cone-beam CT from a CT, by projecting and reconstructing it."""

from importlib import metadata

from synthct.errors import Refusal

RECORD = "simulation.json"


def require_tomography() -> None:
    try:
        metadata.version("itk-rtk")
    except metadata.PackageNotFoundError:
        raise Refusal(
            "Simulating a whole CBCT needs RTK. In synthct's source folder, run pip install '.[simulate]'."
        ) from None
