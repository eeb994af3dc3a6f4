"""What a round costs each process as workers are added, and the time of a round that follows from those costs.

On a few cores, many workers only take turns. So each process's CPU time is measured, and added up along a round's
longest path: a leaf of the combining tree, each parent above it, and the aggregator. `run_links` checks that sum
against a clock.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import sources
from benchmarks.delayed_links import delayed_links
from benchmarks.harness import Figures, Options, find_services, medians, print_markdown
from shardfit.client.rest import ClusterClient
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import JobRequest
from shardfit.training.combining_tree import CombiningTree
from shardfit.transport.address import parse_url
from shardfit_cli.launchers.local import LOOPBACK, LocalCluster, ServiceProcess, choose_ports, temporary_cluster

_WORKERS = (2, 4, 8, 16)  # each has one more level in its tree
_SIZE = 4  # times the dense rows
_FEW_TREES, _MANY_TREES = 5, 55
_LINK_BYTES_A_MS = 10e9 / 8 / 1000
_ROUND_TRIP_MS = 0.2
_PROJECTED_THREADS = 16
_PROJECTED = [(2e8, 4), (2e8, 16), (2e9, 4), (2e9, 16), (2e9, 32), (2e9, 64), (8e9, 64)]  # rows and workers
_CHECKED_SCALE = 0.025
_DELAY_MS = 20


@dataclass(frozen=True)
class _Costs:
    """The parts of a round, in milliseconds of CPU time."""

    row: float
    worker: float  # whatever its rows
    child: float  # that a parent spends on each
    aggregator: float  # apart from its children
    push_bytes: float

    @classmethod
    def fit(cls, rows: int, results: dict[int, Figures]) -> "_Costs":
        """Return the costs that best explain the figures of clusters of several sizes."""
        row, worker = np.polyfit([rows / count for count in results], [one["leaf"] for one in results.values()], 1)
        fewest, most = min(results), max(results)
        at_most = results[most]
        roots = len(_children_of(most)[None])
        child = (at_most["all"] - most * at_most["leaf"]) / (most - roots)
        aggregator = results[fewest]["aggregator"] - len(_children_of(fewest)[None]) * child
        return cls(*map(float, (row, worker, child, aggregator, at_most["MB"] * 1e6 / roots)))

    def round_ms(self, rows: float, workers: int, threads: int, round_trip_ms: float) -> float:
        """Return the time along a round's longest path. A process receives and adds one push at a time."""
        children = _children_of(workers)
        computed = self.row * rows / (workers * threads) + self.worker

        def combined_at(process: str | None) -> float:
            now = computed if process else 0.0
            for arrival in sorted(combined_at(child) + round_trip_ms for child in children[process]):
                now = max(now, arrival) + self.push_bytes / _LINK_BYTES_A_MS + self.child
            return now

        return combined_at(None) + self.aggregator


def run(options: Options) -> None:
    path, _ = sources.dense(options, _SIZE)
    rows = int(_SIZE * sources.ROWS * options.scale)
    results = {count: _measure(path, options.repeats, count) for count in _WORKERS}
    headings = {"MB": "MB to the aggregator", "aggregator": "Its CPU, ms", "busiest": "The busiest worker's, ms"}
    headings |= {"leaf": "A leaf's, ms", "all": "All workers', ms"}
    table = [[str(count), *(f"{one[key]:.2f}" for key in headings)] for count, one in results.items()]
    print_markdown(["Workers", *headings.values()], table)

    costs = _Costs.fit(rows, results)
    print(f"\n{costs}\n\nProjection, for workers of {_PROJECTED_THREADS} threads on links of 10 Gbit/s:\n")
    table = []
    for many_rows, workers in _PROJECTED:
        computing = costs.row * many_rows / (workers * _PROJECTED_THREADS)
        whole = costs.round_ms(many_rows, workers, _PROJECTED_THREADS, _ROUND_TRIP_MS)
        table.append(
            [f"{many_rows:,.0f}", str(workers), f"{computing:.1f}", f"{whole:.1f}", f"{computing / whole:.0%}"]
        )
    print_markdown(["Rows", "Workers", "Computing, ms", "A round, ms", "Efficiency"], table)


def run_links(options: Options) -> None:
    """Print the projected time of a round beside the real one, where every link is so slow that the cores suffice."""
    path, _ = sources.dense(replace(options, scale=_CHECKED_SCALE * options.scale))
    rows = int(_CHECKED_SCALE * sources.ROWS * options.scale)
    small = {"max_bin": 16, "shard_rows": -(-rows // 48)}
    with delayed_links(_DELAY_MS / 1000) as open_link:
        results = {count: _measure(path, 1, count, open_link, **small) for count in _WORKERS}
    costs = _Costs.fit(rows, results)
    table = []
    for count, one in results.items():
        projected = costs.round_ms(rows, count, 1, 2 * _DELAY_MS)
        table.append([str(count), f"{projected:.1f}", f"{one['wall']:.1f}"])
    print_markdown(["Workers", "A round as projected, ms", "As measured, ms"], table)


def _children_of(count: int) -> dict[str | None, list[str]]:
    """Return the children of each of this many workers, and under None those of the aggregator."""
    workers = [f"worker {number}" for number in range(count)]
    tree = CombiningTree()
    tree.set_urls(dict.fromkeys(workers, ""))
    tree.set_holders(workers)
    roots = [worker for worker in workers if not tree.parent_of(worker)]
    return {None: roots, **{worker: tree.children_of(worker) for worker in workers}}


def _measure(
    path: Path,
    repeats: int,
    workers: int,
    open_link: Callable[[int], str] | None = None,
    shard_rows: int | None = None,
    **settings: int,
) -> Figures:
    """Return the figures of one round, on a new cluster whose workers have one thread each."""
    with (
        temporary_cluster(0, [str(path.parent)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
        one_thread_workers(cluster, workers, open_link),
    ):
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
        params = sources.SETTINGS | settings | {"subsample": 1}
        request = JobRequest(dataset=dataset.id, params=params, placement="spread", shard_rows=shard_rows)
        _run_job(client, request, trees=2)  # which loads the kernels
        (figures,) = medians({f"{workers} workers": partial(_per_round, client, request)}, repeats).values()
    return figures


@contextmanager
def one_thread_workers(
    cluster: LocalCluster, count: int, open_link: Callable[[int], str] | None = None
) -> Iterator[None]:
    """Run workers that have joined. With `open_link`, all calls to them and to the aggregator go through such links."""
    aggregator = open_link(parse_url(cluster.url).port or 0) if open_link else cluster.url
    environment = {**os.environ, "SHARDFIT_TOKEN": cluster.token or "", "SHARDFIT_LOG_LEVEL": "error"}
    with ExitStack() as stack:
        for _ in range(count):
            port = choose_ports(LOOPBACK, 0)[0] if open_link else 0
            arguments = ["worker", "--threads=1", f"--port={port}", f"--aggregator={aggregator}"]
            arguments += [f"--advertise={open_link(port)}"] if open_link else []
            stack.callback(ServiceProcess(arguments, environment).finish, 0)
        client = stack.enter_context(closing(ClusterClient(cluster.url, cluster.token)))
        while len(client.describe().workers) < count:
            time.sleep(0.1)
        yield


def _run_job(client: ClusterClient, request: JobRequest, trees: int) -> np.ndarray:
    """Return a job's rounds, milliseconds and megabytes into the aggregator, then each process's ms of CPU."""
    processes = find_services("aggregator") + find_services("worker")

    def read_counters() -> np.ndarray:
        busy = [1000 * sum(process.cpu_times()[:2]) for process in processes]
        return np.array([processes[0].io_counters().read_chars / 1e6, *busy])

    before = read_counters()
    job = client.await_job(
        client.submit(request.model_copy(update={"params": request.params | {"n_estimators": trees}}))
    )
    assert job.model, job.detail
    return np.array([max(share.pushes for share in job.workers), 1000 * job.seconds.train, *(read_counters() - before)])


def _per_round(client: ClusterClient, request: JobRequest) -> Figures:
    """Return the difference between two jobs, which leaves out reading and binning."""
    difference = _run_job(client, request, _MANY_TREES) - _run_job(client, request, _FEW_TREES)
    wall, megabytes, aggregator, *workers = (difference[1:] / difference[0]).tolist()
    leaves = sorted(workers)[: -(-len(workers) // 2)] if len(workers) > 3 else workers  # at least half have no child
    figures = {"wall": wall, "MB": megabytes, "aggregator": aggregator, "busiest": max(workers)}
    return figures | {"leaf": sum(leaves) / len(leaves), "all": sum(workers)}
