"""Where records end in delimited text that has quotes. Importing it loads numba."""

import numpy as np

from shardfit._jit import kernel
from shardfit.messages._arrays import Array

_QUOTE, _SPACE, _LF, _CR = b'" \n\r'


def scan_quoted(text: bytes, separator: str) -> tuple[int, bool]:
    """The length of the whole records that `text` begins with, and whether it ends inside quotes."""
    return _scan(np.frombuffer(text, np.uint8), ord(separator))


@kernel
def _scan(text: Array, separator: int) -> tuple[int, bool]:
    end, position, field_begins = 0, 0, True
    while position < text.size:
        byte = text[position]
        position += 1
        if byte == _QUOTE and field_begins:  # elsewhere, as in 5" disk, it is an ordinary character
            while True:
                while position < text.size and text[position] != _QUOTE:
                    position += 1
                if position == text.size:
                    return end, True
                position += 1
                if position == text.size or text[position] != _QUOTE:
                    break
                position += 1
            field_begins = False
        elif byte in (_LF, _CR):
            field_begins = True
            if byte == _LF or (position < text.size and text[position] != _LF):
                end = position
        else:
            field_begins = (byte == separator) | (field_begins & (byte == _SPACE))
    return end, False
