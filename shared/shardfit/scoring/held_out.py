"""A job's held-out predictions as a table or a file."""

from io import BytesIO

import numpy as np
import pyarrow as pa

from shardfit.messages.analysis import Curves
from shardfit.messages.jobs import TableFormat
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows, TextColumn, as_numbers, as_text
from shardfit.scoring.curves import trace_curves
from shardfit.scoring.writers import class_cells, write_tables


def write_held_out(rows: Rows, task: Task, format: TableFormat) -> bytes:
    """Return the file of a report's `held_out_predictions`. Its classes are written as `predict` writes them."""
    classes = class_cells(task, format)
    columns = {
        name: classes.take(column.codes) if isinstance(column, TextColumn) else pa.array(as_numbers(column))
        for name, column in rows.columns.items()
    }
    columns |= {name: columns[name].cast(pa.int64()) for name in ("row", "fold")}
    file = BytesIO()
    write_tables([pa.table(columns)], file, format)
    return file.getvalue()


def read_held_out(parquet: bytes) -> pa.Table:
    import pyarrow.parquet

    return pyarrow.parquet.read_table(pa.BufferReader(parquet))


def trace_held_out(rows: Rows, task: Task) -> Curves:
    """Return the curves of a report's `held_out_predictions`. Every row counts once, whatever its weight."""
    labels, predictions = (
        as_text(rows.column(name)).codes if task.classes else as_numbers(rows.column(name))
        for name in ("label", "prediction")
    )
    probabilities, decisions = (
        [as_numbers(column) for name, column in rows.columns.items() if name.startswith(start)]
        for start in ("p_", "decision")
    )
    scores = np.column_stack(probabilities or decisions) if task.classes else None
    return trace_curves(len(task.classes), labels, predictions, scores, bool(probabilities), np.ones(rows.count))
