"""Arrow's record batches as rows, whether they come from a file or from a frame in memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardfit._errors import InvalidInputError
from shardfit.formats._base import Chunk, ColumnPlan, Part, ReadSettings, left_out, plan_columns
from shardfit.formats._kinds import BadValueError, Spelling
from shardfit.formats._names import match_names, tidy_names
from shardfit.formats._typed import convert_typed, kind_of_type
from shardfit.messages._arrays import Array, offsets_of, require, within
from shardfit.messages._datasets import Format, Kind, Reading
from shardfit.messages._sparse import FEATURES, SparseColumn

_PART_CELLS = 2_000_000
_SPARSE_MARK = b"shardfit.sparse"
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")  # what pandas and Dask call an index that has no name

Batches = Callable[[int, list[str]], Iterator[pa.RecordBatch]]  # takes the most rows in a batch, and the columns


def read_table(format: Format, table: pa.Table, size: int, settings: ReadSettings) -> Iterator[Part]:
    """Yield the parts of a table in memory. `size` is the bytes of its file, by which progress is measured."""
    return read_batches(format, table.schema, len(table), size, settings, partial(_slices, table))


def sparse_table(offsets: Array, indices: Array, values: Array) -> pa.Table:
    """How a sparse matrix travels: as lists of indices and of values, in a column that the schema marks."""
    entries = (pa.array(indices, pa.uint32()), pa.array(values.astype(np.float64, casting="same_kind")))
    lists = [pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), one) for one in entries]
    return pa.table({FEATURES: pa.StructArray.from_arrays(lists, ["indices", "values"])}, metadata={_SPARSE_MARK: b"1"})


def is_sparse(schema: pa.Schema) -> bool:
    return _SPARSE_MARK in (schema.metadata or {}) and FEATURES in schema.names


def _slices(table: pa.Table, rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(table), rows):
        yield from table.select(columns).slice(start, rows).combine_chunks().to_batches()


def read_batches(
    format: Format, schema: pa.Schema, total: int, size: int, settings: ReadSettings, batches: Batches
) -> Iterator[Part]:
    fields, sparse = dict(zip(tidy_names(schema.names), schema, strict=True)), [FEATURES] * is_sparse(schema)
    others = [name for name, field in fields.items() if not kind_of_type(field.type) and field.type != pa.null()]
    others = [name for name in others if name not in sparse]
    names = [name for name in fields if name not in others and not name.startswith(_INDEX_NAMES)]

    # Parquet has nulls, so NA is a string like any other unless the user says otherwise.
    spelling = replace(Spelling.stated_in(settings.options), verbatim=settings.options.missing is None)
    plans = plan_columns([name for name in names if name not in sparse], settings, spelling)
    plans += [ColumnPlan(name, name, "sparse", spelling) for name in sparse]
    kept = match_names(settings.keep, list(fields))
    wanted = [fields[name].name for name in (*(plan.source for plan in plans), *kept.values())]
    reading, done = Reading(format=format), 0
    convert = partial(_convert, plans, list(kept), names, left_out(others))
    for batch in batches(max(1, _PART_CELLS // max(len(wanted), 8)), [*dict.fromkeys(wanted)]):
        parse = partial(convert, batch.select(wanted), done)
        done += batch.num_rows
        yield Part(parse, reading, size * done // max(total, done))
    if not done:
        yield Part(partial(convert, pa.RecordBatch.from_pylist([], schema).select(wanted), 0), reading, size)


def _convert(
    plans: list[ColumnPlan], kept: list[str], names: list[str], notes: list[str], batch: pa.RecordBatch, first_row: int
) -> Chunk:
    chunk = Chunk.begin(batch.num_rows, names, notes)
    chunk.kept = dict(zip(kept, batch.columns[len(plans) :], strict=True))
    for plan, values in zip(plans, batch.columns[: len(plans)], strict=True):
        try:
            chunk.put(
                plan.name,
                *(_convert_sparse(values) if plan.kind == "sparse" else convert_typed(plan, values, chunk.notes)),
            )
        except BadValueError as error:
            raise InvalidInputError(f"row {first_row + error.row + 1}: {error}") from None
    return chunk


def _convert_sparse(entries: pa.Array) -> tuple[SparseColumn, Kind]:
    try:
        indices, values = entries.flatten()
        column = SparseColumn(
            offsets=offsets_of(np.asarray(indices.value_lengths())),
            indices=np.asarray(indices.flatten()),
            values=np.asarray(values.flatten()),
        )
        keys = column.entry_rows().astype(np.int64) << 32 | column.indices
        require(len(column) == len(entries) and (keys[1:] > keys[:-1]).all() and within(column.indices, 0, 2**31), "")
    except (AttributeError, TypeError, ValueError):
        raise InvalidInputError(
            "its sparse column needs lists of ascending indices below 2^31, and of as many values"
        ) from None
    return column, "sparse"
