"""What a round of the dense job costs the aggregator, and the cluster size at which that would fill it."""

from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Figures, Options, find_services, medians, print_markdown
from benchmarks.sources import dense
from benchmarks.trees import RACES, Runner, running

_WORKERS = (2, 4, 8)
_FEW_TREES, _MANY_TREES = 5, 45
_LINK_BYTES_A_MS = 10e9 / 8 / 1000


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
    busy = [sum(sum(one.cpu_times()[:2]) for one in find_services(name)) * 1000 for name in ("aggregator", "worker")]
    loopback = next(one for name, one in psutil.net_io_counters(pernic=True).items() if name.startswith("lo"))
    return np.array([loopback.bytes_sent / 1e6, *busy])
