"""Held-out loss and CPU time of `--learner auto`, beside CatBoost's defaults and AutoGluon."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import shardfit
from benchmarks.harness import Options, find_services, print_markdown
from benchmarks.real_sets import LABEL, RealSet
from benchmarks.traffic import one_thread_workers
from shardfit.compute.arrays import Array
from shardfit.sklearn import AutoClassifier, AutoRegressor
from shardfit_cli.launchers.local import temporary_cluster

TUNING_SETS = [
    RealSet("wa_churn", "modeldata", "churn"),
    RealSet("mlc_churn", "modeldata", "churn"),
    RealSet("ad_data", "modeldata", "Class"),
    RealSet("splice.gz", None),
    RealSet("binary.train.gz", None),
    RealSet("hpc_data", "modeldata", "class"),
    RealSet("Sacramento", "modeldata", "price", is_regression=True),
    RealSet("Computers", "Ecdat", "price", is_regression=True),
    RealSet("hotel_rates", "modeldata", "avg_price_per_room", is_regression=True),
    RealSet("housing_scale", None, is_regression=True),
]
UNSEEN_SETS = [
    RealSet("lending_club", "modeldata", "Class"),
    RealSet("stackoverflow", "modeldata", "Remote"),
    RealSet("Caravan", "ISLR", "Purchase"),
    RealSet("svmguide1", None),
    RealSet("adult.data.gz", None, 14),
    RealSet("College", "ISLR", "Outstate", is_regression=True),
    RealSet("HI", "Ecdat", "whrswk", is_regression=True),
    RealSet("ames", "modeldata", "Sale_Price", is_regression=True),
    RealSet("InstEval", "lme4", "y", is_regression=True, categorical=("s", "d", "dept")),
    RealSet("leaf_id_flavia", "modeldata", "species"),
]

_SMALL_CELLS = 100_000  # a set with more is judged on one of its four folds, and a smaller one on all


class Outcome(NamedTuple):
    loss: float
    seconds: float  # of CPU


@dataclass(frozen=True)
class Fold:
    name: str
    kind: str
    train: pd.DataFrame
    test: pd.DataFrame

    def loss(self, predictions: Array) -> float:
        if self.kind == "regression":
            return float(root_mean_squared_error(self.test[LABEL], predictions))
        return float(log_loss(self.test[LABEL], predictions / predictions.sum(axis=1, keepdims=True)))


def folds_of(real_set: RealSet, data: Path | None) -> Iterator[Fold]:
    frame = real_set.load(data)
    kind = "regression" if real_set.is_regression else "binary" if frame[LABEL].nunique() == 2 else "multiclass"
    for number, (train, test) in enumerate(islice(real_set.split(frame), 4 if frame.size <= _SMALL_CELLS else 1)):
        yield Fold(f"{real_set.name}-{number}", kind, train, test)


def run_peer(peer: str, fold: Fold, python: str, folder: Path) -> Outcome:
    """Run a peer under this interpreter, unless the folder has its result already."""
    out = folder / f"{peer}-{fold.name}.npz"
    if not out.exists():
        paths = [out.with_suffix(f".{role}.parquet") for role in ("train", "test")]
        for path, frame in zip(paths, (fold.train, fold.test), strict=True):
            frame.to_parquet(path)
        script = Path(__file__).with_name("auto_peers.py")
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        subprocess.run([python, "-P", script, peer, fold.kind, *paths, out], check=True, env=environment)
    with np.load(out) as saved:
        return Outcome(fold.loss(saved["predictions"]), float(saved["seconds"]))


def run_auto(effort: str, fold: Fold) -> Outcome:
    estimator = (AutoRegressor if fold.kind == "regression" else AutoClassifier)(effort=effort)
    started = time.process_time()
    with warnings.catch_warnings(action="ignore", category=shardfit.ShardfitWarning):
        estimator.fit(fold.train.drop(columns=LABEL), fold.train[LABEL])
        predict = estimator.predict if fold.kind == "regression" else estimator.predict_proba
        predictions = predict(fold.test.drop(columns=LABEL))
    return Outcome(fold.loss(predictions), time.process_time() - started)


def run(options: Options) -> None:
    """Print each effort's loss and CPU time over its peers'. AutoGluon runs on the unseen sets only."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # one core, as the peers have
    for real_set in TUNING_SETS[-1], TUNING_SETS[2]:
        run_auto("standard", next(folds_of(real_set, options.data)))  # loads the kernels
    _compare("Tuning set", TUNING_SETS, {"catboost": sys.executable}, options)
    autogluon = {"autogluon": options.autogluon} if options.autogluon else {}
    _compare("Unseen set", UNSEEN_SETS, {"catboost": sys.executable} | autogluon, options)


def _compare(title: str, sets: list[RealSet], pythons: dict[str, str], options: Options) -> None:
    pairs = [("quick", "catboost"), *(("standard", peer) for peer in pythons)]
    folder = options.peer_results or options.scratch
    ratios = {}
    for real_set in sets:
        by_fold = []
        for fold in folds_of(real_set, options.data):
            outcomes = {peer: run_peer(peer, fold, python, folder) for peer, python in pythons.items()}
            outcomes |= {effort: run_auto(effort, fold) for effort in ("quick", "standard")}
            by_fold.append(np.ravel([np.divide(outcomes[ours], outcomes[peer]) for ours, peer in pairs]))
        ratios[real_set.name] = [*map(geometric_mean, np.transpose(by_fold))]
        print(real_set.name, np.round(ratios[real_set.name], 3), file=sys.stderr)
    ratios["Geometric mean"] = [*map(geometric_mean, zip(*ratios.values(), strict=True))]
    header = [f"{ours} over {peer}: {what}" for ours, peer in pairs for what in ("loss", "CPU")]
    print_markdown([title, *header], [[name, *(f"{one:.3f}" for one in own)] for name, own in ratios.items()])
    print()


def run_noise(options: Options) -> None:
    """Print what `standard` expects of itself on labels that are pure noise, where 1 is chance and less is better."""
    rows = []
    for count, classes in (300, 2), (2000, 2), (300, 4), (300, 0):
        found = []
        for seed in range(4 * options.repeats):
            random = np.random.default_rng(seed)
            x, y = random.normal(size=(count, 20)), np.arange(count) % classes if classes else random.normal(size=count)
            fitted = (AutoClassifier if classes else AutoRegressor)().fit(x, y)
            scores = [fitted.leaderboard_["estimate"], fitted.leaderboard_["trials"][0]["score"]]
            found.append(np.divide(scores, np.log(classes) if classes else y.std()))
        estimates, best = np.transpose(found)
        figures = estimates.mean(), estimates.min(), best.mean()
        rows.append([f"{count:,} rows, {classes or 'no'} classes", *(f"{one:.4f}" for one in figures)])
    print_markdown(["Noise", "Estimate, mean", "Estimate, lowest", "Best trial's score, mean"], rows)


def run_workers(options: Options) -> None:
    """Print the busiest of four workers' share of their CPU time in a `standard` search."""
    rows = []
    with (
        temporary_cluster(0, [str(options.scratch)]) as cluster,
        closing(shardfit.Client(cluster.url, cluster.token)) as client,
        one_thread_workers(cluster, 4),
    ):
        workers = find_services("worker")
        for real_set in TUNING_SETS[-1], TUNING_SETS[1], TUNING_SETS[5], TUNING_SETS[7]:
            frame = real_set.load(options.data)
            task = "regression" if real_set.is_regression else "classification"
            before = [sum(worker.cpu_times()[:2]) for worker in workers]
            client.train(frame, LABEL, learner="auto", task=task, placement="spread").wait(progress=False)
            seconds = np.subtract([sum(worker.cpu_times()[:2]) for worker in workers], before)
            rows.append([real_set.name, f"{seconds.sum():.1f}", f"{seconds.max() / seconds.sum():.2f}"])
    print_markdown(["Data", "Workers' CPU, s", "Busiest one's share"], rows[1:])  # the first loads the kernels
