"""Keeping a network's memory from one layer to the next."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # mallopt(3)
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: -1}
USUAL = {MMAP_MAX: 65536, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}  # where glibc settles by itself

_lock, _users = threading.Lock(), 0


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory until the end, and then return it. May be nested.

    glibc hands each large tensor back to the kernel, which zeroes every page again for the next. That takes
    a fifth of a network's time. Other C libraries are left alone.
    """
    _count(1)
    try:
        yield
    finally:
        _count(-1)


def _count(change: int) -> None:
    global _users
    if platform.libc_ver()[0] != "glibc":
        return
    with _lock:
        _users += change
        libc = ctypes.CDLL(None)
        for option, value in (KEEPING if _users else USUAL).items():
            libc.mallopt(option, value)
        if not _users:
            libc.malloc_trim(0)
