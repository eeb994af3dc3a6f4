"""From what a user asked for to a plan: columns, task, classes and shards, decided once for all workers."""

import math
from collections.abc import Sequence
from typing import Literal

from shardfit._errors import InvalidInputError, TooLargeError, listing, quoted
from shardfit.formats._names import find_column, find_label_name
from shardfit.learners._base import Plan, Settings, ShardRange
from shardfit.learners._registry import find_learner
from shardfit.messages._codec import validate
from shardfit.messages._datasets import MAX_COLUMNS, SPARSE_KINDS, TEXT_KINDS, ColumnInfo, Schema, ValueCounts
from shardfit.messages._jobs import TaskKind, TrainingSpec
from shardfit.messages._models import NamedColumn, Task
from shardfit.messages._sparse import name_of_index

MAX_SHARDS = 100_000


def read_settings(spec: TrainingSpec) -> Settings:
    return validate(find_learner(spec.learner).settings, spec.params)


def find_label(name: str | None, schema: Schema) -> ColumnInfo:
    names = [column.name for column in schema.columns]
    if (found := find_label_name(name, names, schema.readings)) is None:
        raise InvalidInputError(f"say which column is the label (--label): choose from {listing(names)}")
    return schema.columns[names.index(found)]


def make_plan(
    spec: TrainingSpec, train: Schema, labels: ValueCounts, validation: Schema | None, shard_rows: int
) -> Plan:
    settings = read_settings(spec)
    label = find_label(spec.label, train)
    sparse = next((column for column in train.columns if column.kind in SPARSE_KINDS), None)
    candidates = [column for column in train.columns if column is not label] if sparse is None else _spread(sparse)
    names = [column.name for column in (*train.columns, *candidates)]
    ignored = {find_column(name, list(dict.fromkeys(names)), "ignored column", train.readings) for name in spec.ignore}
    weight_name = spec.weight or ("weight" if sparse and "weight" not in {label.name, *ignored} else None)
    weight = None if weight_name is None else _find(weight_name, train, "weight")
    if weight and (weight.kind != "numeric" or weight is label):
        raise InvalidInputError(f"weight {quoted(weight.name)}: use a numeric column other than the label")
    features = [column for column in candidates if column is not weight and column.name not in ignored]
    if not features:
        raise InvalidInputError(f"nothing to learn from: no column is left beside the label {quoted(label.name)}")

    kind = _choose_task(label, labels, settings.task)
    task = Task(
        kind=kind,
        label=NamedColumn(name=label.name, kind=label.kind),
        classes=list(labels.counts or ()) if kind == "classification" else [],
        features=[NamedColumn(name=column.name, kind=column.kind) for column in features],
        indices=sparse.indices if sparse else None,
        missing_numbers=[] if sparse else train.missing_numbers,
    )
    settings.check_task(task)

    shards = _cut("train", train.rows, shard_rows)
    if validation is not None:
        _check_validation(
            validation, [label, *([sparse] if sparse else features), *([weight] if weight else [])], train.rows
        )
        shards += _cut("validation", validation.rows, shard_rows)
    params = settings.model_dump(exclude={"task"})
    return Plan(learner=spec.learner, params=params, task=task, weight=weight.name if weight else None, shards=shards)


def _find(name: str, schema: Schema, role: str) -> ColumnInfo:
    names = [column.name for column in schema.columns]
    return schema.columns[names.index(find_column(name, names, role, schema.readings))]


def _spread(sparse: ColumnInfo) -> list[ColumnInfo]:
    """Each of LIBSVM's indices as a feature of its own."""
    if sparse.indices is None:
        return [sparse]
    base, width = sparse.indices.base, sparse.indices.width
    if width > MAX_COLUMNS:
        raise TooLargeError(f"the data has {width:,} features, over the limit of {MAX_COLUMNS:,} for training")
    return [ColumnInfo(name=name_of_index(index), kind="numeric", missing=0) for index in range(base, base + width)]


def _choose_task(label: ColumnInfo, labels: ValueCounts, asked: TaskKind | None) -> TaskKind:
    name, counts = quoted(label.name), labels.counts
    if counts is not None and not counts:
        raise InvalidInputError(f"label {name} is missing in every row")
    if asked == "regression":
        if label.kind in TEXT_KINDS:
            raise InvalidInputError(f"task='regression' needs a numeric label, and {name} holds text")
        return asked
    if counts is not None and len(counts) == 1:
        raise InvalidInputError(f"label {name} has one class only, {listing(counts)}: there is nothing to tell apart")
    if not (asked or label.kind in TEXT_KINDS or len(counts or ()) == 2):
        return "regression"
    if counts is None:
        raise InvalidInputError(f"label {name} has too many different values to be classes")
    if label.kind == "timestamp" or ({"inf", "-inf"} & set(counts) and label.kind == "numeric"):
        raise InvalidInputError(f"label {name}: classes are text, booleans or finite numbers")
    return "classification"


def _check_validation(validation: Schema, needed: Sequence[ColumnInfo], train_rows: int) -> None:
    columns = {column.name: column for column in validation.columns}
    if absent := [column.name for column in needed if column.name not in columns]:
        raise InvalidInputError(f"the validation data has no column {listing(absent)}")
    if columns[needed[0].name].missing == validation.rows:
        raise InvalidInputError(f"label {quoted(needed[0].name)} is missing in every validation row")
    for column in needed:
        other = columns[column.name]
        if column.missing == train_rows or other.missing == validation.rows:
            continue
        if other.kind != column.kind and not {other.kind, column.kind} <= set(TEXT_KINDS):
            raise InvalidInputError(
                f"column {quoted(column.name)} is {column.kind} in the training data but {other.kind} in the "
                "validation data: make that data set with `like` set to the training data's id"
            )


def _cut(role: Literal["train", "validation"], rows: int, shard_rows: int) -> list[ShardRange]:
    if rows > shard_rows * MAX_SHARDS:
        least = math.ceil(rows / MAX_SHARDS)
        raise TooLargeError(f"shard_rows={shard_rows} makes over {MAX_SHARDS:,} shards: use at least {least}")
    starts = range(0, rows, shard_rows)
    return [ShardRange(role=role, start=start, stop=min(start + shard_rows, rows)) for start in starts]
