"""Hashes feature names exactly as Vowpal Wabbit does. Importing it loads numba."""

from collections.abc import Sequence

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.compute.jit import inlined, kernel, lean_kernel, signed, unsigned
from shardfit.formats.readers.tokens import ZERO, byte_at, is_digit

_LOW_32_BITS = 0xFFFFFFFF


@inlined
def _multiply32(word: int, factor: int) -> int:
    return signed(unsigned(word) * unsigned(factor) & unsigned(_LOW_32_BITS))


@inlined
def _rotate_left32(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _LOW_32_BITS


@inlined
def _scrambled(word: int) -> int:
    return _multiply32(_rotate_left32(_multiply32(word, 0xCC9E2D51), 15), 0x1B873593)


@inlined
def murmur3(text: Array, start: int, stop: int, seed: int) -> int:
    """Return Austin Appleby's MurmurHash3 of `text[start:stop]`, in its 32-bit form for x86."""
    state = seed
    at = start
    while at + 4 <= stop:
        word = byte_at(text, at) | byte_at(text, at + 1) << 8 | byte_at(text, at + 2) << 16
        state = (
            5 * _rotate_left32(state ^ _scrambled(word | byte_at(text, at + 3) << 24), 13) + 0xE6546B64
        ) & _LOW_32_BITS
        at += 4
    word = 0
    for position in range(at, stop):
        word |= byte_at(text, position) << 8 * (position - at)
    state ^= _scrambled(word) ^ (stop - start)
    state = _multiply32(state ^ state >> 16, 0x85EBCA6B)
    state = _multiply32(state ^ state >> 13, 0xC2B2AE35)
    return state ^ state >> 16


@lean_kernel
def hash_name(text: Array, start: int, stop: int, seed: int) -> int:
    """Return the hash of `text[start:stop]`. A name of digits alone hashes to its own number plus the seed."""
    number = 0
    for position in range(start, stop):
        if not is_digit(byte_at(text, position)):
            return murmur3(text, start, stop, seed)
        number = (10 * number + byte_at(text, position) - ZERO) & _LOW_32_BITS
    return (number + seed) & _LOW_32_BITS


def hash_names(names: Sequence[str], seeds: Array | int = 0) -> Array:
    """Return uint32[names]: each name's hash, with one seed for all or a seed for each."""
    encoded = [name.encode() for name in names]
    hashes = np.full(len(encoded), seeds, np.uint32)
    _hash_each(np.frombuffer(b"".join(encoded), np.uint8), offsets_of([*map(len, encoded)]), hashes)
    return hashes


@kernel
def _hash_each(text: Array, offsets: Array, hashes: Array) -> None:
    """Replace each seed in `hashes` with the hash of its name, `text[offsets[i]:offsets[i + 1]]`."""
    for name in range(hashes.size):
        hashes[name] = hash_name(text, offsets[name], offsets[name + 1], signed(hashes[name]))
