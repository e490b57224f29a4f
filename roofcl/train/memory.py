"""Retain the memory of a training step for the next step.

glibc returns every large block to the OS when it is freed. Each step frees all its activations, so
page faults would otherwise take a third of the CPU time.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # from malloc.h
_NO_TRIM_SETTINGS = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# glibc has no API to read these parameters. Its dynamic adjustment converges to these values.
_DEFAULT_SETTINGS = {_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}


@contextmanager
def disable_malloc_trim() -> Iterator[None]:
    _configure_malloc(_NO_TRIM_SETTINGS)
    try:
        yield
    finally:
        _configure_malloc(_DEFAULT_SETTINGS)


def _configure_malloc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in settings.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
