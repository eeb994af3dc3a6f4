"""Features by name, whether each is a column of its own or an index of a sparse one."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.errors import RowError, quoted
from shardfit.messages.models import Task
from shardfit.messages.rows import Column, NumberColumn, Rows, SampleBatch, as_numbers
from shardfit.messages.sparse import BASE, FEATURES, SparseColumn, index_of_name, name_of_index

MAX_VALUE = 1e30  # for learners that multiply values, whose products must stay finite
_LEAST_EXPOSURE = 1e-30


def holds_feature(rows: Rows, name: str) -> bool:
    """Return whether the rows have the feature, as a column or as an index of their sparse column."""
    return name in rows.columns or (_indexed(rows) is not None and index_of_name(name) is not None)


def feature_columns(rows: Rows, names: Sequence[str], absent: float = 0.0) -> Iterator[Column]:
    """Yield each named feature as a dense column, one at a time, so that sparse rows are never all dense at once."""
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
        dense = np.full(rows.count, absent, np.promote_types(values.dtype, np.float32))
        dense[positions[start:stop]] = values[start:stop]
        yield NumberColumn(values=dense)


def sparse_features(rows: Rows) -> SparseColumn:
    """Return the rows' sparse column, or build one from columns with names such as f7."""
    if isinstance(sparse := rows.columns.get(FEATURES), SparseColumn):
        return sparse
    named = sorted((index, name) for name in rows.columns if (index := index_of_name(name)) is not None)
    by_column = np.array([as_numbers(rows.columns[name]) for _, name in named], np.float64)
    cells = by_column.reshape(len(named), rows.count).T
    positions, columns = np.nonzero(cells)
    indices = np.array([index for index, _ in named], np.uint32)[columns]
    offsets = offsets_of(np.bincount(positions, minlength=rows.count))
    return SparseColumn(offsets=offsets, indices=indices, values=cells[positions, columns])


def checked_sparse(rows: Rows, ignored: Sequence[int]) -> SparseColumn:
    """Return the sparse features without zeros, missing values and ignored indices. Refuse values over MAX_VALUE."""
    features = sparse_features(rows)
    values = features.values
    if (
        not ignored
        and values.all()
        and -MAX_VALUE <= float(values.min(initial=0)) <= float(values.max(initial=0)) <= MAX_VALUE
    ):
        return features
    features = features.only((np.abs(values) > 0) & ~np.isin(features.indices, ignored))  # NaN fails the first test
    if (too_large := np.abs(features.values) > MAX_VALUE).any():
        entry = int(too_large.argmax())
        name = (
            f"feature {name_of_index(int(features.indices[entry]))!r}" if features.namespaces is None else "a feature"
        )
        cause = f"{name} is {features.values[entry]:g}, and this learner needs values within ±{MAX_VALUE:g}"
        raise RowError(row_number(rows, int(features.entry_rows()[entry])), cause)
    return features


def checked_numbers(rows: Rows, name: str) -> Array:
    """Return a float64 copy of a column. Refuse values over MAX_VALUE."""
    values = as_numbers(rows.column(name)).astype(np.float64)
    if (too_large := np.abs(values) > MAX_VALUE).any():
        row = int(too_large.argmax())
        cause = f"column {quoted(name)} is {values[row]:g}, and this learner needs values within ±{MAX_VALUE:g}"
        raise RowError(row_number(rows, row), cause)
    return values


def read_offsets(rows: Rows, task: Task) -> Array:
    """Return float64[rows]: what each row adds to its margins.

    That is its offset plus the logarithm of its exposure, or the base that a row of Vowpal Wabbit's format may give.
    """
    has_bases = not task.is_table and BASE in rows.columns
    offsets = np.nan_to_num(checked_numbers(rows, BASE)) if has_bases else np.zeros(rows.count)
    if task.offset:
        values = checked_numbers(rows, task.offset)
        refuse_rows(rows, task.offset, values, np.isnan(values), "a row needs an offset")
        offsets += values
    if task.exposure:
        from shardfit.compute.numerics import logarithms  # loads numba

        values = checked_numbers(rows, task.exposure)
        refuse_rows(rows, task.exposure, values, ~(values >= _LEAST_EXPOSURE), "an exposure must be above 0")
        offsets += logarithms(values)
    return offsets


def refuse_rows(rows: Rows, name: str, values: Array, wrong: Array, rule: str) -> None:
    """Raise a RowError that states `rule` for the first row at which `wrong` is true, if there is one."""
    if wrong.any():
        row = int(wrong.argmax())
        value = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
        raise RowError(row_number(rows, row), f"column {quoted(name)} is {value}: {rule}")


def row_number(rows: Rows, position: int) -> int:
    """Return the number by which an error names the row at this position: its id in the data set, if known."""
    return int(rows.row_ids[position]) if isinstance(rows, SampleBatch) else position


def _indexed(rows: Rows) -> SparseColumn | None:
    """Return the sparse column of LIBSVM rows, or None for other rows."""
    column = rows.columns.get(FEATURES)
    return column if isinstance(column, SparseColumn) and column.namespaces is None else None
