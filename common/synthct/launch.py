"""Whether ``torchrun`` started this process. Free of heavy imports."""

import os


def launched_processes() -> int:
    return int(os.environ["WORLD_SIZE"]) if {"WORLD_SIZE", "RANK", "LOCAL_RANK"} <= os.environ.keys() else 1
