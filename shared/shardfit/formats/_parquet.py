"""Parquet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardfit._errors import InvalidInputError, listing
from shardfit.formats._base import Chunk, ColumnPlan, Part, ReadSettings, plan_columns
from shardfit.formats._kinds import BadValueError, Spelling
from shardfit.formats._names import tidy_names
from shardfit.formats._sources import SourceFile
from shardfit.formats._typed import convert_typed, kind_of_type
from shardfit.messages._datasets import Reading
from shardfit.messages._rows import Rows

_PART_CELLS = 2_000_000


def read_parquet(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    import pyarrow.parquet

    with file.open() as raw:
        parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        schema = parquet.schema_arrow
        fields = dict(zip(tidy_names(schema.names), schema, strict=True))
        others = [name for name, field in fields.items() if not kind_of_type(field.type) and field.type != pa.null()]
        names = [name for name in fields if name not in others and not name.startswith("__index_level_")]
        notes = [f"Left out, being neither numbers nor text: {listing(others)}."] if others else []

        # Parquet has nulls, so NA is a string like any other unless the user says otherwise.
        spelling = replace(Spelling.stated_in(settings.options), verbatim=settings.options.missing is None)
        plans = plan_columns(names, settings, spelling)
        wanted = [fields[plan.source].name for plan in plans]
        reading, total, done = Reading(format="parquet"), parquet.metadata.num_rows, 0
        for batch in parquet.iter_batches(max(1, _PART_CELLS // max(len(plans), 8)), columns=wanted):
            parse = partial(_convert, batch.select(wanted), plans, done, notes)
            done += batch.num_rows
            yield Part(parse, reading, names, file.size * done // total)
        if not done:
            yield Part(
                partial(_convert, schema.empty_table().select(wanted), plans, 0, notes), reading, names, file.size
            )


def _convert(batch: pa.RecordBatch, plans: list[ColumnPlan], first_row: int, notes: list[str]) -> Chunk:
    chunk = Chunk(Rows(count=batch.num_rows, columns={}), {}, list(notes))
    for plan, values in zip(plans, batch.columns, strict=True):
        try:
            chunk.rows.columns[plan.name], chunk.kinds[plan.name] = convert_typed(plan, values, chunk.notes)
        except BadValueError as error:
            raise InvalidInputError(f"row {first_row + error.row + 1}: {error}") from None
    return chunk
