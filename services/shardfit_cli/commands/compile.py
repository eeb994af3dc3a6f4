"""`shardfit compile`: runs every kernel once on made-up rows, which leaves it in the kernel cache."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from shardfit.messages.datasets import BatchRequest, ReadOptions
from shardfit.messages.jobs import TrainingSpec

if TYPE_CHECKING:
    from shardfit.formats.table import Table

_TREE_RUNS: list[tuple[str, str, dict[str, Any]]] = [  # the learner, the label and the settings
    *((learner, label, {}) for learner in ("gbt", "forest") for label in ("label", "amount", "category")),
    ("gbt", "label", {"max_leaves": 5, "scale_pos_weight": 2}),
    ("gbt", "label", {"sampling_method": "gradient_based", "subsample": 0.5, "colsample_bytree": 0.5}),
    ("gbt", "label", {"gamma": 1e9}),  # has no split, and looks for the cause
    ("gbt", "category", {"calibrate": True, "cv": 2}),
]
_LINEAR_RUNS: list[dict[str, Any]] = [
    {},
    {"interactions": "shop*number", "max_iter": 1},
    {"loss": "hinge", "interactions": "shop*number"},
    {"solver": "ftrl", "replicas": 2},
]


def compile_kernels() -> None:
    """Compile the kernels now, as an image's build does. Otherwise the first job compiles them."""
    from shardfit.formats.io.byte_ranges import TextPart
    from shardfit.formats.readers.csv_kernels import scan_quoted, split_plain
    from shardfit.learners.trees.kernels.histograms import Histograms, add_histograms
    from shardfit.learners.trees.kernels.narrowing import narrow, widen
    from shardfit.learners.trees.losses import LOSSES

    rows = [(int(row % 5 > 2), row * 8 // 9, "abc"[row % 3], f"shop{row % 300}", 1 + row % 7) for row in range(900)]
    table = _read("rows.csv", ["label,number,category,shop,amount", *(",".join(map(str, row)) for row in rows)])
    for learner, label, params in _TREE_RUNS:
        _train_and_score(table, TrainingSpec(label=label, learner=learner, params=params | {"n_estimators": 2}))
    for name, loss in LOSSES.items():
        if loss.task == "regression":
            group = "number" if name == "lambdarank" else None
            _train_and_score(
                table,
                TrainingSpec(label="amount", group=group, params={"loss": name, "subsample": 0.9, "n_estimators": 2}),
            )
    widen(narrow(add_histograms(Histograms.none(2), Histograms.none(2))))  # which only a spread job does
    sparse = _read("rows.libsvm", [f"{row % 2} qid:1 {2 + row % 8}:1e-30 1:{row}" for row in range(200)])
    _train_and_score(sparse, TrainingSpec(params={"n_estimators": 2}))
    _train_and_score(sparse, TrainingSpec(learner="linear", params={"max_iter": 1}))
    names = ",".join(f"x{column}" for column in range(300))
    wide = _read("wide.csv", [f"label,{names}", *(f"{row % 2}" + f",{row}.5" * 300 for row in range(300))])
    _train_and_score(wide, TrainingSpec(params={"n_estimators": 1}))
    for params in _LINEAR_RUNS:
        _train_and_score(table, TrainingSpec(learner="linear", params=params))
    _train_and_score(table, TrainingSpec(learner="svm", params={"rank": 20, "probability": True}))
    _train_and_score(table, TrainingSpec(learner="auto", params={"effort": "quick", "cv": 2}))
    _train_and_score(_read("rows.vw", ["1 tag|a:2 b:1e-30", "0 | a"]), TrainingSpec(learner="linear"))
    scan_quoted(b'"a"\n', ",")
    split_plain(TextPart(0, b"1,a\n"), ",", 2, {0: True, 1: False}, [""])


def _read(name: str, lines: list[str]) -> "Table":
    from shardfit.formats.chunks import ReadSettings
    from shardfit.formats.io.sources import list_files
    from shardfit.formats.table import Table

    with TemporaryDirectory() as folder:
        path = Path(folder) / name
        path.write_text("\n".join(lines) + "\n")
        return Table.in_memory(list_files([str(path)]), ReadSettings(options=ReadOptions()))


def _train_and_score(table: "Table", spec: TrainingSpec) -> None:
    from shardfit.learners.scorer import Scorer
    from shardfit.training.local import train_locally

    model, _ = train_locally(spec, table, None if "cv" in spec.params else table)
    scorer = Scorer(model)
    rows = table.read(BatchRequest(start=0, stop=table.schema.rows))
    scorer.score(rows)
    if scorer.explained:
        scorer.explain(rows)
    scorer.evaluate([rows])
