"""Histograms that list only their non-empty bins, and arithmetic on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, frozen, offsets_of
from shardfit.compute.jit import inlined, lean_kernel, signed, unsigned
from shardfit.compute.team import parallel_kernel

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
    def blank(cls, capacities: Array, n_stats: int) -> "Histograms":
        """Allocate histograms with room for these numbers of entries, for kernels to fill.

        A kernel writes a run of histograms end to end, from where the run's first begins, and corrects their spans.
        """
        offsets = offsets_of(capacities)
        return cls(spans_of(offsets), np.empty(offsets[-1], np.int32), np.empty((offsets[-1], n_stats), np.int64))

    @property
    def sizes(self) -> Array:
        """int64[histograms]: the number of entries in each."""
        sizes: Array = self.spans[:, 1] - self.spans[:, 0]
        return sizes

    def filled(self) -> "Histograms":
        """Return a read-only view without the unused entries at the end."""
        entries = self.spans[-1, 1] if len(self.spans) else 0
        return Histograms(frozen(self.spans), frozen(self.bins[:entries]), frozen(self.sums[:entries]))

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


def add_histograms(a: Histograms, b: Histograms) -> Histograms:
    """Add each histogram of `a` to the one at the same position in `b`."""
    capacities = a.sizes + b.sizes
    out = Histograms.blank(capacities, a.sums.shape[1])
    _merge(a, b, out)
    return out.filled()


def subtract_histograms(wholes: Sequence[Histograms], parts: Histograms) -> Histograms:
    """Subtract each of `parts` from its whole. `wholes`, laid end to end, have one histogram for each part."""
    out = Histograms.blank(np.concatenate([piece.sizes for piece in wholes]), parts.sums.shape[1])
    first = 0
    for piece in wholes:
        _subtract(len(piece.spans), piece, parts, first, out)
        first += len(piece.spans)
    return out.filled()


def pack_histograms(pieces: Sequence[Histograms]) -> Histograms:
    """Concatenate the pieces into one set of histograms, with no gaps between spans."""
    out, first = Histograms.blank(np.concatenate([piece.sizes for piece in pieces]), pieces[0].sums.shape[1]), 0
    for piece in pieces:
        nothing = piece._replace(spans=frozen(np.zeros_like(piece.spans)))
        stop = first + len(piece.spans)
        _merge(piece, nothing, out.take(slice(first, stop)))
        first = stop
    return out.filled()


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


@lean_kernel
def _merge(a: Histograms, b: Histograms, out: Histograms) -> None:
    """Write the sums of `a` and `b` to `out`, merging their sorted bins and dropping those that cancel."""
    one = unsigned(1)
    filled = unsigned(out.spans[0, 0] if len(out.spans) else 0)
    for k in range(len(out.spans)):
        at_a, stop_a = unsigned(a.spans[k, 0]), unsigned(a.spans[k, 1])
        at_b, stop_b = unsigned(b.spans[k, 0]), unsigned(b.spans[k, 1])
        out.spans[k, 0] = filled
        while at_a < stop_a or at_b < stop_b:
            while at_a < stop_a and at_b < stop_b and a.bins[at_a] == b.bins[at_b]:
                out.bins[filled] = a.bins[at_a]
                filled += unsigned(_combine(a.sums, at_a, b.sums, at_b, (1, 1), out.sums, filled) != 0)
                at_a, at_b = at_a + one, at_b + one
            while at_a < stop_a and (at_b == stop_b or a.bins[at_a] < b.bins[at_b]):
                out.bins[filled] = a.bins[at_a]
                _combine(a.sums, at_a, a.sums, at_a, (1, 0), out.sums, filled)
                at_a, filled = at_a + one, filled + one
            while at_b < stop_b and (at_a == stop_a or b.bins[at_b] < a.bins[at_a]):
                out.bins[filled] = b.bins[at_b]
                _combine(b.sums, at_b, b.sums, at_b, (1, 0), out.sums, filled)
                at_b, filled = at_b + one, filled + one
        out.spans[k, 1] = filled


@parallel_kernel
def _subtract(start: int, stop: int, _: int, a: Histograms, b: Histograms, first: int, out: Histograms) -> None:
    """Write `a` minus `b` to `out`. Those two count their histograms from `first`. Every bin of `b` must be in `a`.

    There is no branch on whether a bin of `a` is in `b`, since the CPU could not predict it.
    """
    filled = unsigned(out.spans[first + start, 0])
    for k in range(start, stop):
        at_b, stop_b = unsigned(b.spans[first + k, 0]), unsigned(b.spans[first + k, 1])
        out.spans[first + k, 0] = filled
        for at_a in range(unsigned(a.spans[k, 0]), unsigned(a.spans[k, 1])):
            out.bins[filled] = code = a.bins[at_a]
            if at_b < stop_b:
                shared = signed(b.bins[at_b] == code)
                weight = _combine(a.sums, at_a, b.sums, at_b, (1, -shared), out.sums, filled)
                at_b += unsigned(shared)
            else:
                weight = _combine(a.sums, at_a, a.sums, at_a, (1, 0), out.sums, filled)
            filled += unsigned(weight != 0)
        out.spans[first + k, 1] = filled


@lean_kernel
def are_within(histograms: Histograms, bins: int) -> bool:
    """Return whether every bin is at least 0 and below `bins`."""
    fits = True
    for k in range(len(histograms.spans)):
        start, stop = histograms.spans[k, 0], histograms.spans[k, 1]
        fits &= start == stop or (histograms.bins[start] >= 0 and histograms.bins[stop - 1] < bins)
    return fits
