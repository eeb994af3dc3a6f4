"""Splits delimited text that has no quotes, and finds where records end in text that has. Importing it loads numba."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, kernel, lean_kernel, unsigned
from shardfit.formats.cells.arrow_helpers import flags, floats, keep
from shardfit.formats.io.byte_ranges import TextPart
from shardfit.formats.readers.tokens import Tokens, byte_at, ends_line, put_span, short_number

_QUOTE, _SPACE, _LF, _CR = b'" \n\r'
_SKIPPED, _NUMBER, _TEXT = range(3)
_RAGGED = -1


def split_plain(
    part: TextPart, separator: str, fields: int, is_number: Mapping[int, bool], markers: Collection[str]
) -> tuple[int, dict[int, pa.Array]] | None:
    """Return the number of rows, and the wanted columns by position, as Arrow's reader would in twice the time.

    `is_number` says of each wanted position whether it is float64, with null for the `markers`, or else strings.
    Return None if a row has too few or too many fields, or a number is not plain. The text has no quotes, and no
    marker is a number.
    """
    tokens = Tokens(part)
    if tokens.lines * fields > 2 * len(tokens.text):  # mostly blank lines, for which the arrays would be too large
        return None
    numbers = sorted(position for position in is_number if is_number[position])
    texts = sorted(position for position in is_number if not is_number[position])
    roles = np.full(fields, _SKIPPED, np.uint8)
    roles[numbers] = _NUMBER
    roles[texts] = _TEXT
    values = np.empty((len(numbers), tokens.lines))
    spans = np.empty((len(texts), tokens.lines, 2), np.int32)
    hard = np.empty((values.size, 3), np.int32)
    rows, hard_count = _split(tokens.text, ord(separator), roles, values, spans, hard)
    if rows == _RAGGED:
        return None
    is_null = np.isnan(values)
    if hard_count:
        cells = tokens.cells(hard[:hard_count, :2])
        is_marker = flags(pc.is_in(cells, pa.array(markers, pa.string())))
        try:
            values.ravel()[hard[:hard_count, 2]] = floats(keep(cells, ~is_marker).cast(pa.float64()))
        except pa.ArrowInvalid:
            return None
        is_null.ravel()[hard[:hard_count, 2]] = is_marker
    columns = {position: tokens.cells(own[:rows]) for position, own in zip(texts, spans, strict=True)}
    for position, own, nulls in zip(numbers, values[:, :rows], is_null[:, :rows], strict=True):
        validity = pa.py_buffer(np.packbits(~nulls, bitorder="little")) if nulls.any() else None
        columns[position] = pa.Array.from_buffers(pa.float64(), rows, [validity, pa.py_buffer(own)])
    return rows, columns


@inlined
def _cell_end(text: Array, at: int, separator: int) -> int:
    while byte_at(text, at) != separator and not ends_line(byte_at(text, at)):
        at += 1
    return at


@lean_kernel
def _split(
    text: Array,
    separator: int,
    roles: Array,  # uint8[fields]
    values: Array,  # out: float64[numbers, lines], with NaN for a cell that is empty or hard
    spans: Array,  # out: int32[texts, lines, 2]
    hard: Array,  # out: int32[count, 3], the span of each cell that needs a full parser, and its place in `values`
) -> tuple[int, int]:
    """Read the cells of every line that is not empty. Return the number of rows, or _RAGGED, and of hard cells."""
    at = rows = hard_count = 0
    while at < text.size:
        if ends_line(byte_at(text, at)):
            at += 1
            continue
        number = word = 0
        for field in range(roles.size):
            start = at
            if roles[field] == _NUMBER:
                value, end = short_number(text, at)
                at = _cell_end(text, end, separator)
                if at > end or (np.isnan(value) and at > start):
                    put_span(hard, hard_count, start, at)
                    hard[unsigned(hard_count), 2] = number * values.shape[1] + rows
                    hard_count += 1
                values[unsigned(number), unsigned(rows)] = value
                number += 1
            else:
                at = _cell_end(text, at, separator)
                if roles[field] == _TEXT:
                    spans[word, rows, 0], spans[word, rows, 1] = start, at
                    word += 1
            if (byte_at(text, at) == separator) == (field == roles.size - 1):
                return _RAGGED, 0
            at += 1
        rows += 1
    return rows, hard_count


def scan_quoted(text: bytes, separator: str, fields: int = 1) -> tuple[int, bool]:
    """Return the length of the whole records that `text` begins with, and whether a quote may be a stray one.

    A quote may be stray if it is never closed, or encloses as many separators as whole rows of `fields` cells would.
    """
    return _scan(np.frombuffer(text, np.uint8), ord(separator), fields)


@kernel
def _scan(text: Array, separator: int, fields: int) -> tuple[int, bool]:
    end = position = 0
    field_begins = True
    suspect = False
    while position < text.size:
        byte = text[position]
        position += 1
        if byte == _QUOTE and field_begins:  # elsewhere, as in 5" disk, it is an ordinary character
            separators = line_ends = 0
            while True:
                while position < text.size and text[position] != _QUOTE:
                    separators += text[position] == separator
                    line_ends += (text[position] == _CR) | ((text[position] == _LF) & (text[position - 1] != _CR))
                    position += 1
                if position == text.size:
                    return end, True
                position += 1
                if position == text.size or text[position] != _QUOTE:
                    break
                position += 1
            field_begins = False
            suspect |= separators > 0 and separators == line_ends * (fields - 1)
        elif byte in (_LF, _CR):
            field_begins = True
            if byte == _LF or (position < text.size and text[position] != _LF):
                end = position
        else:
            field_begins = (byte == separator) | (field_begins & (byte == _SPACE))
    return end, suspect
