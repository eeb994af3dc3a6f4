"""Other libraries, from a Parquet file to a saved model. Each run has a new process, so that its memory is its own."""

import multiprocessing
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sklearn
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

from benchmarks.harness import Figures, anonymous_megabytes, peak_memory, timing
from benchmarks.sources import Source
from shardfit.compute.arrays import Array

Predict = Callable[[Array], Any]


@dataclass(frozen=True)
class Problem:
    x: Array
    y: Array
    categorical: list[bool]
    settings: dict[str, Any]  # under shardfit's names
    threads: int
    out: Path

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1


def train_xgboost(problem: Problem, figures: Figures) -> Predict:
    settings = problem.settings | {"objective": "binary:logistic", "nthread": problem.threads}
    if problem.classes > 2:
        settings |= {"objective": "multi:softprob", "num_class": problem.classes}
    if "max_leaves" in settings:
        settings["grow_policy"] = "lossguide"
    kinds = ["c" if is_one else "q" for is_one in problem.categorical]
    with timing(figures, "bin"):
        data = xgboost.QuantileDMatrix(
            problem.x, problem.y, max_bin=256, nthread=problem.threads, feature_types=kinds, enable_categorical=True
        )
    with timing(figures, "train"):
        model = xgboost.train(settings, data, settings.pop("n_estimators"))
    model.save_model(problem.out.with_suffix(".json"))
    return model.inplace_predict


def _train_lightgbm(problem: Problem, figures: Figures) -> Predict:
    settings = problem.settings | {"objective": "binary", "num_threads": problem.threads, "verbosity": -1}
    if problem.classes > 2:
        settings |= {"objective": "multiclass", "num_class": problem.classes}
    settings["num_leaves"] = settings.pop("max_leaves", 2 ** settings["max_depth"])
    trees, categorical = settings.pop("n_estimators"), np.flatnonzero(problem.categorical).tolist()
    with timing(figures, "bin"):
        data = lightgbm.Dataset(problem.x, problem.y, params=settings, categorical_feature=categorical).construct()
    with timing(figures, "train"):
        model = lightgbm.train(settings, data, trees)
    model.save_model(problem.out)
    return model.predict


def _train_forest(problem: Problem, figures: Figures) -> Predict:
    figures["bin"] = 0
    with timing(figures, "train"):
        model = RandomForestClassifier(**problem.settings, n_jobs=problem.threads, random_state=0)
        model.fit(problem.x, problem.y)
    problem.out.write_bytes(pickle.dumps(model))
    predict: Predict = model.predict_proba
    return predict


Train = Callable[[Problem, Figures], Predict]

PEERS: dict[str, dict[str, Train]] = {
    "gbt": {f"XGBoost {xgboost.__version__}": train_xgboost, f"LightGBM {lightgbm.__version__}": _train_lightgbm},
    "forest": {f"scikit-learn {sklearn.__version__}": _train_forest},
}


def run_peer(train: Train, source: Source, settings: dict[str, Any], threads: int) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, train, *source, settings, threads).result()


def _measure(train: Train, path: Path, held_out: pa.Table, settings: dict[str, Any], threads: int) -> Figures:
    figures: Figures = {}
    with peak_memory(figures, psutil.Process(), above=anonymous_megabytes(psutil.Process())), timing(figures, "all"):
        with timing(figures, "read"):
            table = pq.read_table(path)
            features = [field for field in table.schema if field.name != "label"]
            levels = {one.name: table[one.name].unique() for one in features if one.type == pa.string()}
            x, y = _as_matrix(table, levels), table["label"].to_numpy().astype(np.int8)
            del table
        categorical = [one.name in levels for one in features]
        predict = train(Problem(x, y, categorical, settings, threads, path.with_name("peer")), figures)
    return figures | {"loss": log_loss(held_out["label"].to_numpy(), predict(_as_matrix(held_out, levels)))}


def _as_matrix(table: pa.Table, levels: dict[str, pa.Array]) -> Array:
    names = [name for name in table.column_names if name != "label"]
    columns = [pc.index_in(table[name], levels[name]) if name in levels else table[name] for name in names]
    return np.array([column.to_numpy() for column in columns], np.float32).T
