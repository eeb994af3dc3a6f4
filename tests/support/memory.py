"""Caps on the memory of real processes, as a container has."""

import re
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads a process's peak memory from /proc")


def _read_megabytes(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def measure(*processes):
    return [_read_megabytes(process, "VmRSS") for process in processes]


@contextmanager
def capped(megabytes, *processes, before=None):
    """Fail if any of the processes grows by more than this within the block. One that does is killed at once.

    Growth counts from now, or from an earlier `measure`, since a process may keep memory that it has freed.
    """
    for process in processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # which resets its peak
    before = before or measure(*processes)
    growth = [0.0] * len(processes)
    ended = threading.Event()

    def look():
        for at, process in enumerate(processes):
            with suppress(OSError, TypeError):  # it has ended
                growth[at] = _read_megabytes(process, "VmHWM") - before[at]
                if growth[at] > megabytes:
                    process.kill()

    def watch():
        while not ended.wait(0.02):
            look()

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield growth
    finally:
        ended.set()
        watcher.join()
        look()
        print("growth in MB:", [round(one) for one in growth])
        assert max(growth) <= megabytes
