"""Parquet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from shardfit._errors import InvalidInputError
from shardfit.formats._base import Chunk, ColumnPlan, Part, ReadSettings, left_out, plan_columns
from shardfit.formats._kinds import BadValueError, Spelling
from shardfit.formats._names import match_names, tidy_names
from shardfit.formats._sources import SourceFile
from shardfit.formats._typed import convert_typed, kind_of_type
from shardfit.messages._datasets import Reading

_PART_CELLS = 2_000_000


def read_parquet(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    import pyarrow.parquet

    with file.open() as raw:
        parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        schema = parquet.schema_arrow
        fields = dict(zip(tidy_names(schema.names), schema, strict=True))
        others = [name for name, field in fields.items() if not kind_of_type(field.type) and field.type != pa.null()]
        names = [name for name in fields if name not in others and not name.startswith("__index_level_")]

        # Parquet has nulls, so NA is a string like any other unless the user says otherwise.
        spelling = replace(Spelling.stated_in(settings.options), verbatim=settings.options.missing is None)
        plans = plan_columns(names, settings, spelling)
        kept = match_names(settings.keep, list(fields))
        wanted = [fields[name].name for name in (*(plan.source for plan in plans), *kept.values())]
        reading, total, done = Reading(format="parquet"), parquet.metadata.num_rows, 0
        convert = partial(_convert, plans, list(kept), names, left_out(others))
        for batch in parquet.iter_batches(max(1, _PART_CELLS // max(len(wanted), 8)), columns=[*dict.fromkeys(wanted)]):
            parse = partial(convert, batch.select(wanted), done)
            done += batch.num_rows
            yield Part(parse, reading, file.size * done // total)
        if not done:
            yield Part(partial(convert, pa.RecordBatch.from_pylist([], schema).select(wanted), 0), reading, file.size)


def _convert(
    plans: list[ColumnPlan], kept: list[str], names: list[str], notes: list[str], batch: pa.RecordBatch, first_row: int
) -> Chunk:
    chunk = Chunk.begin(batch.num_rows, names, notes)
    chunk.kept = dict(zip(kept, batch.columns[len(plans) :], strict=True))
    for plan, values in zip(plans, batch.columns[: len(plans)], strict=True):
        try:
            chunk.put(plan.name, *convert_typed(plan, values, chunk.notes))
        except BadValueError as error:
            raise InvalidInputError(f"row {first_row + error.row + 1}: {error}") from None
    return chunk
