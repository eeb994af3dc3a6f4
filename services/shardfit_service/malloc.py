"""glibc's allocator, as large buffers that come and go every round need it. Other systems keep their own ways."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def reuse_freed_memory() -> None:
    """Getting a buffer's pages from the system again costs more than filling them."""
    if mallopt := getattr(_LIBC, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_TOP_PAD, 16 << 20)
        mallopt(_M_ARENA_MAX, 1)  # or each thread would keep spare memory of its own


def return_freed_memory() -> None:
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)
