"""Frames, tables, arrays and sparse matrices as one Arrow table, which is then read as a Parquet file would be."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import Array, offsets_of
from shardfit.errors import InvalidInputError, ShardfitError, ShardfitWarning, listing, quoted
from shardfit.formats.cells.arrow_helpers import matches
from shardfit.formats.cells.arrow_types import is_usable
from shardfit.formats.cells.names import match_names, tidy_names
from shardfit.formats.cells.python_values import MIXED, mixed_array, plain_cell, spell_cell, written_cells
from shardfit.formats.readers.record_batches import is_sparse, sparse_table, unusable_type
from shardfit.messages.models import Task
from shardfit.messages.sparse import index_of_name, name_of_index

Data = Any
"""A path or URI, a pandas or Polars frame, an Arrow table, a NumPy array, a SciPy sparse matrix, or dicts."""

_Chooser = Callable[[list[str]], Collection[str]]  # from the names of all columns to those that are needed
_OWN_COLUMN_ROLES = ("offset", "exposure", "group", "time")  # for which `frame.q` means the column q
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_place(data: Data) -> bool:
    """Return whether the data is a path or a URI."""
    return isinstance(data, str | os.PathLike)


def as_table(
    data: Data, task: Task | None = None, also: Collection[str] = (), unused: Collection[str] = (), absent: float = 0.0
) -> pa.Table:
    """Return rows to score. With a task, only its columns that are not `unused` and those in `also` are converted.

    A matrix's columns are f0, f1 and so on, or else the task's features in order. A sparse one's gaps are `absent`.
    """
    if task and task.is_table:
        known = [*(one.name for one in (*task.features, task.label) if one.name not in unused), *also]
        known += [one.name for one in (*task.offset_columns, *([task.ranking.group] if task.ranking else []))]
        return _as_table(
            data, task, lambda names: match_names(known, names).values(), is_for_training=False, absent=absent
        )
    return _as_table(data, task, lambda names: names, is_for_training=False)


def as_training_table(data: Data, used: Collection[str] | None = None, ignored: Collection[str] = ()) -> pa.Table:
    """Return rows to learn from. Refuse a column whose type cannot be used, unless it is left out anyway."""

    def needed(names: list[str]) -> Collection[str]:
        chosen = names if used is None else match_names(used, names).values()
        return set(chosen).difference(match_names(ignored, names).values())

    return _as_table(data, None, needed, is_for_training=True)


def with_column(table: pa.Table, values: Any, role: str, name: str | None = None) -> tuple[pa.Table, str | None]:
    """Return the table with a column such as the label or the weight, and that column's name.

    `values` has one for each row, or names a column that the table has. `role` is what an error calls them.
    """
    if values is None or isinstance(values, str | int):
        return table, name_of_index(values) if isinstance(values, int) else values
    if name is None and role in _OWN_COLUMN_ROLES and _is_column_of(table, values):
        return table, values.name
    if name is None:
        name = own if isinstance(own := getattr(values, "name", None), str) and own.strip() else role
        while name.casefold() in map(str.casefold, table.column_names):
            name += "_"
    try:
        if getattr(values, "shape", ())[1:] == (1,):
            values = values.iloc[:, 0] if hasattr(values, "iloc") else np.asarray(values)[:, 0]
        column = _as_column(values)
    except (*_CONVERSION_ERRORS, LookupError):
        column = None
    if column is None or not is_usable(column.type):
        raise InvalidInputError(f"{role}: give a column's name, or one value for each row, not {_type_name(values)}")
    if len(column) != table.num_rows:
        raise InvalidInputError(f"{role} has {len(column):,} values, and the data {table.num_rows:,} rows")
    if name in table.column_names:
        raise InvalidInputError(f"the data has a column {quoted(name)} already, so {role} needs no values")
    return table.append_column(name, column), name


def _is_column_of(table: pa.Table, values: Any) -> bool:
    """Return whether the values are a series with the name and the content of one of the table's columns."""
    name = getattr(values, "name", None)
    with suppress(*_CONVERSION_ERRORS):
        return name in table.column_names and table[name].equals(pa.table({name: _as_column(values)})[name])
    return False


def _as_table(data: Data, task: Task | None, needed: _Chooser, is_for_training: bool, absent: float = 0.0) -> pa.Table:
    """Return any rows as a table. `needed` chooses the columns whose types must be usable."""
    try:
        if hasattr(data, "tocsr") and not (task and task.is_table):
            return _from_sparse(data, task)
        if isinstance(data, pa.Table) and is_sparse(data.schema):
            return data
        if (columns := _named_columns(data)) is None:
            matrix = to_dense(data, absent) if hasattr(data, "tocsr") else _as_array(data, keeps_types=task is not None)
            names = _name_columns(matrix.shape[1], task)
            if task and task.indices and matrix.dtype.kind in "biuf":
                return _as_sparse(matrix)
            columns = list(zip(names, np.asfortranarray(matrix).T, strict=True))
        return _from_columns(columns, needed, is_for_training) if columns else pa.table({"": pa.nulls(len(data))})
    except _CONVERSION_ERRORS as error:
        if isinstance(error, ShardfitError):
            raise
        raise InvalidInputError(f"the rows cannot be read: {'; '.join(map(str, error.args))}") from None


def to_dense(matrix: Any, absent: float) -> Array:
    if not absent:
        return np.asarray(matrix.toarray())
    entries = matrix.tocsr().tocoo()
    dense = np.full(matrix.shape, absent)
    dense[entries.row, entries.col] = entries.data
    return dense


def _named_columns(data: Data) -> list[tuple[Any, Any]] | None:
    """Return each column with its name, or None for a matrix."""
    if isinstance(data, Mapping) or (hasattr(data, "iloc") and hasattr(data, "columns")):
        return list(data.items())
    if hasattr(data, "get_columns"):  # Polars
        return [(column.name, column) for column in data.get_columns()]
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        keys = {key: None for row in data for key in row}
        return [(key, [row.get(key) for row in data]) for key in keys]
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        table = pa.table(data)
        return list(zip(table.column_names, table.columns, strict=True))
    return None


def _from_columns(columns: list[tuple[Any, Any]], needed: _Chooser, is_for_training: bool) -> pa.Table:
    """Return the columns as a table. One that cannot be used and is not needed becomes nulls, so it can be named."""
    names = tidy_names(
        [name_of_index(int(key)) if isinstance(key, int | np.integer) else str(key) for key, _ in columns]
    )
    wanted = set(needed(names))
    converted = dict[str, Any]()
    for name, (_, values) in zip(names, columns, strict=True):
        values = _as_values(values)
        column = None
        if is_for_training or name in wanted:
            with suppress(*_CONVERSION_ERRORS):
                column = _as_column(values)
        is_unusable = column is None or (is_for_training and (not is_usable(column.type) or _mixes_types(column)))
        if is_unusable and name in wanted:
            raise unusable_type(name, _type_name(values))
        converted[name] = pa.nulls(len(values)) if is_unusable else column
    return pa.table(converted)


def _as_values(values: Any) -> Any:
    if isinstance(values, Mapping):  # by index, as pandas' to_dict gives them
        return list(values.values())
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):  # of a single row
        return [values]
    return values if isinstance(values, Sized) else list(values)


def _as_column(values: Any) -> pa.Array | pa.ChunkedArray:
    values = _as_values(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):  # Polars
        if str(values.dtype) in ("Int128", "UInt128", "Object"):  # which Arrow does not have
            return _from_objects(values.to_list())
        return values.to_arrow()
    if hasattr(values, "iloc"):
        values = values.sparse.to_dense() if hasattr(values, "sparse") else values
        if hasattr(values, "cat") and str(values.cat.categories.dtype).startswith(("interval", "period", "object")):
            categories = pa.array([spell_cell(plain_cell(one)) for one in values.cat.categories], pa.string())
            return pa.DictionaryArray.from_arrays(pa.array(values.cat.codes, mask=values.isna().to_numpy()), categories)
        if str(values.dtype).startswith("period"):
            values = values.dt.to_timestamp()
        elif str(values.dtype).startswith("interval"):
            values = values.astype(object)
    if str(getattr(values, "dtype", "object")) == "object":
        return _from_objects(list(values))
    return pa.array(values, from_pandas=not isinstance(values, np.ndarray))  # NaN is missing either way


def _from_objects(values: list[Any]) -> pa.Array:
    """Return Python objects as an array. Arrow alone would give them all the type and the zone of the first."""
    types = {type(value) for value in values if value is not None and not (isinstance(value, float) and value != value)}
    zones = {value.tzinfo for value in values if isinstance(value, datetime)} if types - {str} else set()
    if len(types) <= 1 and len(zones) <= 1:
        with suppress(*_CONVERSION_ERRORS):
            column = pa.array(values, from_pandas=True)
            if is_usable(column.type) or pa.types.is_nested(column.type) or types == {bytes}:
                return column
    cells = [*map(plain_cell, values)]
    if len({isinstance(cell, str) for cell in cells if cell is not None}) == 1:
        with suppress(*_CONVERSION_ERRORS):
            return pa.array(cells)
    return mixed_array(cells)


def _mixes_types(column: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether some cells are numbers and others are words, so that the column has no one kind to learn."""
    if column.type != MIXED:
        return False
    written = written_cells(column)
    return 0 < len(written) < len(column) and not matches(written, r"|[-+]?\d{19,}").all()


def _type_name(values: Any) -> str:
    """Return a column's dtype, and for Python objects the types among them."""
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    if str(dtype).lower() not in ("object", "none"):
        return str(dtype)
    types = sorted({type(value).__name__ for value in _as_values(values) if value is not None})
    return f"object ({', '.join(types[:5])})"


def _as_array(data: Data, keeps_types: bool) -> Any:
    """Return a matrix as a NumPy array. With `keeps_types`, long whole numbers in lists do not become floats."""
    try:
        array = np.ma.filled(data.astype(np.float64), np.nan) if np.ma.is_masked(data) else np.asarray(data)
    except ValueError:
        raise InvalidInputError("the rows differ in length") from None
    if array.ndim != 2:
        raise InvalidInputError(
            f"give a path, a frame or a matrix of rows, and not {type(data).__name__} of shape {array.shape}"
        )
    # Lists may mix text with numbers, or long codes with fractions.
    is_list = not isinstance(data, np.ndarray)
    has_long_numbers = is_list and keeps_types and array.dtype.kind == "f" and (np.abs(array) >= 2**53).any()
    return np.asarray(data, object) if array.dtype.kind == "U" or has_long_numbers else array


def _as_sparse(matrix: Any) -> pa.Table:
    rows, columns = np.nonzero(matrix)
    return sparse_table(offsets_of(np.bincount(rows, minlength=len(matrix))), columns, matrix[rows, columns])


def _name_columns(width: int, task: Task | None) -> list[str]:
    """Return the names of a matrix's columns: the task's features in order, or else f0, f1 and so on."""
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
    """Refuse a matrix narrower than a sparse model's, and warn of a wider one, whose last columns were all 0."""
    if task and task.indices and width != (known := task.indices.base + task.indices.width):
        about = f"the matrix has {width:,} columns, and the model takes f0 to f{known - 1}"
        if width < known:
            raise InvalidInputError(about)
        warnings.warn(f"{about}, so the last ones are not used", ShardfitWarning, stacklevel=2)


def _from_sparse(matrix: Any, task: Task | None) -> pa.Table:
    if matrix.ndim != 2:
        raise InvalidInputError("a sparse matrix needs rows and columns")
    if matrix.dtype.kind not in "biuf":
        raise InvalidInputError(f"the sparse matrix has the type {matrix.dtype}, and real numbers are needed")
    _check_width(matrix.shape[1], task)
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return sparse_table(rows.indptr, rows.indices, rows.data)
