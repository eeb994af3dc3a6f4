"""Arrow's own files and streams, of which Feather is one, and ORC."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from shardfit.errors import InvalidInputError
from shardfit.formats.chunks import Part, ReadSettings
from shardfit.formats.io.expansion_limit import check_expansion
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.record_batches import read_batches

_ADVICE = "write it as Parquet"
_HIVE_ACID_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


def read_arrow(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    with file.open() as raw:
        is_stream = raw.read(6) != b"ARROW1"
        raw.seek(0)
        try:
            reader = pa.ipc.open_stream(raw) if is_stream else pa.ipc.open_file(raw)
        except TypeError as error:  # from pandas' extension types, such as the intervals of pd.cut
            raise InvalidInputError(f"it has a column whose type cannot be read ({error}): save that as text") from None

        def batches(rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
            stored = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
            return _resize(_checked(stored, columns, file.size), rows)

        for part in read_batches("arrow", reader.schema, 0, file.size, settings, batches):
            yield replace(part, consumed=raw.tell())  # the number of rows is known only at the end


def read_orc(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    import pyarrow.orc

    with file.open() as raw:
        orc = pyarrow.orc.ORCFile(raw)
        if orc.schema.names == _HIVE_ACID_COLUMNS:
            raise InvalidInputError("it is part of a Hive ACID table, which also holds deleted rows: export the table")
        # A stripe is unpacked whole, so the footer's counts are checked first, at a byte for each cell.
        check_expansion(orc.nrows * len(orc.schema), file.size, _ADVICE)

        def batches(rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
            # By position, since ORC reads a dot in a name as a path into a struct.
            positions = [orc.schema.get_field_index(name) for name in columns] or None
            stripes = (orc.read_stripe(stripe, positions) for stripe in range(orc.nstripes))
            return _resize(_checked(stripes, columns, file.size), rows)

        yield from read_batches("orc", orc.schema, orc.nrows, file.size, settings, batches)


def _checked(batches: Iterable[pa.RecordBatch], columns: list[str], packed: int) -> Iterator[pa.RecordBatch]:
    """Yield these columns of each batch. Refuse damaged batches, and more bytes than a file may unpack to."""
    unpacked = 0
    for batch in batches:
        chosen = batch.select(columns)
        chosen.validate(full=True)  # Arrow trusts a file's offsets, and a wrong one would end the process
        # A dictionary is stored once for all batches, so only its indices count.
        sizes = (
            (one.indices if pa.types.is_dictionary(one.type) else one).get_total_buffer_size() for one in chosen.columns
        )
        unpacked += max(sum(sizes), batch.num_rows)
        check_expansion(unpacked, packed, _ADVICE)
        yield chosen


def _resize(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Yield the same rows in batches of up to this many, since a writer's batches may be tiny or huge."""
    pending: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        for start in range(0, batch.num_rows, rows):
            piece = batch.slice(start, rows)
            if count + piece.num_rows > rows:
                yield from _join(pending)
                pending = []
                count = 0
            pending.append(piece)
            count += piece.num_rows
    yield from _join(pending)


def _join(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Return the batches as one. They stay apart if their dictionaries together overflow the index type."""
    if len(batches) > 1 and batches[0].num_columns:
        with suppress(pa.ArrowInvalid):
            return list(pa.Table.from_batches(batches).combine_chunks().to_batches())
    return batches
