"""Features by name, whether each is a column of its own or an index of a sparse one."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardfit.messages._rows import Column, NumberColumn, Rows
from shardfit.messages._sparse import FEATURES, SparseColumn, index_of_name


def holds_feature(rows: Rows, name: str) -> bool:
    return name in rows.columns or (_indexed(rows) is not None and index_of_name(name) is not None)


def feature_columns(rows: Rows, names: Sequence[str]) -> Iterator[Column]:
    """One at a time, so that sparse rows are never all dense at once."""
    sparse = _indexed(rows)
    if sparse is None:
        yield from map(rows.column, names)
        return
    order = np.argsort(sparse.indices)
    indices, values = sparse.indices[order].astype(np.int64), sparse.values[order]
    positions = sparse.entry_rows()[order]
    for name in names:
        if (index := index_of_name(name)) is None:
            yield rows.column(name)
            continue
        start, stop = np.searchsorted(indices, [index, index + 1])
        dense = np.zeros(rows.count, np.promote_types(values.dtype, np.float32))
        dense[positions[start:stop]] = values[start:stop]
        yield NumberColumn(values=dense)


def _indexed(rows: Rows) -> SparseColumn | None:
    column = rows.columns.get(FEATURES)
    return column if isinstance(column, SparseColumn) and column.namespaces is None else None
