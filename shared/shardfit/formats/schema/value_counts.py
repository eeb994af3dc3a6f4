"""Counting a column's rows by value, as is done for a label's classes."""

from collections import Counter

import numpy as np

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.casting import spell_value
from shardfit.messages.datasets import Kind, ValueCounts
from shardfit.messages.rows import Column, NumberColumn, TextColumn

_MAX_VALUES = 1000


class ValueCounter:
    """Counts rows by value, and gives up once there are over 1,000 values."""

    def __init__(self) -> None:
        self._counts: Counter[str | float] = Counter()

    @property
    def overflowed(self) -> bool:
        return len(self._counts) > _MAX_VALUES

    def add(self, column: Column) -> None:
        if self.overflowed:
            return
        if isinstance(column, TextColumn):
            values = column.levels
            rows = column.level_counts()
        elif isinstance(column, NumberColumn):
            distinct, rows = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
            values = distinct.tolist()
        else:
            raise InvalidInputError("the column of sparse features has no one value in a row, as a label needs")
        self._counts += Counter(dict(zip(values, rows.tolist(), strict=True)))

    def result(self, kind: Kind) -> ValueCounts:
        """Return the counts in order of value, with numbers spelled as classes are."""
        if self.overflowed:
            return ValueCounts(counts=None)
        counts = sorted(self._counts.items())
        return ValueCounts(
            counts={value if isinstance(value, str) else spell_value(value, kind): rows for value, rows in counts}
        )
