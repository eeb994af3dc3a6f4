"""What trees split on: columns, parts of timestamps, or LIBSVM's indices."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from shardfit.learners.features import feature_columns
from shardfit.messages.codec import Message
from shardfit.messages.datasets import SPARSE_KINDS, CellKind
from shardfit.messages.models import Task
from shardfit.messages.rows import Column, NumberColumn, Rows, as_numbers
from shardfit.messages.sparse import name_of_index

Part = Literal["hour", "weekday"]
_PARTS: tuple[Part, ...] = ("hour", "weekday")


class TreeFeature(Message):
    column: str
    kind: CellKind
    part: Part | None = None
    """Of a timestamp, in the zone that the task's rules give it, or else in UTC. Monday is 0."""
    levels: list[str] = []
    """Of a categorical column: the names that a split's `categories` count in."""

    @property
    def name(self) -> str:
        return f"{self.part}({self.column})" if self.part else self.column


def table_features(task: Task) -> list[TreeFeature]:
    """Return what trees may split on: the columns other than free text, and then the parts of their timestamps."""
    columns = [
        TreeFeature(column=one.name, kind=one.kind) for one in task.features if one.kind not in ("text", *SPARSE_KINDS)
    ]
    stamps = [one.column for one in columns if one.kind == "timestamp"]
    parts = [TreeFeature(column=column, kind="timestamp", part=part) for column in stamps for part in _PARTS]
    names = {one.name for one in task.features}
    return columns + [part for part in parts if part.name not in names]


def indexed_feature(index: int) -> TreeFeature:
    """Return the feature for one of LIBSVM's indices."""
    return TreeFeature(column=name_of_index(index), kind="numeric")


def read_features(rows: Rows, features: Sequence[TreeFeature]) -> Iterator[Column]:
    """Yield each feature's values in these rows."""
    columns = feature_columns(rows, [feature.column for feature in features])
    for feature, column in zip(features, columns, strict=True):
        yield _part_of(column, feature.part) if feature.part else column


def _part_of(column: Column, part: Part) -> NumberColumn:
    clock_times = as_numbers(column).astype(np.float64)
    if isinstance(column, NumberColumn) and column.utc_offsets is not None:
        clock_times += column.utc_offsets
    with np.errstate(invalid="ignore"):
        hours = np.floor(clock_times / 3600)
        return NumberColumn(values=hours % 24 if part == "hour" else (hours // 24 + 3) % 7)  # 1970 began on a Thursday
