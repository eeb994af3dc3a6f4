"""Tunes glibc's allocator for the large buffers that come and go every round. On other systems it does nothing."""

import ctypes
import sys

# mallopt's parameters, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def reuse_freed_memory() -> None:
    """Keep freed memory in the process, since getting a buffer's pages again costs more than filling them."""
    if mallopt := getattr(_LIBC, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_TOP_PAD, 16 << 20)
        mallopt(_M_ARENA_MAX, 1)  # or each thread would keep spare memory of its own


def return_freed_memory() -> None:
    """Give the memory that has been freed back to the system."""
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)
