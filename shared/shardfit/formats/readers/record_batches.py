"""Arrow's record batches as rows, whether they come from a file or from a frame in memory."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import Array, offsets_of, require, within
from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.cells.arrow_types import is_usable, without_views
from shardfit.formats.cells.casting import BadValueError, Spelling
from shardfit.formats.cells.names import match_names, tidy_names
from shardfit.formats.cells.python_values import as_cells
from shardfit.formats.chunks import Chunk, Part, ReadSettings, scale_for
from shardfit.formats.io.batch_sizes import limit_bytes
from shardfit.formats.schema.column_plan import plan_columns
from shardfit.formats.schema.source_plan import SourcePlan, add_column
from shardfit.messages.datasets import Format, Kind, Reading
from shardfit.messages.sparse import FEATURES, SparseColumn

_PART_CELLS = 2_000_000
_SPARSE_MARK = b"shardfit.sparse"
# What these libraries call an index that has no name.
_PANDAS_INDEX = "__index_level_"
_DASK_INDEX = "__null_dask_index__"

Batches = Callable[[int, list[str]], Iterator[pa.RecordBatch]]  # takes the most rows in a batch, and the columns


def read_table(format: Format, table: pa.Table, size: int, settings: ReadSettings) -> Iterator[Part]:
    """Yield the parts of a table in memory. `size` is the bytes of its file, by which progress is measured."""
    return read_batches(format, table.schema, len(table), size, settings, partial(_slices, table), is_packed=False)


def sparse_table(offsets: Array, indices: Array, values: Array) -> pa.Table:
    """Return a CSR matrix as a table of one column, of lists of indices and of values, which the schema marks."""
    entries = (pa.array(indices, pa.uint32()), pa.array(values.astype(np.float64, casting="same_kind")))
    lists = [pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), one) for one in entries]
    return pa.table({FEATURES: pa.StructArray.from_arrays(lists, ["indices", "values"])}, metadata={_SPARSE_MARK: b"1"})


def is_sparse(schema: pa.Schema) -> bool:
    return _SPARSE_MARK in (schema.metadata or {}) and FEATURES in schema.names


def _slices(table: pa.Table, rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(table), rows):
        yield from table.select(columns).slice(start, rows).combine_chunks().to_batches()


def read_batches(
    format: Format,
    schema: pa.Schema,
    total: int,
    size: int,
    settings: ReadSettings,
    batches: Batches,
    is_packed: bool = True,
) -> Iterator[Part]:
    """Yield a part for each batch, and one even if there is none. The first batch settles how all are read."""
    fields = dict(zip(tidy_names(schema.names), schema, strict=True))
    sparse = [FEATURES] if is_sparse(schema) else []
    unusable = [name for name, field in fields.items() if not is_usable(field.type) and name not in sparse]
    for name in match_names([*settings.expected, *settings.also], list(fields)).values():
        if name in unusable and settings.only_expected:
            raise unusable_type(name, fields[name].type)
    index_names = _PANDAS_INDEX if settings.is_of_version_2 else (_PANDAS_INDEX, _DASK_INDEX)
    names = [name for name in fields if name not in unusable and not name.startswith(index_names)]
    dense = [name for name in names if name not in sparse]
    read = [plan.source for plan in plan_columns(dense, settings, Spelling())]
    kept = match_names(settings.keep, list(fields))
    # A batch of no columns would not know its rows.
    wanted = [fields[name].name for name in dict.fromkeys([*read, *sparse, *kept.values()])] or schema.names[:1]

    def values_in(batch: pa.RecordBatch, name: str) -> pa.Array:
        return without_views(batch.column(fields[name].name)) if fields[name].name in wanted_names else pa.nulls(0)

    def convert(batch: pa.RecordBatch, first_row: int) -> Chunk:
        chunk = source.begin_chunk(batch.num_rows, names, unusable)
        chunk.kept = {name: as_cells(values_in(batch, own)) for name, own in kept.items()}
        try:
            for plan in source.columns:
                add_column(chunk, plan, values_in(batch, plan.source))
        except BadValueError as error:
            raise InvalidInputError(f"row {first_row + error.row + 1}: {error}") from None
        for name in sparse:
            chunk.put(name, *_convert_sparse(values_in(batch, name)))
        return chunk

    wanted_names = set(wanted)
    scale = scale_for(len(wanted), settings)
    most_rows = max(1, scale * _PART_CELLS // max(len(wanted), 8))
    following: Iterator[pa.RecordBatch] = filter(len, batches(most_rows, wanted))
    if not settings.is_of_version_2:  # such a data set has been read before, and must keep its chunks
        following = limit_bytes(following, size if is_packed else None)
    first = next(following, None) or pa.RecordBatch.from_pylist([], schema)
    source = SourcePlan(dense, partial(values_in, first), settings, has_types=True)
    reading = Reading(format=format)
    done = 0
    for batch in chain([first], following):
        parse = partial(convert, batch, done)
        done += batch.num_rows
        yield Part(parse, reading, size * done // max(total, done) if done else size, scale)


def unusable_type(name: str, data_type: object) -> InvalidInputError:
    return InvalidInputError(
        f"column {quoted(name)} has the type {data_type}, which is not a number, a boolean, a time or text: "
        "convert it, or leave it out"
    )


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
