"""Histograms that list only their non-empty bins, and arithmetic on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfit._jit import kernel, unsigned
from shardfit.messages._arrays import Array, frozen, offsets_of


class Histograms(NamedTuple):
    """Histogram k is entries `offsets[k]` up to `offsets[k + 1]`. The last lane, a weight, is 0 only in empty bins."""

    offsets: Array  # int64[histograms + 1]
    bins: Array  # int32[entries], ascending in each histogram
    sums: Array  # int64[entries, lanes]

    @classmethod
    def blank(cls, count: int, room: int, lanes: int) -> "Histograms":
        """For a kernel to fill."""
        return cls(np.zeros(count + 1, np.int64), np.empty(room, np.int32), np.empty((room, lanes), np.int64))

    def filled(self) -> "Histograms":
        entries = self.offsets[-1]
        return Histograms(frozen(self.offsets), frozen(self.bins[:entries]), frozen(self.sums[:entries]))

    def plus(self, other: "Histograms", sign: int = 1) -> "Histograms":
        out = Histograms.blank(len(self.offsets) - 1, len(self.bins) + len(other.bins), self.sums.shape[1])
        _merge(self, other, sign, out)
        return out.filled()

    def take(self, chosen: Array) -> "Histograms":
        out = Histograms.blank(len(chosen), int(np.diff(self.offsets)[chosen].sum()), self.sums.shape[1])
        _copy(self, chosen.astype(np.int64), out)
        return out.filled()


def join_histograms(pieces: Sequence[Histograms]) -> Histograms:
    if len(pieces) == 1:
        return pieces[0]
    offsets = offsets_of(np.concatenate([np.diff(piece.offsets) for piece in pieces]))
    bins, sums = np.concatenate([piece.bins for piece in pieces]), np.concatenate([piece.sums for piece in pieces])
    return Histograms(offsets, bins, sums).filled()


@kernel
def _merge(a: Histograms, b: Histograms, sign: int, out: Histograms) -> None:
    sums_a, sums_b, sums = a.sums.ravel(), b.sums.ravel(), out.sums.ravel()
    one, lanes, filled = unsigned(1), unsigned(out.sums.shape[1]), unsigned(0)
    for k in range(out.offsets.size - 1):
        at_a, stop_a = unsigned(a.offsets[k]), unsigned(a.offsets[k + 1])
        at_b, stop_b = unsigned(b.offsets[k]), unsigned(b.offsets[k + 1])
        while at_a < stop_a and at_b < stop_b:
            # Multiply by 0 or 1, since a branch here would be a coin toss.
            from_a, from_b = a.bins[at_a] <= b.bins[at_b], b.bins[at_b] <= a.bins[at_a]
            out.bins[filled], weight, lane = min(a.bins[at_a], b.bins[at_b]), 0, unsigned(0)
            while lane < lanes:
                weight = from_a * sums_a[at_a * lanes + lane] + from_b * sign * sums_b[at_b * lanes + lane]
                sums[filled * lanes + lane] = weight
                lane += one
            at_a, at_b, filled = at_a + unsigned(from_a), at_b + unsigned(from_b), filled + unsigned(weight != 0)
        for at in range(at_a, stop_a):
            out.bins[filled] = a.bins[at]
            for lane in range(lanes):
                sums[filled * lanes + lane] = sums_a[at * lanes + lane]
            filled += one
        for at in range(at_b, stop_b):
            out.bins[filled] = b.bins[at]
            for lane in range(lanes):
                sums[filled * lanes + lane] = sign * sums_b[at * lanes + lane]
            filled += one
        out.offsets[k + 1] = filled


@kernel
def _copy(source: Histograms, chosen: Array, out: Histograms) -> None:
    lanes, sums, copies = out.sums.shape[1], source.sums.ravel(), out.sums.ravel()
    for k in range(chosen.size):
        start, to = source.offsets[chosen[k]], out.offsets[k]
        size = source.offsets[chosen[k] + 1] - start
        for step in range(size):
            out.bins[unsigned(to + step)] = source.bins[unsigned(start + step)]
        for step in range(size * lanes):
            copies[unsigned(to * lanes + step)] = sums[unsigned(start * lanes + step)]
        out.offsets[k + 1] = to + size
