"""Serves a table's rows to users' own training loops: in parts, or one at a time."""

import numpy as np

from shardfit.compute.arrays import json_lists
from shardfit.errors import NotFoundError
from shardfit.formats.cells.names import find_label_name
from shardfit.formats.table import Table
from shardfit.messages.datasets import BatchRequest, Cell, Entries, Kind, PartRequest, Row
from shardfit.messages.rows import Column, PartBatch, TextColumn, as_numbers
from shardfit.messages.sparse import FEATURES, SparseColumn


def read_part(table: Table, part: int, request: PartRequest, default_limit: int) -> PartBatch:
    """Return one batch of a part, when the table is divided into `request.of` parts."""
    rows = table.schema.rows
    parts = request.of
    if part >= parts:
        raise NotFoundError(f"part={part}: with of={parts} there are parts 0 to {parts - 1}")
    contiguous = request.order == "contiguous"
    ids = range(part * rows // parts, (part + 1) * rows // parts) if contiguous else range(part, rows, parts)
    end = request.offset + (request.limit or default_limit)
    wanted = ids[request.offset : end] or range(0)
    row_ids = None if contiguous else np.arange(wanted.start, wanted.stop, wanted.step)
    batch = table.read(
        BatchRequest(start=wanted.start, stop=min(wanted.stop, rows), columns=request.column, row_ids=row_ids)
    )
    return PartBatch(**dict(batch), part_rows=len(ids), next_offset=end if end < len(ids) else None)


def read_row(table: Table, row: int, label: str | None) -> Row:
    """Return one row with its label, and the squared norm of its numeric and boolean features."""
    if row >= table.schema.rows:
        raise NotFoundError(f"row={row}: the data set has rows 0 to {table.schema.rows - 1}")
    kinds = {column.name: column.kind for column in table.schema.columns}
    label = find_label_name(label, list(kinds), table.schema.readings)
    columns = table.read(BatchRequest(start=row, stop=row + 1)).columns
    values = {name: _first_value(column, kinds[name]) for name, column in columns.items()}

    sparse = columns.get(FEATURES)
    if isinstance(sparse, SparseColumn):  # entries with one hash are one feature
        numbers = np.bincount(np.unique(sparse.indices, return_inverse=True)[1], sparse.values).astype(np.float64)
    else:
        counted = [columns[name] for name, kind in kinds.items() if name != label and kind in ("numeric", "boolean")]
        numbers = np.array([as_numbers(column)[0] for column in counted], np.float64)
    with np.errstate(over="ignore"):
        squared_norm = json_lists(np.array([np.nansum(numbers**2)]))[0]
    target = values[label] if label else None
    return Row(id=row, label=None if isinstance(target, Entries) else target, squared_norm=squared_norm, values=values)


def _first_value(column: Column, kind: Kind) -> Cell | Entries:
    if isinstance(column, TextColumn):
        return None if column.codes[0] < 0 else column.levels[int(column.codes[0])]
    if isinstance(column, SparseColumn):
        return Entries(indices=column.indices.tolist(), values=json_lists(column.values))
    number: Cell = json_lists(column.values)[0]
    return bool(number) if kind == "boolean" and number is not None else number
