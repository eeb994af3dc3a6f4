"""Parses LIBSVM text: `label[:weight] [qid:N] index[:value]... [# comment]`. Importing it loads numba."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel, unsigned
from shardfit.formats.chunks import Chunk
from shardfit.formats.io.byte_ranges import TextPart
from shardfit.formats.readers.tokens import (
    COLON,
    ZERO,
    Tokens,
    byte_at,
    ends_line,
    is_blank,
    is_digit,
    narrowed,
    narrowed_entries,
    put_span,
    skip_blanks,
    token_end,
)
from shardfit.messages.rows import NumberColumn
from shardfit.messages.sparse import FEATURES, SparseColumn

MAX_INDEX = 2**31 - 1

_HASH = ord("#")
_QID = tuple(b"qid:")
_NO_FAULT, _NOT_AN_ENTRY, _INDEX_TOO_HIGH, _NO_VALUE, _REPEATED = range(5)
_FAULT_TEXTS = {
    _NOT_AN_ENTRY: "is not INDEX:VALUE, with a whole number as the index",
    _INDEX_TOO_HIGH: f"has an index over the limit of {MAX_INDEX:,}",
    _NO_VALUE: "has nothing after its colon",
    _REPEATED: "begins a row that has one index twice",
}


def parse_libsvm(part: TextPart) -> Chunk:
    """Return a part's rows, with the columns `label`, `weight`, `features` and, if any row has one, `qid`."""
    tokens = Tokens(part)
    labels = tokens.empty_per_line(2)
    weights = tokens.empty_per_line(2)
    queries = tokens.empty_per_line(2)
    offsets = tokens.empty_per_line(dtype=np.int64)
    indices = tokens.empty_per_token(dtype=np.uint32)
    values = tokens.empty_per_token(2)
    rows, fault, position = _scan(tokens.text, labels, weights, queries, offsets, indices, values)
    if fault:
        raise tokens.fault(position, _FAULT_TEXTS[fault])

    chunk = Chunk.begin(rows, ["label", "weight", FEATURES])
    chunk.put("label", NumberColumn(values=narrowed(tokens.numbers(labels[:rows], np.nan, "label"))), "numeric")
    chunk.put("weight", NumberColumn(values=narrowed(tokens.numbers(weights[:rows], 1.0, "weight"))), "numeric")
    if queries[:rows].any():  # text, since an id can have more digits than a float
        chunk.names = [*chunk.names, "qid"]
        chunk.put("qid", tokens.words(queries[:rows]), "categorical")
    entries = offsets[rows]
    numbers = narrowed_entries(tokens.numbers(values[:entries], 1.0, "value"))
    indices = indices[:entries]
    if indices.max(initial=0) < 1 << 16:
        indices = indices.astype(np.uint16)
    chunk.put(FEATURES, SparseColumn(offsets=offsets[: rows + 1], indices=indices, values=numbers), "sparse")
    return chunk


@inlined
def _ends_row(byte: int) -> bool:
    return ends_line(byte) | (byte == _HASH)


@inlined
def _begins_query(text: Array, at: int) -> bool:
    matched = 0
    while matched < len(_QID) and byte_at(text, at + matched) == _QID[matched]:
        matched += 1
    return matched == len(_QID)


@kernel
def _sort_row(indices: Array, values: Array) -> bool:
    """Sort one row's indices, and the spans of their values, in place. Return False if an index repeats."""
    order = np.argsort(indices)
    old_indices = indices.copy()
    old_values = values.copy()
    for slot, source in enumerate(order):
        indices[slot] = old_indices[source]
        put_span(values, slot, old_values[source, 0], old_values[source, 1])
        if slot and indices[slot] == indices[slot - 1]:
            return False
    return True


@kernel
def _scan(
    text: Array,
    labels: Array,  # out: spans, int32[rows, 2]
    weights: Array,  # out: the same
    queries: Array,  # out: the same
    offsets: Array,  # out: int64[rows + 1], where each row's entries begin
    indices: Array,  # out: uint32[entries]
    values: Array,  # out: spans, int32[entries, 2]
) -> tuple[int, int, int]:
    """Find the tokens of every row. Return the number of rows, and a fault's code and position in `text`."""
    at = rows = entries = offsets[0] = 0
    while at < text.size:
        line = at
        at = skip_blanks(text, at)
        if not _ends_row(byte_at(text, at)):
            row_start = at
            stop = token_end(text, at, COLON, _HASH)
            weighted = byte_at(text, stop) == COLON
            if weighted and at > line:  # an indented entry: the row has no label
                stop = at
                weighted = False
            elif stop == at:
                return rows, _NOT_AN_ENTRY, at
            put_span(labels, rows, at, stop)
            at = token_end(text, stop, _HASH, _HASH) if weighted else stop
            if weighted and at == stop + 1:
                return rows, _NO_VALUE, row_start
            put_span(weights, rows, stop + weighted, at)

            at = skip_blanks(text, at)
            put_span(queries, rows, 0, 0)
            if _begins_query(text, at):
                stop = token_end(text, at, _HASH, _HASH)
                put_span(queries, rows, at + len(_QID), stop)
                at = skip_blanks(text, stop)

            previous = -1
            ascending = True
            while not _ends_row(byte_at(text, at)):
                entry = at
                index = 0
                while is_digit(byte_at(text, at)) and index <= MAX_INDEX:
                    index = 10 * index + byte_at(text, at) - ZERO
                    at += 1
                if index > MAX_INDEX:
                    return rows, _INDEX_TOO_HIGH, entry
                byte = byte_at(text, at)
                start = at
                if at == entry or not (byte == COLON or is_blank(byte) or _ends_row(byte)):
                    return rows, _NOT_AN_ENTRY, entry
                if byte == COLON:
                    start = at + 1
                    at = token_end(text, start, _HASH, _HASH)
                    if at == start:
                        return rows, _NO_VALUE, entry
                indices[unsigned(entries)] = index
                put_span(values, entries, start, at)
                ascending &= index > previous
                previous = index
                entries += 1
                at = skip_blanks(text, at)
            if not ascending and not _sort_row(indices[offsets[rows] : entries], values[offsets[rows] : entries]):
                return rows, _REPEATED, row_start
            rows += 1
            offsets[rows] = entries
        while not ends_line(byte_at(text, at)):
            at += 1
        at += 1
    return rows, _NO_FAULT, 0
