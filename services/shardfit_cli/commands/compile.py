"""`shardfit compile`: runs every kernel once on made-up rows, which leaves it in the kernel cache."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.readers.csv_kernels import scan_quoted
from shardfit.formats.table import Table
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import BatchRequest, ReadOptions
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import train_locally

_LOSSES = ("absolute", "huber", "quantile", "poisson", "tweedie")
_RUNS: list[tuple[str, str, dict[str, Any]]] = [
    *((learner, label, {}) for learner in ("gbt", "forest") for label in ("label", "amount", "category")),
    *(("gbt", "amount", {"loss": loss, "subsample": 0.9}) for loss in _LOSSES),
    ("gbt", "label", {"max_leaves": 5}),
]
_LINEAR_RUNS: list[dict[str, Any]] = [
    {},
    {"loss": "hinge", "interactions": "shop*number"},
    {"solver": "ftrl", "replicas": 2},
]


def compile_kernels() -> None:
    rows = [(int(row % 5 > 2), row % 800, "abc"[row % 3], f"shop{row % 300}", row % 7) for row in range(900)]
    table = _read("rows.csv", ["label,number,category,shop,amount", *(",".join(map(str, row)) for row in rows)])
    for learner, label, params in _RUNS:
        _use(table, TrainingSpec(label=label, learner=learner, params=params | {"n_estimators": 2}))
    sparse = _read("rows.libsvm", [f"{row % 2} qid:1 {2 + row % 8}:1e-30 1:{row}" for row in range(200)])
    _use(sparse, TrainingSpec(params={"n_estimators": 2}))
    names = ",".join(f"x{column}" for column in range(300))
    wide = _read("wide.csv", [f"label,{names}", *(f"{row % 2}" + f",{row}.5" * 300 for row in range(300))])
    _use(wide, TrainingSpec(params={"n_estimators": 1}))
    for params in _LINEAR_RUNS:
        _use(table, TrainingSpec(learner="linear", params=params))
    _use(table, TrainingSpec(learner="svm", params={"rank": 20, "probability": True}))
    _use(_read("rows.vw", ["1 tag|a:2 b:1e-30", "0 | a"]), TrainingSpec(learner="linear"))
    scan_quoted(b'"a"\n', ",")


def _read(name: str, lines: list[str]) -> Table:
    with TemporaryDirectory() as folder:
        (path := Path(folder) / name).write_text("\n".join(lines) + "\n")
        return Table.in_memory(list_files([str(path)]), ReadSettings(options=ReadOptions()))


def _use(table: Table, spec: TrainingSpec) -> None:
    scorer = Scorer(train_locally(spec, table, table)[0])
    rows = table.read(BatchRequest(start=0, stop=table.schema.rows))
    scorer.score(rows)
    if scorer.explained:
        scorer.explain(rows)
    scorer.evaluate([rows])
