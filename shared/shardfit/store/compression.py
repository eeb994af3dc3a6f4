"""Pushes in fewer bytes: MXNet's 2-bit gradient compression, and float16.

A rank compresses, and keeps its own residuals. The store expands a push as it arrives, and treats it like any other.

2-bit compression sends each number as 11 for +threshold, 10 for -threshold or 00 for zero, four to a byte with the
first in the high bits. What was not sent is the residual, which is added to the next push. With a threshold of 0.5:

    push + residual     0.7   -0.2   -1.5    0.5
    bits                 11     00     10     11    = the byte 203
    next residual       0.2   -0.2   -1.0    0.0
"""

import math
from collections.abc import Mapping

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.stores import CompressedValues, StoreSettings

Layout = tuple[tuple[int, ...], str]  # a shape and a dtype

_FLOAT16 = np.dtype("<f2")
_CODES = np.arange(256)[:, None] >> [6, 4, 2, 0] & 3  # [256, 4]: the four codes in each byte
_LOW_BITS = 0b01010101  # of each code


def can_compress(settings: StoreSettings, dtype: str, is_sparse: bool) -> bool:
    """Return whether a store's compression applies to a push. A residual for some rows would take a whole table."""
    return dtype != "int64" and (
        settings.compression == "float16" or (settings.compression == "2bit" and not is_sparse)
    )


def compress(
    settings: StoreSettings, values: Mapping[str, Array], residuals: Mapping[str, Array]
) -> tuple[CompressedValues, dict[str, Array]]:
    """Return finite values in compressed form, and the residuals to keep if they are counted. Nothing is changed."""
    pieces = []
    remaining = {}
    for key, value in values.items():
        if settings.compression == "float16":
            pieces.append(_to_float16(key, value.reshape(-1)))
            continue
        with np.errstate(over="ignore"):
            total = value.reshape(-1) + residuals.get(key, 0)
        if not np.isfinite(total).all():
            raise InvalidInputError(f"key {quoted(key)}: the residual overflows, so raise compression_threshold")
        pieces.append(_to_two_bits(total, settings.compression_threshold))
        total -= _from_two_bits(pieces[-1], total.size, total.dtype.name, settings.compression_threshold)
        remaining[key] = total
    return CompressedValues(keys=list(values), data=np.concatenate(pieces)), remaining


def expand(settings: StoreSettings, data: Array, layouts: Mapping[str, Layout]) -> dict[str, Array]:
    """Return the values that uint8 `data` holds, given the layout of each in order. Refuse bytes that do not fit."""
    is_float16 = settings.compression == "float16"
    counts = [math.prod(shape) for shape, _ in layouts.values()]
    offsets = offsets_of([2 * count if is_float16 else (count + 3) // 4 for count in counts])
    if len(data) != offsets[-1]:
        raise InvalidInputError(
            f"compressed.data has {len(data):,} bytes, and these keys take {offsets[-1]:,} as {settings.compression}"
        )
    if not is_float16 and (data & ~(data >> 1) & _LOW_BITS).any():
        raise InvalidInputError("compressed.data holds the bits 01: use 11, 10 or 00 for each number")
    values = {}
    for index, (key, (shape, dtype)) in enumerate(layouts.items()):
        piece = data[offsets[index] : offsets[index + 1]]
        if is_float16:
            flat = piece.view(_FLOAT16).astype(dtype)
        else:
            flat = _from_two_bits(piece, counts[index], dtype, settings.compression_threshold)
        values[key] = flat.reshape(shape)
    return values


def _to_float16(key: str, values: Array) -> Array:
    """Return uint8[2 * numbers]."""
    with np.errstate(over="ignore", under="ignore"):
        halves = values.astype(_FLOAT16)
    if np.isinf(halves).any():
        raise InvalidInputError(
            f"key {quoted(key)} has a number of size {np.abs(values).max():g}, and float16 holds at most 65,504: "
            "scale the push down, and make up for it with rescale_grad"
        )
    return halves.view(np.uint8)


def _to_two_bits(values: Array, threshold: float) -> Array:
    """Return uint8[ceil(numbers / 4)]."""
    is_high = values >= threshold
    return np.packbits(np.stack([is_high | (values <= -threshold), is_high], axis=1))


def _from_two_bits(data: Array, count: int, dtype: str, threshold: float) -> Array:
    """Return dtype[count]."""
    numbers_by_byte = np.array([0, 0, -threshold, threshold], dtype)[_CODES]
    numbers: Array = numbers_by_byte.take(data, axis=0).reshape(-1)[:count]
    return numbers
