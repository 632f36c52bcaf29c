"""Has glibc give back the memory of large requests, much of which it would otherwise keep."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 4 * 1024 * 1024
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


def unmap_large_blocks_when_freed() -> None:
    if _IS_GLIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)


def return_free_memory() -> None:
    """Smaller blocks too. It takes a while, so it is for a process that is idle."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
