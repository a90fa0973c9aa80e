"""Synthetic CT for radiotherapy: ``predict`` makes one, ``check`` judges it, and ``evaluate`` scores it."""

from typing import TYPE_CHECKING

from synthct.errors import FailedCheck, Refusal

if TYPE_CHECKING:
    from synthct.api import Quality, SyntheticCT, check, evaluate, predict

__version__ = "0.1.0"
__all__ = ["FailedCheck", "Quality", "Refusal", "SyntheticCT", "check", "evaluate", "predict"]


def __getattr__(name: str) -> object:
    """torch takes seconds to load, so it waits until one of these is used."""
    if name not in __all__:
        raise AttributeError(f"module 'synthct' has no attribute {name!r}")
    from synthct import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
