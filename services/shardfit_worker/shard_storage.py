"""Where a worker keeps its shards' bins: in memory while they fit its budget, and then in mapped files."""

import logging
import mmap
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import DiskFullError, as_user_error
from shardfit.learners.demand import usable_bytes
from shardfit.learners.interfaces import keep_in_memory
from shardfit_service.malloc import return_freed_memory

_log = logging.getLogger("shardfit.worker")

_SEGMENT_BYTES = 64 << 20  # shards share files, since each mapped one holds a descriptor
_ALIGNMENT = 64
_LARGE_BYTES = 1 << 18


class _Segment:
    """A file with no name. The system frees it when its last array is gone, or the process is."""

    def __init__(self, folder: Path | None, size: int) -> None:
        self._file = TemporaryFile(dir=folder, prefix="shardfit-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self.free_bytes = size

    def add(self, array: Array) -> Array:
        """Append a contiguous array to the file, and return a read-only view of it there."""
        start = len(self._mapped) - self.free_bytes
        self._file.seek(start)
        self._file.write(array.data)  # not through the map, where a full disk would kill the process
        self._file.flush()
        padding = -array.nbytes % _ALIGNMENT
        self.free_bytes -= array.nbytes + padding
        return np.ndarray(array.shape, array.dtype, self._mapped, start)


class SpillBuffer:
    """Stores the arrays of all of a worker's jobs. An array counts against the budget until it is freed."""

    def __init__(self, memory_bytes: int, folder: Path | None) -> None:
        self.memory_bytes = memory_bytes  # it falls when other workers start on the same machine
        self.resident_bytes = 0  # of the budget, for the state of rows and for streams
        self._folder = folder
        self._lock = threading.RLock()  # an array's finalizer may run while this thread holds it
        self._segment: _Segment | None = None
        self.bytes_by_place = {"memory": 0, "disk": 0}

    def keep(self, arrays: Sequence[Array]) -> list[Array]:
        """Return read-only arrays of the same content: all in memory if they fit, and otherwise all on disk."""
        kept = keep_in_memory(arrays)
        size = sum(array.nbytes for array in kept)
        # Half stays free for later jobs, since what is in memory cannot be moved to disk.
        budget = min(self.memory_bytes // 2, usable_bytes(self.memory_bytes) - self.resident_bytes)
        with self._lock:
            fits = self.bytes_by_place["memory"] + size <= budget
            if not fits:
                kept = [self._spill(array) if array.size else array for array in kept]
            place = "memory" if fits else "disk"
            for array in kept:
                self._count(place, array.nbytes)
                weakref.finalize(array, self._count, place, -array.nbytes)
        if size >= _LARGE_BYTES:
            return_freed_memory()  # the gaps that raw rows leave between shards are too small to use again
        return kept

    def _spill(self, array: Array) -> Array:
        try:
            if self._segment is None:
                _log.info("the shards exceed the memory budget, so more of them go to disk")
            if self._segment is None or self._segment.free_bytes < array.nbytes:
                self._segment = _Segment(self._folder, max(array.nbytes, _SEGMENT_BYTES))
            return self._segment.add(array)
        except OSError as error:
            if as_user_error(error):
                raise DiskFullError("a worker's disk is full, and its shards exceed its memory budget") from None
            raise

    def _count(self, place: str, change: int) -> None:
        with self._lock:
            self.bytes_by_place[place] += change
            if change < 0 and place == "disk" and not self.bytes_by_place["disk"]:
                self._segment = None
