"""Held-out loss and CPU time of `--learner auto`, beside CatBoost's defaults and AutoGluon."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.real_sets import LABEL, RealSet
from shardfit.compute.arrays import Array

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
