"""Histograms that list only their non-empty bins, and arithmetic on them."""

from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, frozen, offsets_of, ranges
from shardfit.compute.jit import (
    allocating_kernel,
    inlined,
    inner_kernel,
    kernel,
    lean_kernel,
    read_only,
    signed,
    unsigned,
)
from shardfit.compute.team import for_each

ENTRY_COST = 4  # nanoseconds, roughly, to pass over one entry


class Histograms(NamedTuple):
    """Several sparse histograms. Histogram k is entries `spans[k, 0]` up to `spans[k, 1]`.

    An entry is a bin and its sums. The last sum is a weight, which is 0 only in empty bins. There may be gaps between
    spans, so that threads can each fill a run of histograms, and so that `take` copies no entries.
    """

    spans: Array  # int64[histograms, 2]
    bins: Array  # int32[entries], ascending in each histogram
    sums: Array  # int64[entries, n_stats]

    @classmethod
    def none(cls, n_stats: int) -> "Histograms":
        """Return a set of no histograms."""
        spans, bins, sums = np.empty((0, 2), np.int64), np.empty(0, np.int32), np.empty((0, n_stats), np.int64)
        return cls(frozen(spans), frozen(bins), frozen(sums))

    @property
    def sizes(self) -> Array:
        """int64[histograms]: the number of entries in each."""
        sizes: Array = self.spans[:, 1] - self.spans[:, 0]
        return sizes

    def take(self, chosen: Array | slice) -> "Histograms":
        """Return the chosen histograms, which share their entries with these."""
        spans = self.spans[chosen]
        spans.flags.writeable = self.spans.flags.writeable
        return Histograms(spans, self.bins, self.sums)


def spans_of(offsets: Array) -> Array:
    """Turn int64[n + 1] of offsets into int64[n, 2] of starts and stops."""
    spans = np.empty((len(offsets) - 1, 2), np.int64)
    spans[:, 0], spans[:, 1] = offsets[:-1], offsets[1:]
    return spans


@allocating_kernel
def blank_histograms(capacities: Array, n_stats: int) -> Histograms:
    """Allocate histograms with room for these numbers of entries, for kernels to fill.

    A kernel writes a run of histograms end to end, from where the run's first begins, and corrects their spans.
    """
    spans = np.empty((capacities.size, 2), np.int64)
    entries = 0
    for k in range(capacities.size):
        spans[k, 0] = spans[k, 1] = entries
        entries += capacities[k]
    return Histograms(spans, np.empty(entries, np.int32), np.empty((entries, n_stats), np.int64))


@allocating_kernel
def filled_histograms(histograms: Histograms) -> Histograms:
    """Return a read-only view without the unused entries at the end."""
    spans, bins, sums = histograms
    entries = spans[len(spans) - 1, 1] if len(spans) else 0
    return Histograms(read_only(spans), read_only(bins[:entries]), read_only(sums[:entries]))


@inlined
def histogram_in(a: Histograms, b: Histograms, k: int) -> tuple[Histograms, int]:
    """Return the set that holds histogram `k` of `a` and `b` laid end to end, and its position in that set."""
    return (a, k) if k < len(a.spans) else (b, k - len(a.spans))


@allocating_kernel
def count_entries(a: Histograms, b: Histograms) -> Array:
    """Return int64: the number of entries in each histogram of `a`, and then of `b`."""
    sizes = np.empty(len(a.spans) + len(b.spans), np.int64)
    for k in range(len(a.spans)):
        sizes[k] = a.spans[k, 1] - a.spans[k, 0]
    for k in range(len(b.spans)):
        sizes[len(a.spans) + k] = b.spans[k, 1] - b.spans[k, 0]
    return sizes


@kernel
def add_histograms(a: Histograms, b: Histograms) -> Histograms:
    """Add each histogram of `a` to the one at the same position in `b`."""
    capacities = np.empty(len(a.spans), np.int64)
    for k in range(capacities.size):
        capacities[k] = a.spans[k, 1] - a.spans[k, 0] + b.spans[k, 1] - b.spans[k, 0]
    out = blank_histograms(capacities, a.sums.shape[1])
    _merge(a, b, out)
    return filled_histograms(out)


@allocating_kernel
def subtract_histograms(team: Array, wholes: Histograms, more_wholes: Histograms, parts: Histograms) -> Histograms:
    """Subtract each of `parts` from its whole. The two sets of wholes, end to end, have one for each part, or none."""
    out = blank_histograms(count_entries(wholes, more_wholes), parts.sums.shape[1])
    for_each(team, len(out.spans), _subtract, (wholes, more_wholes, parts, out))
    return filled_histograms(out)


def pack_histograms(*pieces: Histograms) -> Histograms:
    """Concatenate the pieces into one set of histograms, with no gaps between spans."""
    entries = [ranges(*piece.spans.T) for piece in pieces]
    spans = spans_of(offsets_of(np.concatenate([piece.sizes for piece in pieces])))
    bins = np.concatenate([piece.bins.take(own) for piece, own in zip(pieces, entries, strict=True)])
    sums = np.concatenate([piece.sums.take(own, axis=0) for piece, own in zip(pieces, entries, strict=True)])
    return Histograms(frozen(spans), frozen(bins), frozen(sums))


@inlined
def _combine(a: Array, at_a: int, b: Array, at_b: int, factors: tuple[int, int], out: Array, to: int) -> int:
    """Set `out[to]` to `factors[0] * a[at_a] + factors[1] * b[at_b]`, and return that entry's weight."""
    if out.shape[1] == 2:  # boosting's, for which a loop would cost more than the sums
        out[to, 0] = factors[0] * a[at_a, 0] + factors[1] * b[at_b, 0]
        out[to, 1] = weight = factors[0] * a[at_a, 1] + factors[1] * b[at_b, 1]
        return weight  # type: ignore[no-any-return]
    for stat in range(out.shape[1]):
        out[to, stat] = factors[0] * a[at_a, stat] + factors[1] * b[at_b, stat]
    return out[to, out.shape[1] - 1]  # type: ignore[no-any-return]


@inner_kernel
def _merge(a: Histograms, b: Histograms, out: Histograms) -> None:
    """Write the sums of `a` and `b` to `out`, merging their sorted bins."""
    one = unsigned(1)
    filled = unsigned(out.spans[0, 0] if len(out.spans) else 0)
    for k in range(len(out.spans)):
        at_a, stop_a = unsigned(a.spans[k, 0]), unsigned(a.spans[k, 1])
        at_b, stop_b = unsigned(b.spans[k, 0]), unsigned(b.spans[k, 1])
        out.spans[k, 0] = filled
        while at_a < stop_a or at_b < stop_b:
            while at_a < stop_a and at_b < stop_b and a.bins[at_a] == b.bins[at_b]:
                out.bins[filled] = a.bins[at_a]
                _combine(a.sums, at_a, b.sums, at_b, (1, 1), out.sums, filled)
                at_a, at_b, filled = at_a + one, at_b + one, filled + one
            while at_a < stop_a and (at_b == stop_b or a.bins[at_a] < b.bins[at_b]):
                out.bins[filled] = a.bins[at_a]
                _combine(a.sums, at_a, a.sums, at_a, (1, 0), out.sums, filled)
                at_a, filled = at_a + one, filled + one
            while at_b < stop_b and (at_a == stop_a or b.bins[at_b] < a.bins[at_a]):
                out.bins[filled] = b.bins[at_b]
                _combine(b.sums, at_b, b.sums, at_b, (1, 0), out.sums, filled)
                at_b, filled = at_b + one, filled + one
        out.spans[k, 1] = filled


@inner_kernel
def _subtract(
    start: int, stop: int, _: int, wholes: Histograms, more_wholes: Histograms, b: Histograms, out: Histograms
) -> None:
    """Write a run of the wholes minus `b` to `out`. Every bin of `b` must be in its whole.

    There is no branch on whether a whole's bin is in `b`, since the CPU could not predict it.
    """
    filled = unsigned(out.spans[start, 0])
    for k in range(start, stop):
        a, k_a = histogram_in(wholes, more_wholes, k)
        at_b, stop_b = unsigned(b.spans[k, 0]), unsigned(b.spans[k, 1])
        out.spans[k, 0] = filled
        for at_a in range(unsigned(a.spans[k_a, 0]), unsigned(a.spans[k_a, 1])):
            out.bins[filled] = code = a.bins[at_a]
            if at_b < stop_b:
                shared = signed(b.bins[at_b] == code)
                weight = _combine(a.sums, at_a, b.sums, at_b, (1, -shared), out.sums, filled)
                at_b += unsigned(shared)
            else:
                weight = _combine(a.sums, at_a, a.sums, at_a, (1, 0), out.sums, filled)
            filled += unsigned(weight != 0)
        out.spans[k, 1] = filled


@lean_kernel
def are_within(histograms: Histograms, bins: int) -> bool:
    """Return whether every bin is at least 0 and below `bins`."""
    fits = True
    for k in range(len(histograms.spans)):
        start, stop = histograms.spans[k, 0], histograms.spans[k, 1]
        fits &= start == stop or (histograms.bins[start] >= 0 and histograms.bins[stop - 1] < bins)
    return fits
