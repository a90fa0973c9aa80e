"""A cone-beam CT from a CT, by projecting and reconstructing it."""

from importlib import metadata

from synthct.errors import Refusal

RECORD = "simulation.json"


def require_tomography(otherwise: str = "") -> None:
    try:
        metadata.version("itk-rtk")
    except metadata.PackageNotFoundError:
        raise Refusal(
            f"Simulating a CBCT needs RTK. In synthct's source folder, run pip install '.[simulate]'{otherwise}."
        ) from None
