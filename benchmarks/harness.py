"""Interleaved runs, so that a noisy spell on the machine falls on every contender alike."""

import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

Figures = dict[str, float]


@dataclass(frozen=True)
class Options:
    scratch: Path
    repeats: int
    scale: float
    cores: int
    data: Path | None


def medians(contenders: Mapping[str, Callable[[], Figures]], repeats: int) -> dict[str, Figures]:
    runs: dict[str, list[Figures]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            runs[name].append(run())
            print(name, {key: round(value, 4) for key, value in runs[name][-1].items()}, file=sys.stderr)
    return {name: {key: statistics.median(one[key] for one in all) for key in all[0]} for name, all in runs.items()}


@contextmanager
def timing(figures: Figures, key: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    figures[key] = time.perf_counter() - started


def find_service(name: str) -> psutil.Process:
    """Among this process's children."""
    return next(child for child in psutil.Process().children() if name in child.cmdline())


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")


@contextmanager
def peak_memory(figures: Figures, process: psutil.Process) -> Iterator[None]:
    """Resident pages that no file backs. Where the system does not tell them apart, all resident pages."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.01):
            with suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                figures["peak"] = max(figures.get("peak", 0), (memory.rss - getattr(memory, "shared", 0)) / 1e6)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
