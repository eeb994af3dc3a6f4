"""A worker's copy of a search's training rows, which all its trials share."""

from collections.abc import Callable
from functools import cached_property
from threading import RLock
from typing import TypeVar

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.learners.auto.portfolio import MOST_HELD_CELLS
from shardfit.learners.interfaces import Memo, ShardReader, StoreArrays
from shardfit.learners.plan import Plan
from shardfit.messages.rows import SampleBatch, join_batches

T = TypeVar("T")

_PIECE_CELLS = 1 << 22


def cut_rows(plan: Plan, rows: int) -> list[range]:
    """Return ranges that cover this many rows, each of a size that suits one batch."""
    step = max(1, int(_PIECE_CELLS / (plan.row_cells + 1)))
    return [range(start, min(start + step, rows)) for start in range(0, rows, step)]


class SharedRows:
    """Reads any of the training rows for any thread. Small data is fetched once."""

    def __init__(self, plan: Plan, read: ShardReader, keep: StoreArrays) -> None:
        self.keep = keep
        self.memo = Memo()
        self._plan = plan
        self._read = read
        self._lock = RLock()
        self._is_held = plan.train_rows * plan.row_cells <= MOST_HELD_CELLS and plan.task.features[0].kind != "hashed"

    def reader(self, span: range) -> ShardReader:
        """Return a reader for a shard of these rows."""

        def read(columns: list[str], rows: Array | range | None = None, names: bool = False) -> SampleBatch:
            rows = span if rows is None else rows
            if not self._is_held:
                return self._read(columns, rows, names)
            with self._lock:
                held = self._all_rows
            chosen = SampleBatch.unchecked(
                count=held.count, columns={name: held.column(name) for name in columns}, row_ids=held.row_ids
            )
            return chosen.take(slice(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows))

        return read

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Return what `make` returns, calling it only the first time that any trial asks for this key."""
        return self.memo.get(key, key, make)

    @cached_property
    def _all_rows(self) -> SampleBatch:
        plan = self._plan
        columns = list(dict.fromkeys([*plan.example_columns, *(feature.name for feature in plan.task.features)]))
        return join_batches([self._read(columns, span) for span in cut_rows(plan, plan.train_rows)])
