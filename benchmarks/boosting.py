"""100 trees of depth 6 on 2,000,000 x 28 dense rows: workers over HTTP, beside XGBoost and LightGBM."""

from contextlib import closing
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from sklearn.metrics import log_loss

from benchmarks.harness import Figures, Options, medians, print_markdown, timing
from shardfit.client._cluster import ClusterClient
from shardfit.learners._model import Model
from shardfit.learners._scoring import Scorer
from shardfit.messages._arrays import Array
from shardfit.messages._datasets import DatasetRequest
from shardfit.messages._jobs import JobRequest
from shardfit.messages._rows import NumberColumn, Rows
from shardfit_cli._launcher import temporary_cluster

ROWS, HELD_OUT_ROWS, FEATURES, TREES = 2_000_000, 200_000, 28, 100
NAMES = [f"x{feature}" for feature in range(FEATURES)]
SETTINGS = {"max_depth": 6, "learning_rate": 0.1, "reg_lambda": 1.0, "min_child_weight": 1.0}

Examples = tuple[Array, Array]


def generate(rows: int, seed: int) -> Examples:
    """Normal features. The log-odds are linear in all of them, plus an interaction and two curves."""
    slopes = np.random.default_rng(0).normal(0, 0.3, FEATURES)
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), np.float32)
    log_odds = x @ slopes + x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + (x[:, 3] ** 2 - 1) / 2
    return x, (random.random(rows) < 1 / (1 + np.exp(-log_odds))).astype(np.int8)


def run(options: Options) -> None:
    held_out = generate(HELD_OUT_ROWS, seed=2)
    source, small = options.scratch / "dense.parquet", options.scratch / "small.parquet"
    write(generate(int(ROWS * options.scale), seed=1), source)
    write(generate(100_000, seed=3), small)
    with (
        temporary_cluster(options.cores, [str(options.scratch)]) as cluster,
        closing(ClusterClient(cluster.url, cluster.token)) as client,
    ):
        _shardfit(client, small, held_out)  # compiles the kernels
        contenders = {
            f"shardfit, {options.cores} workers": partial(_shardfit, client, source, held_out),
            f"XGBoost {xgboost.__version__}": partial(_xgboost, options.cores, source, held_out),
            f"LightGBM {lightgbm.__version__}": partial(_lightgbm, options.cores, source, held_out),
        }
        results = medians(contenders, options.repeats)

    stages = ["read", "bin", "train", "all"]
    rows = [[name, *(f"{one[stage]:.1f}" for stage in stages), f"{one['loss']:.4f}"] for name, one in results.items()]
    print_markdown(["", "Read, s", "Bin, s", "Train, s", "File to model, s", "Held-out log loss"], rows)
    ours, *peers = results.values()
    best = {key: min(peer[key] for peer in peers) for key in ours}
    print(
        f"\nAgainst the better peer: training {best['train'] / ours['train']:.2f} x as fast, file to model "
        f"{best['all'] / ours['all']:.2f} x, log loss {ours['loss'] / best['loss'] - 1:+.2%}."
    )


def write(examples: Examples, path: Path) -> None:
    pq.write_table(pa.table([*examples[0].T, examples[1]], names=[*NAMES, "label"]), path)


def _read(path: Path) -> Examples:
    table = pq.read_table(path)
    return np.array([table[name].to_numpy() for name in NAMES]).T, table["label"].to_numpy()


def _shardfit(client: ClusterClient, source: Path, held_out: Examples) -> Figures:
    figures: Figures = {}
    with timing(figures, "all"):
        with timing(figures, "read"):
            dataset = client.await_dataset(client.register(DatasetRequest(sources=[str(source)])))
        request = JobRequest(dataset=dataset.id, params=SETTINGS | {"n_estimators": TREES}, placement="spread")
        job = client.await_job(client.submit(request))
        assert job.model, job.detail
        content = client.download_model(job.model)
    client.delete_dataset(dataset.id)  # with its cache, so the next run parses again
    columns = {name: NumberColumn(values=values) for name, values in zip(NAMES, held_out[0].T, strict=True)}
    scores = Scorer(Model.from_bytes(content)).score(Rows(count=HELD_OUT_ROWS, columns=columns))
    loss = log_loss(held_out[1], scores.probabilities)
    return figures | {"bin": job.seconds.prepare, "train": job.seconds.train, "loss": loss}


def _xgboost(threads: int, source: Path, held_out: Examples) -> Figures:
    figures: Figures = {}
    with timing(figures, "all"):
        with timing(figures, "read"):
            x, y = _read(source)
        with timing(figures, "bin"):
            data = xgboost.QuantileDMatrix(x, y, max_bin=256, nthread=threads)
        with timing(figures, "train"):
            settings = SETTINGS | {"objective": "binary:logistic", "tree_method": "hist", "nthread": threads}
            model = xgboost.train(settings, data, TREES)
    return figures | {"loss": log_loss(held_out[1], model.inplace_predict(held_out[0]))}


def _lightgbm(threads: int, source: Path, held_out: Examples) -> Figures:
    figures: Figures = {}
    settings = SETTINGS | {"objective": "binary", "num_leaves": 64, "num_threads": threads, "verbosity": -1}
    with timing(figures, "all"):
        with timing(figures, "read"):
            x, y = _read(source)
        with timing(figures, "bin"):
            data = lightgbm.Dataset(x, y, params=settings).construct()
        with timing(figures, "train"):
            model = lightgbm.train(settings, data, TREES)
    return figures | {"loss": log_loss(held_out[1], model.predict(held_out[0]))}
