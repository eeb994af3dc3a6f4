"""Other libraries, from a Parquet file to a saved model. Each run has a new process, so that its memory is its own."""

import multiprocessing
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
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
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import Figures, anonymous_megabytes, peak_memory, timing
from benchmarks.sources import Source
from shardfit.compute.arrays import Array

# Given rows and a number of trees, it yields float64[rows, classes] of probabilities after each so many.
Predict = Callable[[Array, int], Iterator[Array]]


@dataclass(frozen=True)
class Problem:
    x: Array
    y: Array
    categorical: list[bool]
    settings: dict[str, Any]  # under shardfit's names, and then those of the peer's mode
    threads: int
    out: Path
    tree_ends: list[float] = field(default_factory=list)  # the clock after each iteration of boosting

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1

    def note_tree(self) -> None:
        self.tree_ends.append(time.perf_counter())


def _train_xgboost(problem: Problem, figures: Figures) -> Predict:
    class Clock(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            problem.note_tree()
            return False

    settings = problem.settings | {"objective": "binary:logistic", "nthread": problem.threads}
    if problem.classes > 2:
        settings |= {"objective": "multi:softprob", "num_class": problem.classes}
    if "max_leaves" in settings:
        settings["grow_policy"] = "lossguide"
    trees = settings.pop("n_estimators")
    kinds = ["c" if is_one else "q" for is_one in problem.categorical]
    with timing(figures, "bin"):
        data = xgboost.QuantileDMatrix(
            problem.x, problem.y, max_bin=256, nthread=problem.threads, feature_types=kinds, enable_categorical=True
        )
    with timing(figures, "train"):
        model = xgboost.train(settings, data, trees, callbacks=[Clock()])
    model.save_model(problem.out.with_suffix(".json"))

    def predict(x: Array, step: int) -> Iterator[Array]:
        margins = None
        for first in range(0, trees, step):
            margins = model.inplace_predict(
                x, iteration_range=(first, first + step), predict_type="margin", base_margin=margins
            )
            yield _probabilities(margins)

    return predict


def _train_lightgbm(problem: Problem, figures: Figures) -> Predict:
    settings = problem.settings | {"objective": "binary", "num_threads": problem.threads, "verbosity": -1}
    if problem.classes > 2:
        settings |= {"objective": "multiclass", "num_class": problem.classes}
    settings["num_leaves"] = settings.pop("max_leaves", 2 ** settings["max_depth"])
    trees, categorical = settings.pop("n_estimators"), np.flatnonzero(problem.categorical).tolist()
    with timing(figures, "bin"):
        data = lightgbm.Dataset(problem.x, problem.y, params=settings, categorical_feature=categorical).construct()
    with timing(figures, "train"):
        model = lightgbm.train(settings, data, trees, callbacks=[lambda _: problem.note_tree()])
    model.save_model(problem.out)

    def predict(x: Array, step: int) -> Iterator[Array]:
        margins: Any = 0.0
        for first in range(0, model.current_iteration(), step):
            margins += model.predict(x, first, step, raw_score=True, num_threads=problem.threads)
            yield _probabilities(margins)

    return predict


def _train_forest(problem: Problem, figures: Figures) -> Predict:
    figures["bin"] = 0
    with timing(figures, "train"):
        model = RandomForestClassifier(**problem.settings, n_jobs=problem.threads, random_state=0)
        model.fit(problem.x, problem.y)
    problem.out.write_bytes(pickle.dumps(model))
    return lambda x, _: iter([model.predict_proba(x)])


def _probabilities(margins: Array) -> Array:
    """Turn float[rows] or float[rows, classes] of margins into float64[rows, classes]."""
    if margins.ndim == 1:
        return np.asarray(expit(np.outer(margins, [-1.0, 1.0])))
    return np.asarray(softmax(margins.astype(np.float64), axis=1))


@dataclass(frozen=True)
class Peer:
    """A library in one of its modes. A plain one learns from every row, with gradients that are not quantised."""

    library: str
    train: Callable[[Problem, Figures], Predict]
    mode: dict[str, Any] = field(default_factory=dict)

    @property
    def is_plain(self) -> bool:
        return not self.mode

    @property
    def title(self) -> str:
        return ", ".join([self.library, *(f"`{name}={value}`" for name, value in self.mode.items())])


_XGBOOST = f"XGBoost {xgboost.__version__}", _train_xgboost
_LIGHTGBM = f"LightGBM {lightgbm.__version__}", _train_lightgbm
_GOSS = {"data_sample_strategy": "goss"}  # which keeps 30% of the rows
_QUANTIZED = {"use_quantized_grad": True}

PEERS = {
    "gbt": {
        "xgboost": Peer(*_XGBOOST),
        "xgboost-subsample": Peer(*_XGBOOST, {"subsample": 0.3}),
        "xgboost-gradient": Peer(*_XGBOOST, {"subsample": 0.2, "sampling_method": "gradient_based"}),
        "lightgbm": Peer(*_LIGHTGBM),
        "lightgbm-bagging": Peer(*_LIGHTGBM, {"bagging_fraction": 0.3, "bagging_freq": 1}),
        "lightgbm-goss": Peer(*_LIGHTGBM, _GOSS),
        "lightgbm-quantized": Peer(*_LIGHTGBM, _QUANTIZED),
        "lightgbm-goss-quantized": Peer(*_LIGHTGBM, _GOSS | _QUANTIZED),
    },
    "forest": {"scikit-learn": Peer(f"scikit-learn {sklearn.__version__}", _train_forest)},
}


def run_peer(peer: Peer, source: Source, settings: dict[str, Any], threads: int, every_tree: bool) -> list[Figures]:
    """Train once, and return a list of the model's figures.

    With `every_tree`, it has the figures after each iteration, as if training had ended there. Otherwise it has only
    the last. The held-out rows are predicted once the clock has stopped.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, peer, *source, settings, threads, every_tree).result()


def _measure(
    peer: Peer, path: Path, held_out: pa.Table, settings: dict[str, Any], threads: int, every_tree: bool
) -> list[Figures]:
    figures: Figures = {}
    with peak_memory(figures, psutil.Process(), above=anonymous_megabytes(psutil.Process())), timing(figures, "all"):
        with timing(figures, "read"):
            table = pq.read_table(path)
            features = [column for column in table.schema if column.name != "label"]
            levels = {one.name: table[one.name].unique() for one in features if one.type == pa.string()}
            x, y = _as_matrix(table, levels), table["label"].to_numpy().astype(np.int8)
            del table
        categorical = [one.name in levels for one in features]
        problem = Problem(x, y, categorical, settings | peer.mode, threads, path.with_name("peer"))
        predict = peer.train(problem, figures)
    step = 1 if every_tree else settings["n_estimators"]
    stages = []
    for stage, probabilities in enumerate(predict(np.ascontiguousarray(_as_matrix(held_out, levels)), step)):
        later = problem.tree_ends[-1] - problem.tree_ends[stage] if every_tree else 0.0
        times = {key: figures[key] - later for key in ("train", "all")}
        stages.append(figures | times | {"trees": (stage + 1) * step, "loss": log_loss(held_out, probabilities)})
    return stages


def log_loss(held_out: pa.Table, probabilities: Array) -> float:
    """Return the mean log loss of float64[rows, classes] of probabilities."""
    own = probabilities[np.arange(len(held_out)), held_out["label"].to_numpy().astype(np.intp)]
    return float(-np.log(np.maximum(own, 1e-15)).mean())


def _as_matrix(table: pa.Table, levels: dict[str, pa.Array]) -> Array:
    names = [name for name in table.column_names if name != "label"]
    columns = [pc.index_in(table[name], levels[name]) if name in levels else table[name] for name in names]
    return np.array([column.to_numpy() for column in columns], np.float32).T
