"""Arrow's own files and streams, of which Feather is one, and ORC."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import BinaryIO

import pyarrow as pa

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.arrow_types import holds_text
from shardfit.formats.chunks import Part, ReadSettings
from shardfit.formats.io.batch_sizes import count_long_bytes, resize, rows_for
from shardfit.formats.io.expansion_limit import check_expansion
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.record_batches import read_batches
from shardfit.util.arrow_ipc import list_file_messages, list_unpacked_sizes

_ADVICE = "write it as Parquet"
_PROBED_ROWS = 16
_HIVE_ACID_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


def read_arrow(file: SourceFile, settings: ReadSettings) -> Iterator[Part]:
    with file.open() as raw:
        is_stream = raw.read(6) != b"ARROW1"
        raw.seek(0)
        if is_stream:
            _check_messages(pa.ipc.MessageReader.open_stream(raw), file.size)
            raw.seek(0)
        try:
            reader = pa.ipc.open_stream(raw) if is_stream else pa.ipc.open_file(raw)
        except TypeError as error:  # from pandas' extension types, such as the intervals of pd.cut
            raise InvalidInputError(f"it has a column whose type cannot be read ({error}): save that as text") from None
        if not is_stream:
            _check_messages(list_file_messages(raw), file.size)

        def batches(rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
            stored = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
            return resize(_checked(stored, columns, file.size), rows)

        for part in read_batches("arrow", reader.schema, 0, file.size, settings, batches):
            yield replace(part, consumed=raw.tell())  # the number of rows is known only at the end


def _check_messages(messages: Iterable[pa.ipc.Message], packed: int) -> None:
    """Refuse a file that would unpack to too much. This comes before reading, since a batch is unpacked whole."""
    for unpacked in accumulate(list_unpacked_sizes(messages)):
        check_expansion(unpacked, packed, _ADVICE)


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
            if any(holds_text(orc.schema.field(name).type) for name in columns):
                return resize(_checked(_scan_orc(raw, columns, rows), columns, file.size), rows)
            stripes = (orc.read_stripe(stripe, positions) for stripe in range(orc.nstripes))
            return resize(_checked(stripes, columns, file.size), rows)

        yield from read_batches("orc", orc.schema, orc.nrows, file.size, settings, batches)


def _scan_orc(raw: BinaryIO, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    """Yield batches of a size that suits the first rows' texts. A whole stripe of texts could be too large."""
    import pyarrow.dataset

    scan = partial(
        pyarrow.dataset.OrcFileFormat().make_fragment(pa.PythonFile(raw, "r")).to_batches,
        columns=None if any("." in name for name in columns) else columns,
        batch_readahead=0,
        use_threads=False,
    )
    first = next(scan(batch_size=_PROBED_ROWS), None)
    sizes = None if first is None else count_long_bytes(first)
    yield from scan(batch_size=min(rows, rows_for(0 if sizes is None else int(sizes.max()))))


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
