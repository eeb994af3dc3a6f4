"""From text to cached shards, beside pyarrow's CSV reader and XGBoost's LIBSVM reader; and memory on a large file."""

import gzip
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import xgboost

from benchmarks.harness import Figures, Options, find_services, medians, peak_memory, print_markdown, timing
from benchmarks.sources import NAMES, generate
from shardfit.client.rest import ClusterClient
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.table import Table
from shardfit.messages.codec import ARROW
from shardfit.messages.datasets import BatchRequest, Dataset, DatasetRequest, ReadOptions
from shardfit.messages.rows import SampleBatch
from shardfit.transport.connection import Connection
from shardfit_cli.launchers.local import temporary_cluster
from shardfit_datasplit.access import Access
from shardfit_datasplit.cache import Cache
from shardfit_datasplit.ingest import Contents, Ingester
from shardfit_datasplit.uploads import Uploads
from shardfit_service.storage.documents import Records

CSV_BYTES, LIBSVM_BYTES, LARGE_BYTES = 500e6, 200e6, 5e9


def run_ingest(options: Options) -> None:
    table, sparse = options.scratch / "dense.csv", options.scratch / "sparse.libsvm"
    _repeat(*_csv_rows(), table, CSV_BYTES * options.scale)
    _repeat(b"", _libsvm_rows(options.data), sparse, LIBSVM_BYTES * options.scale)
    pa.set_cpu_count(options.cores)
    warnings.filterwarnings("ignore", ".*Text file input has been deprecated")
    peers: dict[Path, tuple[str, Callable[[], object]]] = {
        table: (f"pyarrow {pa.__version__}", partial(pyarrow.csv.read_csv, table)),
        sparse: (f"XGBoost {xgboost.__version__}", partial(xgboost.DMatrix, f"{sparse}?format=libsvm")),
    }
    rows = []
    with _cluster(options) as (client, connection):
        for path, (peer, read) in peers.items():
            ours = partial(_shardfit, client, connection, path, options.scratch / "state")
            ours()  # compiles the kernels
            results = medians({"shardfit": ours, peer: partial(_timed, read)}, options.repeats)
            times, first = results["shardfit"], results["shardfit"]["first"]
            rows.append(
                [
                    f"{path.name}, {path.stat().st_size / 1e6:.0f} MB",
                    f"{first:.2f}",
                    f"{results[peer]['first']:.2f} ({peer})",
                    f"{results[peer]['first'] / first:.2f} x",
                    *(f"{times[key]:.2f} ({first / times[key]:.1f} x)" for key in ("cached", "http")),
                ]
            )
    print_markdown(["", "First pass, s", "Peer, s", "Speed to peer", "Cached pass, s", "Cached, over HTTP, s"], rows)


def run_memory(options: Options) -> None:
    _repeat(*_csv_rows(), path := options.scratch / "large.csv", LARGE_BYTES * options.scale)
    figures: Figures = {}
    with (
        _cluster(options) as (client, connection),
        peak_memory(figures, *find_services("datasplit")),
        timing(figures, "seconds"),
    ):
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
        _fetch_shards(connection, dataset)
    row = [f"{path.stat().st_size / 1e9:.1f}", f"{dataset.rows:,}", f"{figures['seconds']:.0f}"]
    print_markdown(["CSV, GB", "Rows", "Read and served, s", "Peak anonymous MB"], [[*row, f"{figures['peak']:.0f}"]])


def _csv_rows() -> tuple[bytes, bytes]:
    """A header, and rows of 28 floats, a category and a label."""
    x, y = generate(100_000, seed=1)
    columns = [*x.T, np.char.add("city", (100 * np.abs(x[:, 0])).astype(int).astype(str)), y]
    sink = pa.BufferOutputStream()
    table = pa.table(columns, names=[*NAMES, "city", "label"])
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(quoting_style="none"))
    header, _, rows = sink.getvalue().to_pybytes().partition(b"\n")
    return header + b"\n", rows


def _libsvm_rows(data: Path | None) -> bytes:
    if data and (found := next(data.rglob("a9a.gz"), None)):
        return gzip.decompress(found.read_bytes())
    print("There is no a9a.gz under --data, so the LIBSVM rows are generated in its shape.", file=sys.stderr)
    indices = np.random.default_rng(0).integers(1, 9, (30_000, 14)) + 8 * np.arange(14)
    return "".join(f"{row[0] % 2} {' '.join(f'{index}:1' for index in row)}\n" for row in indices).encode()


def _repeat(header: bytes, rows: bytes, path: Path, size: float) -> None:
    with path.open("wb") as file:
        file.write(header)
        while file.tell() < size:
            file.write(rows)


@contextmanager
def _cluster(options: Options) -> Iterator[tuple[ClusterClient, Connection]]:
    """A client of the aggregator, and a connection to datasplit such as a worker has."""
    with (
        temporary_cluster(1, [str(options.scratch)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
        closing(Connection(cluster.datasplit_url, cluster.token, ARROW)) as connection,
    ):
        yield client, connection


def _timed(read: Callable[[], object]) -> Figures:
    figures: Figures = {}
    with timing(figures, "first"):
        read()
    return figures


def _shardfit(client: ClusterClient, connection: Connection, path: Path, state: Path) -> Figures:
    figures: Figures = {}
    with timing(figures, "first"):
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
    _finish_writing()
    with timing(figures, "http"):
        _fetch_shards(connection, dataset)
    client.delete(dataset.id)  # with its cache, so the next run parses again

    # The cached pass without the transport: datasplit's own objects, which build every shard.
    contents = Contents(files=list_files([str(path)]), settings=ReadSettings(options=ReadOptions()))
    with closing(Records(state, "datasplit")) as records:
        cache = Cache(state / "cache", sys.maxsize)
        ingester = Ingester(cache, Uploads(state / "uploads", records), Access([str(path)]), set)
        ingester.ingest(contents)
        _finish_writing()
        with timing(figures, "cached"):
            chunks = ingester.chunks(dataset, contents)
            table = Table(dataset, chunks.counts, lambda number: chunks.load(number).rows)
            for start in range(0, dataset.rows, dataset.shard_rows):
                table.read(BatchRequest(start=start, stop=min(start + dataset.shard_rows, dataset.rows)))
    return figures


def _finish_writing() -> None:
    """So that one pass does not pay for the write-back of another."""
    if hasattr(os, "sync"):
        os.sync()


def _fetch_shards(connection: Connection, dataset: Dataset) -> None:
    for shard in range(dataset.shards):
        connection.call(SampleBatch, "GET", f"/v1/datasets/{dataset.id}/shards/{shard}")
