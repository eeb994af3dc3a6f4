"""Decodes Universal Binary JSON, as far as XGBoost writes it. No library for it comes without a compiler."""

from io import BytesIO
from typing import Any

import numpy as np

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(content: bytes) -> Any:
    """Return the value, with NumPy arrays for typed lists. Raise ValueError if it is damaged."""
    file = BytesIO(content)
    return _read_value(file, _read(file, 1))


def _read_value(file: BytesIO, marker: bytes) -> Any:
    if marker in _NUMBERS:
        return _read_numbers(file, marker, 1).item()
    if marker in _CONSTANTS:
        return _CONSTANTS[marker]
    if marker == b"S":
        return _read_text(file, _read(file, 1))
    if marker == b"[":
        return _read_list(file)
    if marker != b"{":
        raise ValueError(f"unknown marker {marker!r}")
    entries = {}
    while (marker := _read(file, 1)) != b"}":
        key = _read_text(file, marker)
        entries[key] = _read_value(file, _read(file, 1))
    return entries


def _read_list(file: BytesIO) -> Any:
    """Read a list whose length comes first, and before that any type that all its items have."""
    marker = _read(file, 1)
    if marker == b"$":
        item_marker, _, length_marker = (_read(file, 1) for _ in range(3))
        return _read_numbers(file, item_marker, _read_length(file, length_marker))
    if marker != b"#":
        raise ValueError("a list has no length")
    return [_read_value(file, _read(file, 1)) for _ in range(_read_length(file, _read(file, 1)))]


def _read_text(file: BytesIO, length_marker: bytes) -> str:
    return _read(file, _read_length(file, length_marker)).decode()


def _read_length(file: BytesIO, marker: bytes) -> int:
    return int(_read_numbers(file, marker, 1).item())


def _read_numbers(file: BytesIO, marker: bytes, count: int) -> Any:
    dtype = np.dtype(_NUMBERS[marker])
    return np.frombuffer(_read(file, count * dtype.itemsize), dtype)


def _read(file: BytesIO, size: int) -> bytes:
    content = file.read(size)
    if len(content) != size:
        raise ValueError("it was cut short")
    return content
