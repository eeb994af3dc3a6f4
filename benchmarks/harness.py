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

from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.table import Table
from shardfit.messages.datasets import BatchRequest, ReadOptions
from shardfit.messages.rows import Rows

Figures = dict[str, float]


@dataclass(frozen=True)
class Options:
    scratch: Path
    repeats: int
    scale: float
    cores: int
    data: Path | None
    peer_modes: Sequence[str]
    autogluon: str | None = None
    peer_results: Path | None = None


def medians(
    contenders: Mapping[str, Callable[[], Figures]], repeats: int, first_runs: Mapping[str, Figures] | None = None
) -> dict[str, Figures]:
    """Run the contenders in turn, and return each one's median figures. `first_runs` has runs that are already made."""
    runs = {name: [first_runs[name]] if first_runs and name in first_runs else [] for name in contenders}
    for repeat in range(repeats):
        for name, run in contenders.items():
            if len(runs[name]) == repeat:
                runs[name].append(run())
                log_run(name, runs[name][-1])
    return {name: {key: statistics.median(one[key] for one in all) for key in all[0]} for name, all in runs.items()}


def log_run(name: str, figures: Figures) -> None:
    print(name, {key: round(value, 4) for key, value in figures.items()}, file=sys.stderr)


@contextmanager
def timing(figures: Figures, key: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    figures[key] = time.perf_counter() - started


def find_services(*names: str) -> list[psutil.Process]:
    """Among this process's children."""
    return [child for child in psutil.Process().children() if not set(names).isdisjoint(child.cmdline())]


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")


def anonymous_megabytes(*processes: psutil.Process) -> float:
    """Resident pages that no file backs. Where the system does not tell them apart, all resident pages."""
    return sum(one.rss - getattr(one, "shared", 0) for one in map(psutil.Process.memory_info, processes)) / 1e6


@contextmanager
def peak_memory(figures: Figures, *processes: psutil.Process, key: str = "peak", above: float = 0) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                figures[key] = max(figures.get(key, 0), anonymous_megabytes(*processes) - above)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def read_table(path: Path, settings: ReadSettings | None = None) -> Table:
    return Table.in_memory(list_files([str(path)]), settings or ReadSettings(options=ReadOptions()))


def read_rows(path: Path, settings: ReadSettings | None = None) -> tuple[Table, Rows]:
    table = read_table(path, settings)
    return table, table.read(BatchRequest(start=0, stop=table.schema.rows))
