"""Histograms in as few bytes as hold them exactly, for sending.

Each entry has a number for each *column*: first the step from the previous bin of its histogram, then each sum. A
column drops the low bits that are 0 in all its numbers, and keeps as many bytes of each as its largest needs. The
columns lie end to end. An entry of boosting shrinks from 20 bytes to about 16, or to 8 in a gradient-based sample.
"""

from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, frozen, offsets_of, require
from shardfit.compute.jit import inlined, lean_kernel, signed, store_word, unsigned, word_at
from shardfit.learners.trees.kernels.histograms import Histograms, spans_of
from shardfit.learners.trees.steps import NARROW_PADDING


class Narrowed(NamedTuple):
    """The fields of `NarrowHistograms`, which describes them."""

    sizes: Array
    shifts: Array
    widths: Array
    content: Array


def narrow(histograms: Histograms) -> Narrowed:
    """Return the histograms in narrow form, without any gaps between their spans."""
    n_columns = 1 + histograms.sums.shape[1]
    ones, magnitudes = bits = np.zeros((2, n_columns), np.int64)
    _find_used_bits(histograms, bits)
    shifts = [max((one & -one).bit_length() - 1, 0) for one in ones.tolist()]
    # One bit more is for the sign.
    widths = [(most >> shift).bit_length() // 8 + 1 for most, shift in zip(magnitudes.tolist(), shifts, strict=True)]
    sizes = histograms.sizes
    content = np.empty(sizes.sum() * sum(widths) + NARROW_PADDING, np.uint8)
    content[-NARROW_PADDING:] = 0
    columns = frozen(np.array([shifts, widths], np.uint8))
    _write_columns(histograms, columns[0], columns[1], content)
    return Narrowed(frozen(sizes.astype(np.int32)), columns[0], columns[1], frozen(content))


def widen(narrowed: Narrowed) -> Histograms:
    """Return the histograms that `narrow` was given. Raise ValueError if a histogram's bins do not ascend."""
    offsets = offsets_of(narrowed.sizes)
    bins, sums = np.empty(offsets[-1], np.int32), np.empty((offsets[-1], len(narrowed.widths) - 1), np.int64)
    out = Histograms(spans_of(offsets), bins, sums)
    require(_read_columns(narrowed.content, narrowed.shifts, narrowed.widths, out), "a node's bins do not ascend")
    return Histograms(*map(frozen, out))


@lean_kernel
def _find_used_bits(histograms: Histograms, bits: Array) -> None:
    """Fill `bits`, int64[2, columns], with the bitwise or of each column's numbers, and then of their magnitudes."""
    spans, bins, sums = histograms
    for k in range(len(spans)):
        previous = steps = 0
        for at in range(unsigned(spans[k, 0]), unsigned(spans[k, 1])):
            steps |= bins[at] - previous
            previous = bins[at]
        bits[0, 0] |= steps
        bits[1, 0] |= steps
        for stat in range(sums.shape[1]):
            ones = magnitudes = 0
            for at in range(unsigned(spans[k, 0]), unsigned(spans[k, 1])):
                number = sums[at, unsigned(stat)]
                ones |= number
                magnitudes |= number ^ (number >> 63)
            bits[0, 1 + stat] |= ones
            bits[1, 1 + stat] |= magnitudes


@lean_kernel
def _write_columns(histograms: Histograms, shifts: Array, widths: Array, content: Array) -> None:
    """Write each number as a whole word, whose excess bytes the next number overwrites."""
    spans, bins, sums = histograms
    position = 0
    for column in range(widths.size):
        shift, width = signed(shifts[column]), signed(widths[column])
        for k in range(len(spans)):
            previous = 0
            for at in range(unsigned(spans[k, 0]), unsigned(spans[k, 1])):
                if column:
                    number = sums[at, unsigned(column - 1)]
                else:
                    number, previous = bins[at] - previous, bins[at]
                store_word(content, position, number >> shift)
                position += width


@inlined
def _read_number(content: Array, position: int, width: int, shift: int) -> int:
    excess = 64 - 8 * width
    return word_at(content, position) << excess >> excess << shift


@lean_kernel
def _read_columns(content: Array, shifts: Array, widths: Array, out: Histograms) -> bool:
    """Fill the bins and sums of `out`. Return whether each histogram's bins ascend, and fit int32."""
    spans, bins, sums = out
    position = 0
    ascends = True
    shift, width = signed(shifts[0]), signed(widths[0])
    for k in range(len(spans)):
        code, least = 0, 0
        for at in range(unsigned(spans[k, 0]), unsigned(spans[k, 1])):
            code += _read_number(content, position, width, shift)
            ascends &= (least <= code) & (code < 1 << 31)
            bins[at] = code
            least = code + 1
            position += width
    for stat in range(sums.shape[1]):
        shift, width = signed(shifts[1 + stat]), signed(widths[1 + stat])
        for entry in range(len(sums)):
            sums[unsigned(entry), unsigned(stat)] = _read_number(content, position, width, shift)
            position += width
    return ascends
