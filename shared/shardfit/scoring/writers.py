"""Writing tables as one CSV or Parquet file, a table at a time."""

import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.jobs import TableFormat
from shardfit.messages.models import Task

FORMULA = r"(?s)^[=+\-@\t\r]."  # text that a spreadsheet would run, unless it is a signed number
SIGNED_NUMBER = r"^[-+][\d.e+-]+$"

_CELLS_AT_ONCE = 1 << 20


def class_cells(task: Task, format: TableFormat) -> pa.Array:
    """Return the classes as a file holds them. In CSV, an apostrophe keeps a spreadsheet from running one."""
    if format != "csv":
        return pa.array(task.typed_classes())
    return pa.array(
        [f"'{one}" if re.match(FORMULA, one) and not re.match(SIGNED_NUMBER, one) else one for one in task.classes]
    )


def write_tables(tables: Iterable[pa.Table], file: IO[bytes], format: TableFormat) -> None:
    """Write one or more tables to the file. Nothing is written before the first has come."""
    tables = iter(tables)
    first = next(tables)
    (_write_csv if format == "csv" else _write_parquet)(first.schema, chain([first], tables), file)


def join_parts(parts: Iterable[IO[bytes]], file: IO[bytes], format: TableFormat) -> None:
    """Write a job's parts to the file, as one table with one header."""
    if format == "parquet":
        write_tables(_read_parquet(parts), file, format)
        return
    for number, part in enumerate(parts):
        header = part.readline()
        while header.count(b'"') % 2:  # a name holds a line end
            header += part.readline()
        file.write(b"" if number else header)
        shutil.copyfileobj(part, file)


def _read_parquet(parts: Iterable[IO[bytes]]) -> Iterator[pa.Table]:
    import pyarrow.parquet

    for parquet in map(pyarrow.parquet.ParquetFile, parts):
        yield from map(parquet.read_row_group, range(parquet.num_row_groups))


def _write_parquet(schema: pa.Schema, tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            for first, later in zip(schema, table.schema, strict=True):
                if later.type not in (first.type, pa.null()) and not _are_alike(first.type, later.type):
                    raise InvalidInputError(
                        f"the kept column {quoted(first.name)} is {first.type} in one file and {later.type} in "
                        "another: write CSV, or score them apart"
                    )
            try:
                writer.write_table(table.cast(schema))
            except pa.ArrowInvalid as error:
                raise InvalidInputError(
                    f"a kept column outgrows the type that it has in the first file: {error}"
                ) from None


def _are_alike(one: pa.DataType, other: pa.DataType) -> bool:
    """Return whether a cast between the types either keeps every value or fails."""
    one, other = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
    are_texts = {one, other} <= {pa.string(), pa.large_string(), pa.string_view()}
    return bool(one == other or are_texts or (pa.types.is_integer(one) and pa.types.is_integer(other)))


def _write_csv(schema: pa.Schema, tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write CSV that quotes only the cells that need it. Arrow's own writer quotes all text or none."""
    header = ",".join(_as_cells(pa.array(schema.names), "").to_pylist()).encode() + b"\n"
    for table in tables:
        for batch in table.to_batches(max(1, _CELLS_AT_ONCE // table.num_columns)):
            cells = [_as_cells(column, name) for column, name in zip(batch.columns, schema.names, strict=True)]
            lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, ","), "", "\n")
            _, offsets, text = lines.buffers()
            file.write(header)
            file.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])
            header = b""
    file.write(header)


def _as_cells(values: pa.Array, name: str) -> pa.Array:
    """Return the values as CSV cells, quoted where they must be."""
    try:
        cells = values.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InvalidInputError(
            f"CSV cannot hold the kept column {quoted(name)}, of {values.type}: write Parquet"
        ) from None
    if (
        pa.types.is_primitive(values.type)
        or not pc.any(is_odd := pc.match_substring_regex(cells, '[",\r\n]|^ ')).as_py()
    ):
        return cells
    return pc.if_else(is_odd, pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', ""), cells)
