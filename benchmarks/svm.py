"""The SVM beside scikit-learn's SVC, which is LIBSVM: its decision values, its speed, and its growth with rows."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from sklearn.datasets import load_svmlight_files
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from benchmarks.harness import (
    Figures,
    Options,
    anonymous_megabytes,
    find_services,
    medians,
    peak_memory,
    print_markdown,
    timing,
)
from benchmarks.sources import NAMES, generate
from shardfit.client.rest import ClusterClient
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.table import Table
from shardfit.learners.model import Model
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer, Scores
from shardfit.messages.datasets import BatchRequest, DatasetRequest, ReadOptions
from shardfit.messages.jobs import Job, JobRequest, TrainingSpec
from shardfit.training.local import train_locally
from shardfit_cli.launchers.local import LocalCluster, temporary_cluster

# Training file, test file, gamma and ranks. None is the default rank.
_SETS = [
    ("heart_scale", "heart_scale", 1 / 13, [270]),
    ("splice.gz", "splice.t.gz", 0.01, [10, 31, 100, 300, 1000]),
    ("a9a.gz", "a9a.t.gz", 0.05, [None]),
]
_SVC_ROWS = 5000  # past which it is left to the benchmark of speed


def run_quality(options: Options) -> None:
    rows = []
    for train, test, gamma, ranks in _SETS:
        if not (paths := _find(options, train, test)):
            continue
        x, y, test_x, test_y = _load(paths)
        theirs = SVC(gamma=gamma).fit(x, y).decision_function(test_x) if len(y) < _SVC_ROWS else None
        for rank in ranks:
            model, _ = train_locally(
                TrainingSpec(learner="svm", params={"gamma": gamma, "rank": rank}), _read(paths[0])
            )
            values, machine = _score(model, paths[1]).margins[0], model.parameters
            figures = [str(machine.rank), f"{machine.exact_share:g}", f"{np.mean((values > 0) == (test_y > 0)):.4f}"]
            peer = ["-", "-"]
            if theirs is not None:
                peer = [f"{np.mean((theirs > 0) == (test_y > 0)):.4f}", f"{np.abs(values - theirs).max():.2g}"]
            rows.append([train, *figures, *peer])
    print_markdown(["", "Rank", "Exact share", "Accuracy", "SVC's", "Largest difference in a decision value"], rows)


def run_speed(options: Options) -> None:
    if not (paths := _find(options, "a9a.gz", "a9a.t.gz")):
        return
    x, y, test_x, test_y = _load(paths)

    def peer(make: Callable[[], Any]) -> Figures:
        figures: Figures = {}
        with timing(figures, "seconds"):
            fitted = make().fit(x, y)
        return figures | {"accuracy": fitted.score(test_x, test_y)}

    def ours(cluster: LocalCluster) -> Figures:
        figures, model, _ = _train(cluster, paths[0], {"gamma": 0.05, "rank": 180})
        return figures | {"accuracy": np.mean(_score(model, paths[1]).predictions == (test_y > 0))}

    with temporary_cluster(options.cores, [str(paths[0])]) as cluster:
        ours(cluster)  # compiles the kernels
        contenders = {
            "shardfit, rank 180": partial(ours, cluster),
            "SVC": partial(peer, partial(SVC, gamma=0.05)),
            "Nystroem and LinearSVC, rank 180": partial(
                peer, lambda: make_pipeline(Nystroem(gamma=0.05, n_components=180, random_state=0), LinearSVC())
            ),
        }
        results = medians(contenders, options.repeats)
    slowest = results["SVC"]["seconds"]
    rows = [
        [name, f"{one['seconds']:.2f}", f"{slowest / one['seconds']:.1f} x", f"{one['accuracy']:.4f}"]
        for name, one in results.items()
    ]
    print_markdown(["a9a", "Train, s", "Speed to SVC", "Accuracy"], rows)


def run_scale(options: Options) -> None:
    def train(rows: int) -> Figures:
        x, y = generate(rows, seed=1)
        pyarrow.parquet.write_table(
            pa.table([*x.T, y], names=[*NAMES, "label"]), path := options.scratch / "rows.parquet"
        )
        peak: Figures = {}
        with temporary_cluster(options.cores, [str(options.scratch)]) as cluster:
            _train(cluster, warm_up, {"rank": 20})
            workers = find_services("worker")
            with peak_memory(peak, *workers, key="memory", above=anonymous_megabytes(*workers)):
                figures, _, job = _train(cluster, path, {"rank": 256})
        return figures | peak | {"accuracy": job.metrics.train["accuracy"]}

    x, y = generate(10_000, seed=2)
    pyarrow.parquet.write_table(
        pa.table([*x.T, y], names=[*NAMES, "label"]), warm_up := options.scratch / "few.parquet"
    )
    sizes = [int(rows * options.scale) for rows in (100_000, 1_000_000)]
    results = medians({f"{rows:,}": partial(train, rows) for rows in sizes}, options.repeats)
    rows = [
        [name, f"{one['seconds']:.1f}", f"{one['memory']:,.0f}", f"{one['accuracy']:.4f}"]
        for name, one in results.items()
    ]
    print_markdown(["Rows", "Train, s", "Workers' peak above idle, MB", "Training accuracy"], rows)


def _find(options: Options, *names: str) -> list[Path]:
    found = [next(options.data.rglob(name), None) if options.data else None for name in names]
    if None in found:
        print(f"There is no {names[0]} under --data.")
        return []
    return found


def _load(paths: list[Path]) -> list[Any]:
    x, y, test_x, test_y = load_svmlight_files(list(map(str, paths)))
    for matrix in (x, test_x):  # SVC takes no wider indices
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return [x, y, test_x, test_y]


def _read(path: Path) -> Table:
    return Table.in_memory(list_files([str(path)]), ReadSettings(options=ReadOptions()))


def _score(model: Model, path: Path) -> Scores:
    table = _read(path)
    return Scorer(model).score(table.read(BatchRequest(start=0, stop=table.schema.rows)))


def _train(cluster: LocalCluster, path: Path, params: dict[str, float]) -> tuple[Figures, Model, Job]:
    """Timed from submitting the job, on rows that datasplit has read, until it has ended."""
    figures: Figures = {}
    with closing(ClusterClient(cluster.url, cluster.token)) as client:
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
        with timing(figures, "seconds"):
            request = JobRequest(dataset=dataset.id, learner="svm", params=params)
            job = client.await_job(client.submit(request))
        return figures, load_model(client.download_model(job.model)), job
