"""Frames, tables, arrays and sparse matrices as one Arrow table, which is then read as a Parquet file would be."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit._errors import InvalidInputError, listing, quoted
from shardfit.formats._batches import sparse_table
from shardfit.formats._names import match_names, tidy_names
from shardfit.messages._arrays import offsets_of
from shardfit.messages._models import Task
from shardfit.messages._sparse import index_of_name, name_of_index

Data = Any
"""A path or URI, a pandas or Polars frame, an Arrow table, a NumPy array, a SciPy sparse matrix, or dicts."""


def is_place(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def as_table(data: Data, task: Task | None = None) -> pa.Table:
    """A matrix's columns are f0, f1 and so on, or else the task's features in order."""
    try:
        if hasattr(data, "tocsr"):
            return _from_matrix(data.toarray(), task) if task and task.is_table else _from_sparse(data, task)
        table = _from_named(data, task)
        return _from_matrix(_as_array(data), task) if table is None else table
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InvalidInputError(f"the rows cannot be read: {'; '.join(map(str, error.args))}") from None


def with_column(table: pa.Table, values: Any, role: str, name: str | None = None) -> tuple[pa.Table, str | None]:
    """With the column's name. `values` may name one that it has."""
    if values is None or isinstance(values, str | int):
        return table, name_of_index(values) if isinstance(values, int) else values
    if name is None:
        name = own if isinstance(own := getattr(values, "name", None), str) and own.strip() else role
        while name.casefold() in map(str.casefold, table.column_names):
            name += "_"
    try:
        column = _as_column(np.asarray(values)[:, 0] if getattr(values, "shape", ())[1:] == (1,) else values)
    except (pa.ArrowException, LookupError, TypeError) as error:
        raise InvalidInputError(f"{role}: give a column's name, or one value for each row: {error}") from None
    if len(column) != table.num_rows:
        raise InvalidInputError(f"{role} has {len(column):,} values, and the data {table.num_rows:,} rows")
    if name in table.column_names:
        raise InvalidInputError(f"the data has a column {quoted(name)} already, so {role} needs no values")
    return table.append_column(name, column), name


def _as_column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):
        return values.to_arrow()
    if isinstance(values, Mapping):  # by index, as pandas' to_dict gives them
        values = list(values.values())
    elif isinstance(values, str) or not isinstance(values, Iterable):  # of a single row
        values = [values]
    elif hasattr(values, "iloc"):
        values = values.sparse.to_dense() if hasattr(values, "sparse") else values
        if hasattr(values, "cat") and hasattr(values.cat.categories, "left"):  # the intervals of pd.cut
            values = values.cat.rename_categories(str)
    return pa.array(values, from_pandas=True)


def _from_named(data: Data, task: Task | None) -> pa.Table | None:
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        return data.to_arrow()
    if isinstance(data, Mapping) or (hasattr(data, "iloc") and hasattr(data, "columns")):
        return _from_columns(list(data.items()), task)
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        keys = {key: None for row in data for key in row}
        return _from_columns([(key, [row.get(key) for row in data]) for key in keys], task)
    return pa.table(data) if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema") else None


def _from_columns(columns: list[tuple[Any, Any]], task: Task | None) -> pa.Table:
    names = tidy_names(
        [name_of_index(int(key)) if isinstance(key, int | np.integer) else str(key) for key, _ in columns]
    )
    known = [one.name for one in (*task.features, task.label)] if task and task.is_table else names
    wanted, converted = set(match_names(known, names).values() or names), dict[str, Any]()
    for name, (_, values) in zip(names, columns, strict=True):
        try:
            converted |= {name: _as_column(values)} if name in wanted else {}
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InvalidInputError(f"column {quoted(name)} cannot be read: {error}") from None
    return pa.table(converted)


def _as_array(data: Data) -> Any:
    try:
        array = np.ma.filled(data.astype(np.float64), np.nan) if np.ma.is_masked(data) else np.asarray(data)
    except ValueError:
        raise InvalidInputError("the rows differ in length") from None
    if array.ndim != 2:
        raise InvalidInputError(
            f"give a path, a frame or a matrix of rows, and not {type(data).__name__} of shape {array.shape}"
        )
    return np.asarray(data, object) if array.dtype.kind == "U" else array  # lists may mix text and numbers


def _from_matrix(matrix: Any, task: Task | None) -> pa.Table:
    names = _name_columns(matrix.shape[1], task)
    if task and task.indices and matrix.dtype.kind in "biuf":
        rows, columns = np.nonzero(matrix)
        return sparse_table(offsets_of(np.bincount(rows, minlength=len(matrix))), columns, matrix[rows, columns])
    return pa.table([pa.array(one, from_pandas=matrix.dtype == object) for one in np.asfortranarray(matrix).T], names)


def _name_columns(width: int, task: Task | None) -> list[str]:
    if task and task.is_table:
        features = [one.name for one in task.features]
        if width == len(features):
            return features
        indices = [*map(index_of_name, features)]
        if None in indices or max(one or 0 for one in indices) != width - 1:  # or training left some of them out
            raise InvalidInputError(f"the matrix has {width:,} columns, and the model takes {listing(features)}")
    _check_width(width, task)
    return [*map(name_of_index, range(width))]


def _check_width(width: int, task: Task | None) -> None:
    """A sparse model knows only the last column that held an entry."""
    if task and task.indices and width != (known := task.indices.base + task.indices.width):
        about = f"the matrix has {width:,} columns, and the model takes f0 to f{known - 1}"
        if width < known:
            raise InvalidInputError(about)
        warnings.warn(f"{about}, so the last ones are not used", stacklevel=2)


def _from_sparse(matrix: Any, task: Task | None) -> pa.Table:
    if matrix.ndim != 2:
        raise InvalidInputError("a sparse matrix needs rows and columns")
    _check_width(matrix.shape[1], task)
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return sparse_table(rows.indptr, rows.indices, rows.data)
