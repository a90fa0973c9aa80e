"""Progress goes to stderr, so that stdout holds only results."""

import logging
import sys


def log_to_stderr() -> None:
    logger = logging.getLogger("synthct")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
