"""Finds where records end in delimited text that has quotes. Importing it loads numba."""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import kernel

_QUOTE, _SPACE, _LF, _CR = b'" \n\r'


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
