"""Cuts and joins Arrow's record batches, so that each has a bounded number of rows and of bytes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array, offsets_of
from shardfit.errors import TooLargeError
from shardfit.formats.cells.arrow_types import holds_text
from shardfit.formats.cells.python_values import MIXED
from shardfit.formats.io.byte_ranges import MAX_RECORD_BYTES
from shardfit.formats.io.expansion_limit import check_expansion
from shardfit.messages.datasets import LONG_TEXT

BATCH_TEXT_BYTES = 8 << 20  # of long texts. The number of cells bounds the others.
UNPACKING_ADVICE = "write it with fewer repeats of long values, or without compression and dictionaries"

_MOST_UNPACKED_ROWS = 2048
_TEXT_BYTES_A_CELL = 8  # as in a number. Tables that were joined repeat their long texts.


def rows_for(row_bytes: float) -> int:
    """Return how many rows to unpack at a time, if their texts seem to have this size. Some may be much longer."""
    return int(min(max(BATCH_TEXT_BYTES // max(row_bytes, 1), 1), _MOST_UNPACKED_ROWS))


def count_long_bytes(batch: pa.RecordBatch) -> Array | None:
    """Return int[rows]: the bytes of each row's long texts. Return None if there are none."""
    total = None
    for column in batch.columns:
        if holds_text(column.type) and (lengths := _measure_long(column)) is not None:
            total = lengths if total is None else total + lengths
    return total


def longest_text(texts: pa.Array) -> int:
    """Return the bytes of the longest text, or 0 if none is long."""
    lengths = _measure_long(texts)
    return 0 if lengths is None else int(lengths.max())


def _measure_long(texts: pa.Array) -> Array | None:
    if pa.types.is_dictionary(texts.type):
        if (by_code := _measure_long(texts.dictionary)) is None:
            return None
        return np.append(by_code, 0).take(np.asarray(pc.fill_null(texts.indices.cast(pa.int64()), -1)))
    if texts.type == MIXED:
        return _measure_long(texts.field(0))
    if not len(texts):
        return None
    first, last = texts.offset, texts.offset + len(texts)
    if texts.type == pa.string_view():  # each view has four int32, of which the first is its length
        lengths = np.frombuffer(texts.buffers()[1], np.int32, 4 * last)[4 * first :: 4]
    else:
        width = np.int64 if texts.type == pa.large_string() else np.int32
        lengths = np.diff(np.frombuffer(texts.buffers()[1], width, last + 1)[first:])
    return np.where(lengths > LONG_TEXT, lengths, 0).astype(np.int64) if lengths.max() > LONG_TEXT else None


def limit_bytes(batches: Iterable[pa.RecordBatch], packed: int | None) -> Iterator[pa.RecordBatch]:
    """Yield the same rows, in slices wherever a batch has too much long text.

    If they come from a file of `packed` bytes, refuse rows that are too long, and more than it may unpack to. For that,
    a cell counts as one byte, and a long text as an eighth of its size.
    """
    unpacked = 0
    for batch in batches:
        sizes = count_long_bytes(batch)
        if packed is not None:
            unpacked += batch.num_rows * batch.num_columns
            unpacked += 0 if sizes is None else int(sizes.sum()) // _TEXT_BYTES_A_CELL
            check_expansion(unpacked, packed, UNPACKING_ADVICE)
            if sizes is not None and sizes.max() > MAX_RECORD_BYTES:
                raise TooLargeError(f"a row has over {MAX_RECORD_BYTES >> 20} MiB of text")
        if sizes is None or sizes.sum() <= BATCH_TEXT_BYTES:
            yield batch
            continue
        starts = np.flatnonzero(np.diff(offsets_of(sizes)[:-1] // BATCH_TEXT_BYTES, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], batch.num_rows], strict=True):
            yield batch.slice(start, stop - start)


def resize(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Yield the same rows in batches of up to this many, since a writer's batches may be tiny or huge.

    Batches with much long text are not joined.
    """
    pending: list[pa.RecordBatch] = []
    count = size = 0
    for batch in batches:
        for start in range(0, batch.num_rows, rows):
            piece = batch.slice(start, rows)
            sizes = count_long_bytes(piece)
            piece_size = 0 if sizes is None else int(sizes.sum())
            if count + piece.num_rows > rows or size + piece_size > BATCH_TEXT_BYTES:
                yield from _join(pending)
                pending = []
                count = size = 0
            pending.append(piece)
            count += piece.num_rows
            size += piece_size
    yield from _join(pending)


def _join(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Return the batches as one. They stay apart if their dictionaries together overflow the index type."""
    if len(batches) > 1 and batches[0].num_columns:
        with suppress(pa.ArrowInvalid):
            return list(pa.Table.from_batches(batches).combine_chunks().to_batches())
    return batches
