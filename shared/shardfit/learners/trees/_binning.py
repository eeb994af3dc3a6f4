"""Choosing bins from the central sample, and putting rows into them."""

from collections.abc import Sequence

import numpy as np

from shardfit._jit import kernel, unsigned
from shardfit.learners.trees._steps import MAX_BINS, MISSING_BIN, FeatureBins
from shardfit.messages._arrays import Array
from shardfit.messages._rows import Column, TextColumn, as_numbers, as_text, positions_of


def choose_bins(feature: int, sample: Column, max_bin: int) -> FeatureBins | None:
    """None for a feature that cannot be split: one value throughout, or none."""
    if isinstance(sample, TextColumn):
        counts = sample.level_counts()
        bins = FeatureBins(feature=feature, levels=_commonest_levels(sample.levels, counts, max_bin - 1))
        distinct = int(np.count_nonzero(counts))
    else:
        numbers = as_numbers(sample)[~np.isnan(as_numbers(sample))]
        values, counts = np.unique(numbers, return_counts=True)
        bins = FeatureBins(feature=feature, edges=_edges(values.astype(np.float64), counts, max_bin - 1))
        distinct = len(values)
    return bins if distinct + bool(sample.count_missing()) > 1 else None


def bin_offsets(features: Sequence[FeatureBins]) -> Array:
    """Where each feature's bins begin in a histogram, then its length."""
    return np.cumsum([0, *(bins.count for bins in features)], dtype=np.int64)


def assign_bins(column: Column, bins: FeatureBins, out: Array) -> None:
    if bins.edges is None:
        out[:] = as_text(column).recode(positions_of(bins.levels or [])) + 1
    else:
        padded = np.full(MAX_BINS, np.inf)
        padded[: len(bins.edges)] = bins.edges
        _search_edges(as_numbers(column).astype(np.float64), padded, out)


def _commonest_levels(levels: list[str], counts: Array, most: int) -> list[str]:
    """Levels beyond `most` share the bin of missing values."""
    commonest = np.argsort(-counts, kind="stable")[:most]
    return sorted(levels[code] for code in commonest if counts[code])


def _edges(values: Array, counts: Array, most: int) -> Array:
    """Edges between ascending distinct values, for at most `most` bins of about equal size."""
    last_in_bin = np.arange(len(values) - 1) if len(values) <= most else _quantile_cuts(counts, most)
    below, above = values[last_in_bin], values[last_in_bin + 1]
    with np.errstate(invalid="ignore"):
        middle = np.minimum(below / 2 + above / 2, np.finfo(np.float64).max)
    # Neighbouring floats have nothing between them. Adding 0 makes -0.0 and 0.0 one edge.
    edges: Array = np.where((below <= middle) & (middle < above), middle, below) + 0.0
    return edges


def _quantile_cuts(counts: Array, bins: int) -> Array:
    # A value that would fill several bins can use only one, so it counts as one bin's worth of rows.
    heaviest = -np.sort(np.partition(-counts, bins)[:bins])
    others = counts.sum() - np.cumsum(heaviest) + heaviest
    sizes = others / (bins - np.arange(bins))
    size = sizes[np.argmax(heaviest <= sizes)]
    capped = np.minimum(counts, size)
    bin_of_value = np.minimum((np.cumsum(capped) - capped / 2) // size, bins - 1)
    return np.flatnonzero(np.diff(bin_of_value))


@kernel
def _search_edges(numbers: Array, edges: Array, out: Array) -> None:
    """A binary search of MAX_BINS edges."""
    for row in range(numbers.size):
        number, passed = numbers[row], unsigned(0)
        for level in range(7, -1, -1):
            passed |= unsigned(edges[passed + unsigned((1 << level) - 1)] < number) << unsigned(level)
        out[row] = MISSING_BIN if np.isnan(number) else passed + unsigned(1)
