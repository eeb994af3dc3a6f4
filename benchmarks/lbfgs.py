"""L-BFGS beside scikit-learn's solvers, each stopped at the same objective."""

import gzip
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import Figures, Options, medians, print_markdown, timing
from shardfit.client.rest import ClusterClient
from shardfit.learners.registry import load_model
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import JobRequest
from shardfit_cli.launchers.local import temporary_cluster

ROWS = 1_000_000
_GAPS = (1e-3, 1e-5)  # above the optimum, as shares of it
_TOLERANCES = [10.0**-power for power in range(1, 9)]


def run(options: Options) -> None:
    source = next(options.data.rglob("a9a.gz"), None) if options.data else None
    if source is None:
        print("There is no a9a.gz under --data.")
        return
    path = options.scratch / "rows.libsvm"
    lines = gzip.decompress(source.read_bytes()).splitlines(keepends=True)
    path.write_bytes(b"".join(islice(cycle(lines), int(ROWS * options.scale))))
    x, y = load_svmlight_file(str(path))
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)  # liblinear takes no wider ones
    with (
        temporary_cluster(options.cores, [str(path)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
    ):
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
        solvers: dict[str, Callable[[float], Figures]] = {
            "shardfit": partial(_shardfit, client, dataset.id, x, y),
            **{name: partial(_scikit_learn, name, x, y) for name in ("lbfgs", "liblinear")},
        }
        optimum = _scikit_learn("newton-cholesky", x, y, 1e-10)["objective"]
        tolerances = {name: _find_tolerances(solve, optimum) for name, solve in solvers.items()}
        rows = []
        for gap in _GAPS:
            contenders = {name: partial(solve, tolerances[name][gap]) for name, solve in solvers.items()}
            ours, *peers = (one["seconds"] for one in medians(contenders, options.repeats).values())
            rows.append([f"{gap:g}", *(f"{seconds:.2f}" for seconds in (ours, *peers)), f"{min(peers) / ours:.2f} x"])
        default = medians({"default": partial(solvers["shardfit"], None)}, options.repeats)["default"]
    print_markdown(["Above the optimum by at most", *(f"{name}, s" for name in solvers), "Speed to the faster"], rows)
    gap = default["objective"] / optimum - 1
    print(f"\nWith its default tol, shardfit takes {default['seconds']:.2f} s, and ends {gap:.1e} above the optimum.")


def _find_tolerances(solve: Callable[[float], Figures], optimum: float) -> dict[float, float]:
    """Return for each gap the largest power of ten at which the solver stops within it."""
    found: dict[float, float] = {}
    for tolerance in _TOLERANCES:
        reached = solve(tolerance)["objective"] / optimum - 1
        found = {gap: tolerance for gap in _GAPS if reached <= gap} | found
        if len(found) == len(_GAPS):
            break
    return found


def _objective(x: Any, y: np.ndarray, weights: np.ndarray, intercept: float) -> float:
    return float(np.logaddexp(0, -y * (x @ weights + intercept)).sum() + weights @ weights / 2)


def _scikit_learn(solver: str, x: Any, y: np.ndarray, tolerance: float) -> Figures:
    figures: Figures = {}
    with timing(figures, "seconds"):
        model = LogisticRegression(solver=solver, tol=tolerance, max_iter=10_000).fit(x, y)
    return figures | {"objective": _objective(x, y, model.coef_[0], model.intercept_[0])}


def _shardfit(client: ClusterClient, dataset: str, x: Any, y: np.ndarray, tolerance: float | None) -> Figures:
    """Timed from submitting the job, on rows that datasplit has read, until its model is here."""
    figures: Figures = {}
    with timing(figures, "seconds"):
        job = client.await_job(client.submit(JobRequest(dataset=dataset, learner="linear", params={"tol": tolerance})))
        model = load_model(client.download_model(job.model)).parameters
    weights = np.zeros(x.shape[1])
    weights[model.slots - 1] = model.values  # the file's indices begin at 1
    return figures | {"objective": _objective(x, y, weights, model.intercepts[0])}
