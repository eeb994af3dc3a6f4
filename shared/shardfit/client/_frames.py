"""Frames, tables, arrays and sparse matrices as one Arrow table, which is then read as a Parquet file would be."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit._errors import InvalidInputError, quoted
from shardfit.formats._parquet import sparse_table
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
            return _from_matrix(data.toarray(), task) if task and task.is_table else _from_sparse(data)
        table = _from_named(data)
        return _from_matrix(_as_array(data), task) if table is None else table
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidInputError(f"the rows cannot be read: {'; '.join(map(str, error.args))}") from None


def with_column(table: pa.Table, values: Any, role: str, name: str | None = None) -> tuple[pa.Table, str | None]:
    """With the column's name. `values` may be the name of one that it has."""
    if values is None or isinstance(values, str):
        return table, values
    if name is None:
        name = own if isinstance(own := getattr(values, "name", None), str) and own.strip() else role
        while name.casefold() in map(str.casefold, table.column_names):
            name += "_"
    if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
        values = values[:, 0]
    try:
        column = values.to_arrow() if hasattr(values, "to_arrow") else values
        column = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise InvalidInputError(f"{role}: give a column's name, or one value for each row: {error}") from None
    if len(column) != table.num_rows:
        raise InvalidInputError(f"{role} has {len(column):,} values, and the data {table.num_rows:,} rows")
    if name in table.column_names:
        raise InvalidInputError(f"the data has a column {quoted(name)} already, so {role} needs no values")
    return table.append_column(name, column), name


def _from_named(data: Data) -> pa.Table | None:
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        if not data.columns.is_unique:
            raise InvalidInputError("two of the frame's columns have one name")
        is_numbered = list(data.columns) == list(range(data.shape[1]))
        names = [name_of_index(name) if is_numbered else str(name) for name in data.columns]
        return pa.Table.from_pandas(data.set_axis(names, axis=1), preserve_index=False).replace_schema_metadata()
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        return data.to_arrow()
    if isinstance(data, Mapping):
        return pa.table({str(name): pa.array(values, from_pandas=True) for name, values in data.items()})
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        return _from_named({key: [row.get(key) for row in data] for key in {key: None for row in data for key in row}})
    return pa.table(data) if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema") else None


def _as_array(data: Data) -> Any:
    try:
        array = np.asarray(data)
    except ValueError:
        raise InvalidInputError("the rows differ in length") from None
    if array.ndim != 2:
        raise InvalidInputError(
            f"give a path, a frame or a matrix of rows, and not {type(data).__name__} of shape {array.shape}"
        )
    return np.asarray(data, object) if array.dtype.kind == "U" else array  # lists may mix text and numbers


def _from_matrix(matrix: Any, task: Task | None) -> pa.Table:
    if task and task.indices and matrix.dtype.kind in "biuf":
        rows, columns = np.nonzero(matrix)
        return sparse_table(offsets_of(np.bincount(rows, minlength=len(matrix))), columns, matrix[rows, columns])
    names = [*map(name_of_index, range(matrix.shape[1]))]
    if task and task.is_table and any(index_of_name(one.name) is None for one in task.features):
        if len(names) != len(task.features):
            raise InvalidInputError(
                f"the matrix has {len(names):,} columns, and the model {len(task.features):,} features"
            )
        names = [one.name for one in task.features]
    return pa.table(
        [pa.array(column, from_pandas=matrix.dtype == object) for column in np.asfortranarray(matrix).T], names=names
    )


def _from_sparse(matrix: Any) -> pa.Table:
    if matrix.ndim != 2:
        raise InvalidInputError("a sparse matrix needs rows and columns")
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return sparse_table(rows.indptr, rows.indices, rows.data)
