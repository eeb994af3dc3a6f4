"""Held-out loss of boosted trees and AUC of forests, beside peers at equal settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

from benchmarks.harness import Options, print_markdown, read_rows
from benchmarks.sources import SETTINGS, TREES
from shardfit.compute.arrays import Array
from shardfit.formats.chunks import ReadSettings
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.rows import Rows, TextColumn, as_numbers, as_text, positions_of
from shardfit.messages.sparse import FEATURES, SparseColumn
from shardfit.training.local import train_locally
from shardfit_cli.commands.demo import write_flights

LEVELS, LEVEL_ROWS = 20_000, 500_000


@dataclass(frozen=True)
class Problem:
    name: str
    train: str
    test: str
    label: int = 0  # its position among the columns
    regression: bool = False


PUBLIC = [
    Problem("adult", "adult.data.gz", "adult.test.gz", label=-1),
    Problem("a9a", "a9a.gz", "a9a.t.gz"),
    Problem("agaricus", "agaricus.txt.train.gz", "agaricus.txt.test"),
    Problem("splice", "splice.gz", "splice.t.gz"),
    Problem("svmguide1", "svmguide1", "svmguide1.t"),
    Problem("breast cancer", "DataSet1", "EvalSet1"),
    Problem("LightGBM's binary", "binary.train.gz", "binary.test"),
    Problem("LightGBM's multiclass", "multiclass.train.gz", "multiclass.test"),
    Problem("LightGBM's regression", "regression.train.gz", "regression.test", regression=True),
]
WITHOUT_TEST_FILES = [Problem("heart", "heart_scale", ""), Problem("housing", "housing_scale", "", regression=True)]
_FOLDS = 5


class Split:
    """Training and held-out rows, as shardfit reads them and as matrices for the peers."""

    def __init__(self, problem: Problem, train: Path, test: Path) -> None:
        self._table, self._rows = read_rows(train)
        schema = self._table.schema
        expected = {column.name: column.kind for column in schema.columns}
        _, self._held_out = read_rows(test, ReadSettings(options=ReadOptions(), expected=expected))
        self._label, self._regression = schema.columns[problem.label].name, problem.regression
        self._columns = [column for column in schema.columns if column.name != self._label]
        self.categorical = [at for at, column in enumerate(self._columns) if column.kind == "categorical"]
        self.x, self.test_x = self._matrix(self._rows), self._matrix(self._held_out)
        labels = np.concatenate([self._labels(self._rows), self._labels(self._held_out)])
        self.classes = 0 if problem.regression else len(np.unique(labels))
        labels = np.unique(labels, return_inverse=True)[1] if self.classes else labels
        self.y, self.test_y = np.split(labels, [self._rows.count])

    def shardfit(self, learner: str, **params: Any) -> Array:
        params["task"] = "regression" if self._regression else "classification"
        model, _ = train_locally(TrainingSpec(learner=learner, label=self._label, params=params), self._table)
        scores = Scorer(model).score(self._held_out)
        return np.asarray(scores.predictions if self._regression else scores.probabilities)

    def loss(self, predicted: Array) -> float:
        return float((log_loss if self.classes else mean_squared_error)(self.test_y, predicted))

    def _labels(self, rows: Rows) -> Array:
        if isinstance(column := rows.column(self._label), TextColumn):
            return np.char.rstrip(column.levels, ".")[column.codes]  # as adult's test file ends them
        return as_numbers(column)

    def _matrix(self, rows: Rows) -> Array:
        if isinstance(sparse := rows.columns.get(FEATURES), SparseColumn):
            indices = next(column.indices for column in self._columns if column.indices)
            matrix = np.zeros((rows.count, indices.base + indices.width))
            known = sparse.indices < matrix.shape[1]
            matrix[sparse.entry_rows()[known], sparse.indices[known]] = sparse.values[known]
            return matrix
        return np.column_stack([self._numbers(rows, column.name) for column in self._columns])

    def _numbers(self, rows: Rows, name: str) -> Array:
        if isinstance(known := self._rows.column(name), TextColumn):
            codes = as_text(rows.column(name)).recode(positions_of(sorted(known.levels)))
            return np.where(codes < 0, np.nan, codes)
        return as_numbers(rows.column(name))


def run_boosting(options: Options) -> None:
    rows = []
    for name, splits in _problems(options):
        losses = [
            [one.loss(one.shardfit("gbt", n_estimators=TREES, **SETTINGS)), _xgboost(one), _lightgbm(one)]
            for one in splits
        ]
        ours, *peers = np.mean(losses, axis=0)
        rows.append([name, *(f"{loss:.4g}" for loss in (ours, *peers)), f"{ours / min(peers) - 1:+.1%}"])
    peers = [f"XGBoost {xgboost.__version__}", f"LightGBM {lightgbm.__version__}"]
    print_markdown(["Log loss, or squared error", "shardfit", *peers, "Against the better"], rows)


def run_forests(options: Options) -> None:
    rows = []
    for name, (split, *_) in _problems(options):
        if name not in ("flights", "adult"):
            continue
        ours = split.shardfit("forest", n_estimators=TREES, max_depth=16)
        peer = RandomForestClassifier(TREES, max_depth=16, random_state=0).fit(split.x, split.y)
        both = ours, peer.predict_proba(split.test_x)
        rows.append([name, *(f"{roc_auc_score(split.test_y, chances[:, 1]):.4f}" for chances in both)])
    print_markdown(["AUC", "shardfit", "scikit-learn"], rows)


def _problems(options: Options) -> Iterator[tuple[str, list[Split]]]:
    yield "flights", [Split(Problem("", "", "", label=-1), *write_flights(options.scratch))]
    for problem in PUBLIC if options.data else []:
        yield problem.name, [Split(problem, _find(options, problem.train), _find(options, problem.test))]
    for problem in WITHOUT_TEST_FILES if options.data else []:
        yield f"{problem.name}, {_FOLDS} folds", list(_folds(problem, options))
    random = np.random.default_rng(1)
    draws = {"evenly": random.integers(0, LEVELS, LEVEL_ROWS), "by Zipf's law": random.zipf(1.2, LEVEL_ROWS) % LEVELS}
    for name, level in draws.items():
        yield f"{LEVELS:,} categories, {name}", [Split(Problem("", "", ""), *_write_levels(level, options.scratch))]


def _find(options: Options, name: str) -> Path:
    assert options.data
    return next(options.data.resolve().rglob(name))


def _folds(problem: Problem, options: Options) -> Iterator[Split]:
    lines = _find(options, problem.train).read_text().splitlines(keepends=True)
    train, test = options.scratch / "train.libsvm", options.scratch / "test.libsvm"
    for fold in range(_FOLDS):
        train.write_text("".join(line for at, line in enumerate(lines) if at % _FOLDS != fold))
        test.write_text("".join(lines[fold::_FOLDS]))
        yield Split(problem, train, test)


def _write_levels(level: Array, folder: Path) -> tuple[Path, Path]:
    """Each category, and each of three numbers, adds a normal amount to the log-odds."""
    random = np.random.default_rng(0)
    x = random.normal(size=(3, LEVEL_ROWS))
    label = random.normal(size=LEVELS)[level] + x.sum(axis=0) / 2 + random.logistic(size=LEVEL_ROWS) > 0
    table = pa.table([label, np.char.add("c", level.astype(str)), *x], names=["label", "level", "a", "b", "c"])
    paths = folder / "train.parquet", folder / "test.parquet"
    pq.write_table(table[LEVEL_ROWS // 5 :], paths[0])
    pq.write_table(table[: LEVEL_ROWS // 5], paths[1])
    return paths


def _xgboost(split: Split) -> float:
    kinds = ["c" if at in split.categorical else "q" for at in range(split.x.shape[1])]
    objectives: dict[int, dict[str, Any]] = {0: {}, 2: {"objective": "binary:logistic"}}
    objective = objectives.get(split.classes, {"objective": "multi:softprob", "num_class": split.classes})
    train = xgboost.DMatrix(split.x, split.y, feature_types=kinds, enable_categorical=True)
    return split.loss(xgboost.train(SETTINGS | objective, train, TREES).inplace_predict(split.test_x))


def _lightgbm(split: Split) -> float:
    objectives: dict[int, dict[str, Any]] = {0: {}, 2: {"objective": "binary"}}
    objective = objectives.get(split.classes, {"objective": "multiclass", "num_class": split.classes})
    train = lightgbm.Dataset(split.x, split.y, categorical_feature=split.categorical)
    # XGBoost and shardfit have no such limits.
    settings = SETTINGS | objective | {"num_leaves": 64, "min_data_in_leaf": 1, "min_data_in_bin": 1, "verbosity": -1}
    return split.loss(np.asarray(lightgbm.train(settings, train, TREES).predict(split.test_x)))
