"""Scoring with the dense race's model: many rows in this process, and one over REST."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import httpx
import numpy as np
import orjson
import xgboost

from benchmarks import sources
from benchmarks.harness import Figures, Options, medians, print_markdown, read_rows, timing
from benchmarks.store import echo_server
from benchmarks.trees import BOOSTING
from shardfit.client.rest import ClusterClient
from shardfit.compute.threads import thread_pool
from shardfit.learners.exporting import export_model
from shardfit.learners.model import Model
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import DatasetRequest
from shardfit.messages.jobs import JobRequest, TrainingSpec
from shardfit.messages.rows import NumberColumn, Rows
from shardfit.training.local import train_locally
from shardfit_cli.launchers.local import temporary_cluster

_ROWS, _TRAINING_ROWS, _CALLS = 1_000_000, 200_000, 2000


def run_batch(options: Options) -> None:
    """XGBoost loads an export, so both walk the same trees. Both begin with one float32 matrix."""
    model, (x, _) = train_dense(options), sources.generate(int(_ROWS * options.scale), seed=2)
    scorer, peer = Scorer(model), xgboost.Booster({"nthread": options.cores})
    peer.load_model(bytearray(export_model(model, "xgboost").content))
    order = [sources.NAMES.index(name) for name in peer.feature_names or sources.NAMES]
    assert order == sorted(order)
    chances = {}

    def ours() -> Figures:
        with timing(figures := Figures(), "s"), thread_pool(options.cores):
            columns = {name: NumberColumn(values=values) for name, values in zip(sources.NAMES, x.T, strict=True)}
            chances["ours"] = scorer.score(Rows(count=len(x), columns=columns)).probabilities
        return figures

    def theirs() -> Figures:
        with timing(figures := Figures(), "s"):
            chances["theirs"] = peer.inplace_predict(x)
        return figures

    ours()
    results = medians({"shardfit": ours, f"XGBoost {xgboost.__version__}": theirs}, options.repeats)
    print_markdown(["", f"{len(x):,} rows, s"], [[name, f"{one['s']:.2f}"] for name, one in results.items()])
    own, other = (one["s"] for one in results.values())
    difference = np.abs(np.array(chances["ours"])[:, 1] - chances["theirs"]).max()
    print(f"\nSpeed to the peer: {other / own:.2f}. Probabilities differ by at most {difference:.0e}.")


def run_latency(options: Options) -> None:
    model, (path, _) = train_dense(options), sources.dense(options)
    body = orjson.dumps({"rows": [dict(zip(sources.NAMES, sources.generate(1, seed=2)[0][0].tolist(), strict=True))]})
    with (
        temporary_cluster(options.cores, [str(options.scratch)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
        httpx.Client(trust_env=False, verify=False, timeout=60) as http,
        echo_server() as echo_url,
    ):
        url = f"{cluster.url}/v1/models/{client.upload_model(model.to_bytes()).id}/predict"
        post = partial(http.post, content=body, headers={"Authorization": f"Bearer {cluster.token}"})
        calls = {name: partial(_time_calls, partial(post, to)) for name, to in (("echo", echo_url), ("score", url))}
        results = {"idle": medians(calls, options.repeats)}
        dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(path)])))
        endless = BOOSTING | {"n_estimators": 100_000}
        job = client.submit(JobRequest(dataset=dataset.id, params=endless, placement="spread"))
        while not http.get(f"{cluster.url}/v1/jobs/{job.id}", headers=post.keywords["headers"]).json()["progress"]:
            time.sleep(0.2)
        results["during training"] = medians(calls, options.repeats)
    print_markdown(
        ["", "Bare echo: median, ms", "p99", "One row: median, ms", "p99", "Ratio of medians"],
        [
            [state, *(f"{ms:.2f}" for ms in (*echo.values(), *score.values(), score["median"] / echo["median"]))]
            for state, (echo, score) in ((state, both.values()) for state, both in results.items())
        ],
    )


def train_dense(options: Options) -> Model:
    sources.write(sources.generate(_TRAINING_ROWS, seed=1), path := options.scratch / "rows.parquet")
    return train_locally(TrainingSpec(params=BOOSTING), read_rows(path)[0])[0]


def _time_calls(call: Callable[[], httpx.Response]) -> Figures:
    call().raise_for_status()
    seconds = []
    for _ in range(_CALLS):
        with timing(figures := Figures(), "s"):
            call().raise_for_status()
        seconds.append(figures["s"])
    return {"median": 1000 * float(np.median(seconds)), "p99": 1000 * float(np.quantile(seconds, 0.99))}
