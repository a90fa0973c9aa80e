"""Whether ``torchrun`` started this process. Free of heavy imports."""

import os


def launched_processes() -> int:
    return int(os.environ["WORLD_SIZE"]) if {"WORLD_SIZE", "RANK", "LOCAL_RANK"} <= os.environ.keys() else 1


def is_follower() -> bool:
    return launched_processes() > 1 and os.environ["RANK"] != "0"
