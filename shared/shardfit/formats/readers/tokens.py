"""Reads numbers and words from the spans of bytes that the kernels of the text formats find.

Spans are int32[count, 2]: a start and a stop. An empty span is a value that the line leaves out.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from shardfit.compute.arrays import Array
from shardfit.compute.jit import copy_bytes, inlined, kernel, lean_kernel, lowest_bit, signed, unsigned, word_at
from shardfit.errors import quoted
from shardfit.formats.cells.arrow_helpers import floats, matches
from shardfit.formats.cells.casting import Spelling, convert_cells
from shardfit.formats.io.byte_ranges import LineError, TextPart, count_line_ends, decode_part
from shardfit.messages.rows import Column, as_text, missing_column

SPACE, TAB, LF, CR, COLON, PLUS, MINUS, POINT, ZERO, BAR = b" \t\n\r:+-.0|"

_LOWER_E = ord("e")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))"
# An integer up to 2**53 and a power of ten up to 10**22 are exact, so their product or quotient rounds once.
_EXACT_INTEGER = 1 << 53
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_MAX_DIGITS = 18
# Masks that keep a uint64 from overflowing when one more digit, or seven more, are appended to it.
_TENFOLD_FITS = np.uint64(2**59 - 1)
_SEVEN_MORE_FIT = np.uint64(2**40 - 1)
_TENS = 10 ** np.arange(8, dtype=np.uint64)


class Tokens:
    """A part's text as uint8[bytes], with arrays for a kernel to fill and the means to read the spans in them."""

    def __init__(self, part: TextPart) -> None:
        self._part = part
        # The last line end stops every scan, so kernels need not test for the end of the text.
        self.text = np.frombuffer(part.text if part.text.endswith(b"\n") else part.text + b"\n", np.uint8)
        self.lines, self._marks, is_ascii = _count_marks(self.text)
        if not is_ascii:
            decode_part(part)

    def empty_per_line(self, *shape: int, dtype: type = np.int32) -> Array:
        """Return an unfilled array with an element of this shape for each line, and one more."""
        return np.empty((self.lines + 1, *shape), dtype)

    def empty_per_token(self, *shape: int, dtype: type = np.int32) -> Array:
        """Return an unfilled array with an element of this shape for as many tokens as the text can hold."""
        return np.empty((self._marks + 1, *shape), dtype)

    def numbers(self, spans: Array, default: float, role: str) -> Array:
        """Return float64[spans], correctly rounded. An empty span gives `default`, and `role` names one in errors."""
        spans = np.ascontiguousarray(spans)
        values = np.empty(len(spans))
        if _read_short_numbers(self.text, spans, default, values):
            others = np.flatnonzero(np.isnan(values) & (spans[:, 0] < spans[:, 1]))
            cells = self.cells(spans[others])
            try:
                values[others] = floats(cells.cast(pa.float64()))
            except pa.ArrowInvalid:
                wrong = int(matches(cells, _NUMBER).argmin())
                detail = f"the {role} {quoted(cells[wrong].as_py())} is not a number"
                raise self._error(spans[others[wrong], 0], detail) from None
        return values

    def words(self, spans: Array) -> Column:
        """Return the spans as a text column, exactly as they are written."""
        if (spans[:, 0] == spans[:, 1]).all():
            return as_text(missing_column(len(spans)))
        return convert_cells(self.cells(spans), "categorical", Spelling(verbatim=True, keeps_spaces=True))

    def cells(self, spans: Array) -> pa.Array:
        """Return the spans as Arrow strings."""
        spans = np.ascontiguousarray(spans)
        offsets = np.zeros(len(spans) + 1, np.int32)
        np.cumsum(spans[:, 1] - spans[:, 0], out=offsets[1:])
        joined = np.empty(offsets[-1], np.uint8)
        _gather(self.text, spans, joined)
        return pa.StringArray.from_buffers(len(spans), pa.py_buffer(offsets), pa.py_buffer(joined))

    def fault(self, position: int, complaint: str) -> LineError:
        """Return an error that quotes the token at `position`, followed by the complaint."""
        token = re.split(rb"\s", self._part.text[position : position + 200])[0]
        return self._error(position, f"{quoted(token.decode(errors='ignore'))} {complaint}")

    def _error(self, position: int, detail: str) -> LineError:
        return LineError(self._part.offset, 1 + count_line_ends(self._part.text[:position]), detail)


def narrowed(values: Array) -> Array:
    """Return the values as float32 if that loses nothing, and otherwise as they are."""
    return _as_first_that_fits(values, np.float32)


def narrowed_entries(values: Array) -> Array:
    """Return sparse values as uint8 or float32 if that loses nothing, and otherwise as they are."""
    return _as_first_that_fits(values, np.uint8, np.float32)


def _as_first_that_fits(values: Array, *dtypes: type) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in dtypes:
            if values.dtype == dtype:
                break
            if (values[:64].astype(dtype) == values[:64]).all():  # most that do not fit show it at once
                narrow: Array = values.astype(dtype)
                if (narrow == values).all():
                    return narrow
    return values


@inlined
def byte_at(text: Array, position: int) -> int:
    return signed(text[unsigned(position)])


@inlined
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inlined
def ends_line(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inlined
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= ZERO + 9)


@inlined
def skip_blanks(text: Array, position: int) -> int:
    while is_blank(byte_at(text, position)):
        position += 1
    return position


@inlined
def token_end(text: Array, position: int, mark: int, other_mark: int) -> int:
    """Return the position of the next blank, line end, `mark` or `other_mark`."""
    byte = byte_at(text, position)
    if byte == (mark if mark == COLON else SPACE):  # the usual end, after a number that has been read
        return position
    while not (is_blank(byte) | ends_line(byte) | (byte == mark) | (byte == other_mark)):
        position += 1
        byte = byte_at(text, position)
    return position


@inlined
def put_span(spans: Array, slot: int, start: int, stop: int) -> None:
    spans[unsigned(slot), 0], spans[unsigned(slot), 1] = start, stop


@inlined
def short_number(text: Array, at: int) -> tuple[float, int]:
    """Return the decimal number that begins at `at`, and where it stops.

    The number is NaN unless a single multiplication or division of exact floats gives it, which rounds correctly.
    """
    sign = byte_at(text, at)
    at += (sign == MINUS) | (sign == PLUS)
    first = at
    integer, at = _add_digits(text, at, unsigned(0))
    digits = at - first
    power = 0
    if byte_at(text, at) == POINT:
        first = at + 1
        fraction, at = few_digits(text, first)
        integer = (integer & _SEVEN_MORE_FIT) * _TENS[unsigned(at - first)] + unsigned(fraction)
        integer, at = _add_digits(text, at, integer)
        if digits > 11:  # the mask may have cut the integer, so leave the number to the full parser
            digits += _MAX_DIGITS
        digits += at - first
        power = first - at
    if byte_at(text, at) | 32 == _LOWER_E:
        direction = byte_at(text, at + 1)
        first = at + 1 + ((direction == MINUS) | (direction == PLUS))
        exponent, after = _add_digits(text, first, unsigned(0))
        if first < after <= first + 4:
            at = after
            power += -signed(exponent) if direction == MINUS else signed(exponent)
    if digits == 0 or digits > _MAX_DIGITS or signed(integer) > _EXACT_INTEGER or abs(power) >= _EXACT_POWERS.size:
        return np.nan, at
    scale = _EXACT_POWERS[unsigned(abs(power))]
    size: float = signed(integer) / scale if power < 0 else signed(integer) * scale
    return -size if sign == MINUS else size, at


@inlined
def few_digits(text: Array, at: int) -> tuple[int, int]:
    """Return the integer of up to seven digits that begins at `at`, and where it stops.

    It has no branch on the digits for the processor to mispredict. Within 8 bytes of the text's end it reads none.
    """
    if at + 8 > text.size:
        return 0, at
    # Seven bytes are taken as one integer. Each digit becomes 0 to 9, and adding 0x76 sets the top bit of any other
    # byte. The bytes before the first such bit are kept, and neighbours are merged: digits, then pairs, then fours.
    values = (word_at(text, at) & 0xFFFFFFFFFFFFFF) ^ 0x30303030303030
    bits = lowest_bit((values + 0x76767676767676 | values) & 0x80808080808080 | 1 << 56) & ~7
    values = (values & ((1 << bits) - 1)) << (56 - bits) << 8
    values = (10 * values + (values >> 8)) & 0x00FF00FF00FF00FF
    values = (100 * values + (values >> 16)) & 0x0000FFFF0000FFFF
    return 10_000 * (values & 0xFFFFFFFF) + (values >> 32), at + (bits >> 3)


@inlined
def _add_digits(text: Array, at: int, number: Any) -> tuple[Any, int]:
    """Append the digits at `at` to `number`. Return it and where they stop. Past 18 digits it means nothing."""
    while is_digit(byte_at(text, at)):
        number = (number & _TENFOLD_FITS) * unsigned(10) + unsigned(byte_at(text, at) - ZERO)
        at += 1
    return number, at


@kernel
def _count_marks(text: Array) -> tuple[int, int, bool]:
    """Return the number of line ends, the number of bytes that a token can follow, and whether all are ASCII."""
    ends = marks = 0
    highest = np.uint8(0)
    for start in range(0, text.size, 1 << 15):
        block = text[start : start + (1 << 15)]
        block_ends = block_marks = np.uint16(0)
        for at in range(block.size):  # in narrow numbers, of which a vector holds more
            byte = block[at]
            highest = max(highest, byte)
            block_ends = np.uint16(block_ends + ((byte == np.uint8(LF)) | (byte == np.uint8(CR))))
            block_marks = np.uint16(block_marks + ((byte <= np.uint8(SPACE)) | (byte == np.uint8(BAR))))
        ends += signed(block_ends)
        marks += signed(block_marks)
    return ends, marks, bool(highest < 128)


@lean_kernel
def _read_short_numbers(text: Array, spans: Array, default: float, out: Array) -> int:
    """Write each span's number to `out`, float64[spans]. Return how many it leaves as NaN for a full parser."""
    unread = 0
    for slot in range(out.size):
        start, stop = signed(spans[slot, 0]), signed(spans[slot, 1])
        if start == stop:
            out[slot] = default
        elif stop == start + 1 and is_digit(byte_at(text, start)):  # most values of sparse data
            out[slot] = byte_at(text, start) - ZERO
        else:
            number, end = short_number(text, start)
            out[slot] = number if end == stop else np.nan
            unread += np.isnan(out[slot])
    return unread


@lean_kernel
def _gather(text: Array, spans: Array, out: Array) -> None:
    """Write the spans' bytes to `out`, end to end."""
    filled = 0
    for slot in range(len(spans)):
        size = signed(spans[slot, 1] - spans[slot, 0])
        copy_bytes(out, filled, text, signed(spans[slot, 0]), size)
        filled += size
