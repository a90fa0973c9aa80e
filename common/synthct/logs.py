"""Progress goes to stderr, so that stdout holds only results."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from synthct.launch import is_follower


def log_to_stderr() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a file or a pipe has a code page without − or γ
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("synthct")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.WARNING if is_follower() else logging.INFO)
    logger.propagate = False


@contextmanager
def quietly() -> Iterator[None]:
    """Without progress bars, notes or warnings, for a step that is run many times."""
    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
