"""What a round of the dense job costs the aggregator, and the cluster size at which that would fill it.

`run_length` shows whether a long job costs it more for each tree than a short one.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Figures, Options, find_services, medians, print_markdown
from benchmarks.sources import dense
from benchmarks.trees import RACES, Runner, running
from shardfit.messages.jobs import Placement

_WORKERS = (2, 4, 8)
_FEW_TREES, _MANY_TREES = 5, 45
_LINK_BYTES_A_MS = 10e9 / 8 / 1000
_SHORT_JOB, _LONG_JOB = 300, 3000  # trees
_LENGTH_SCALE = 0.002  # few rows, since the aggregator's work does not grow with them
_PLACEMENTS: tuple[Placement, ...] = ("spread", "single")


def run(options: Options) -> None:
    source, results = dense(options), []
    for workers in _WORKERS:
        with running(RACES["dense"], source, workers) as runner:
            results += medians({f"{workers} workers": partial(_per_round, runner, source[0])}, options.repeats).values()
    print_markdown(
        ["Workers", "MB a round", "Aggregator's CPU, ms a round", "All workers' CPU, ms a round"],
        [
            [str(count), *(f"{value:.1f}" for value in one.values())]
            for count, one in zip(_WORKERS, results, strict=True)
        ],
    )
    link = np.polyfit(_WORKERS, [one["MB"] * 1e6 / _LINK_BYTES_A_MS for one in results], 1)[0]
    each, fixed = np.polyfit(_WORKERS, [one["aggregator"] for one in results], 1)
    print(f"\nA worker adds {link:.2f} ms on a 10 Gbit/s link, and {each:.2f} ms of CPU to a fixed {fixed:.1f} ms.")
    print("Projection: the workers at which the aggregator takes as long over a round as each of them does.\n")
    rows = []
    for factor in (1, 10, 100):
        work = factor * results[0]["workers"]
        sizes = np.sqrt(work / link), np.roots([each, fixed, -work]).max()
        rows.append([f"{factor * 2e6 * options.scale:,.0f}", *(f"{size:.0f}" for size in sizes)])
    print_markdown(["Rows", "By its link", "By its CPU"], rows)


def run_length(options: Options) -> None:
    """Print the aggregator's CPU time for a job, and for one of ten times the trees, in both placements."""
    source = dense(replace(options, scale=_LENGTH_SCALE * options.scale))
    with running(RACES["dense"], source, workers=2) as runner:
        jobs = {
            f"{placement} {trees}": partial(_per_job, runner, source[0], placement, trees)
            for placement in _PLACEMENTS
            for trees in (_SHORT_JOB, _LONG_JOB)
        }
        results = medians(jobs, options.repeats)
    rows = []
    for placement in _PLACEMENTS:
        short, long = (results[f"{placement} {trees}"]["seconds"] for trees in (_SHORT_JOB, _LONG_JOB))
        rows.append([placement, f"{short:.2f}", f"{long:.2f}", f"{long / short:.1f}"])
    print_markdown(["Aggregator's CPU", f"{_SHORT_JOB:,} trees, s", f"{_LONG_JOB:,} trees, s", "Ratio"], rows)


def _per_job(runner: Runner, path: Path, placement: Placement, trees: int) -> Figures:
    before = _cpu_seconds("aggregator")
    runner.train(path, {}, placement, shard_rows=1000, n_estimators=trees)
    return {"seconds": _cpu_seconds("aggregator") - before}


def _cpu_seconds(service: str) -> float:
    """Return the CPU time that all the processes of a service have used."""
    return sum(sum(process.cpu_times()[:2]) for process in find_services(service))


def _per_round(runner: Runner, path: Path) -> Figures:
    """The difference between two jobs leaves out reading and binning."""
    totals = []
    for trees in (_FEW_TREES, _MANY_TREES):
        before = _counters()
        job = runner.train(path, {}, n_estimators=trees)
        totals.append([max(share.pushes for share in job.workers), *(_counters() - before)])
    rounds, *costs = np.subtract(totals[1], totals[0])
    return {name: cost / rounds for name, cost in zip(("MB", "aggregator", "workers"), costs, strict=True)}


def _counters() -> np.ndarray:
    busy = [_cpu_seconds(name) * 1000 for name in ("aggregator", "worker")]
    loopback = next(one for name, one in psutil.net_io_counters(pernic=True).items() if name.startswith("lo"))
    return np.array([loopback.bytes_sent / 1e6, *busy])
