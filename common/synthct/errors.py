"""Errors that are meant for the user, and how a command reports them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class SynthctError(Exception):
    """Work had to stop, for a cause that the message names."""

    exit_status = 1


class Refusal(SynthctError):
    """The input cannot be used. The message gives the cause, then the remedy."""

    exit_status = 2


class FailedCheck(SynthctError):
    """The work was done, and its result is not fit for use. Python's callers may look at it in ``result``."""

    exit_status = 3

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class CasesRefused(Refusal):
    """Some of a cohort's cases were refused, and the others are done."""


@contextmanager
def plain_errors(about: object = None) -> Iterator[None]:
    """Raise our own errors bare, since MONAI wraps whatever a transform or component raises.

    Args:
        about: What was being worked on, put in front of a message that does not name it yet.
    """
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, SynthctError | OSError):
            cause = cause.__cause__
        if cause is None:
            raise
        message = str(cause) if about is None or str(about) in str(cause) else f"{about}: {cause}"
        raise (type(cause) if isinstance(cause, SynthctError) else Refusal)(message) from None


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the process with the error's message and exit status, without a traceback."""
    try:
        with plain_errors():
            yield
    except SynthctError as error:
        print(f"synthct: {error}", file=sys.stderr)
        raise SystemExit(error.exit_status) from None
    except KeyboardInterrupt:
        print("synthct: interrupted.", file=sys.stderr)
        raise SystemExit(130) from None
