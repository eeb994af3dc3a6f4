"""Chooses bin edges and categories from the sample of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.learners.trees.steps import MAX_BINS, NARROW_BINS
from shardfit.messages.rows import TextColumn
from shardfit.messages.sparse import SparseColumn

_MOST_EDGES = 4_000_000  # of all features, which bounds the size of one histogram


class DistinctValues(NamedTuple):
    """Features' distinct values other than missing ones, and how many rows have each.

    Feature f's values, ascending, are `values[offsets[f]:offsets[f + 1]]`.
    """

    offsets: Array
    values: Array
    counts: Array


class Edges(NamedTuple):
    """All features' edges, end to end. `too_fine` marks those across which rounding to float32 could take a value."""

    counts: Array  # int64[features]
    values: Array  # float64[edges]
    too_fine: Array  # bool[edges]


def distinct_in_column(numbers: Array) -> DistinctValues:
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    return DistinctValues(offsets_of([len(values)]), values.astype(np.float64), counts)


def join_distinct(pieces: Sequence[DistinctValues]) -> DistinctValues:
    sizes, values, counts = zip(*((np.diff(one.offsets), one.values, one.counts) for one in pieces), strict=True)
    return DistinctValues(offsets_of(np.concatenate(sizes)), np.concatenate(values), np.concatenate(counts))


def distinct_in_sparse(sample: SparseColumn, ignored: Sequence[int]) -> tuple[Array, Array, DistinctValues]:
    """Return the indices that occur, how many entries each has, and their values, with the implicit zeros counted."""
    kept = (sample.values != 0) & ~np.isin(sample.indices, ignored)
    indices, features, entries = np.unique(sample.indices[kept], return_inverse=True, return_counts=True)
    values = np.concatenate([sample.values[kept], np.zeros(len(indices))])
    counts = np.concatenate([np.ones(len(features), np.int64), len(sample) - entries])
    features = np.concatenate([features, np.arange(len(indices))])
    order = np.lexsort((values, features))
    order = order[(counts[order] > 0) & ~np.isnan(values[order])]
    features = features[order]
    values = values[order]
    counts = counts[order]
    is_new = np.ones(len(order), np.bool_)
    is_new[1:] = (features[1:] != features[:-1]) | (values[1:] != values[:-1])
    firsts = np.flatnonzero(is_new)
    offsets = offsets_of(np.bincount(features[firsts], minlength=len(indices)))
    totals = np.diff(offsets_of(counts)[np.append(firsts, len(order))])
    return indices.astype(np.int64), entries, DistinctValues(offsets, values[firsts], totals)


def choose_edges(distinct: DistinctValues, max_bins: int) -> Edges:
    """Return edges between each feature's values, for at most `max_bins` bins of about equal size."""
    offsets = distinct.offsets
    sizes = np.diff(distinct.offsets)
    while max_bins > 2 and np.minimum(sizes, max_bins).sum() > _MOST_EDGES:
        max_bins = max(2, max_bins // 2)
    ends_a_bin = np.ones(len(distinct.values), np.bool_)
    ends_a_bin[offsets[1:][sizes > 0] - 1] = False
    for feature in np.flatnonzero(sizes > max_bins):
        span = slice(offsets[feature], offsets[feature + 1])
        ends_a_bin[span][:-1] = np.diff(_quantile_bins(distinct.counts[span], max_bins)) > 0
    last_in_bin = np.flatnonzero(ends_a_bin)
    below, above = distinct.values[last_in_bin], distinct.values[last_in_bin + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        middle = np.minimum(below / 2 + above / 2, np.finfo(np.float64).max)
        are_float32 = (below.astype(np.float32) == below) & (above.astype(np.float32) == above)
        rounded = middle.astype(np.float32)
        float32_separates = (below.astype(np.float32) < rounded) & (rounded < above.astype(np.float32))
        # Rounding to float32, as XGBoost does, then takes no number across the edge.
        middle = np.where(float32_separates, _largest_rounding_to(rounded), middle)
    # Neighbouring floats have nothing between them. Adding 0 makes -0.0 and 0.0 one edge.
    edges = np.where((below <= middle) & (middle < above), middle, below) + 0.0
    return Edges(np.diff(np.searchsorted(last_in_bin, offsets)), edges, ~are_float32 & ~float32_separates)


def choose_levels(sample: TextColumn) -> list[str]:
    """Return the categories that get a bin of their own, sorted. The others share the bin of missing values."""
    counts = sample.level_counts()
    # Where most rows are alone in their category, new rows will mostly be in unseen ones.
    least = 2 if np.count_nonzero(counts == 1) > max(counts.sum() / 2, NARROW_BINS) else 1
    commonest = np.argsort(-counts, kind="stable")[: MAX_BINS - 1]
    return sorted(sample.levels[code] for code in commonest[counts[commonest] >= least])


def _largest_rounding_to(rounded: Array) -> Array:
    """Return the largest float64 that rounds to each float32."""
    halfway = (rounded.astype(np.float64) + np.nextafter(rounded, np.float32(np.inf))) / 2
    return np.where(halfway.astype(np.float32) == rounded, halfway, np.nextafter(halfway, -np.inf))


def _quantile_bins(counts: Array, bins: int) -> Array:
    """Return the bin of each of one feature's distinct values, given how many rows have each."""
    # A value that would fill several bins can use only one, so it counts as one bin's worth of rows.
    heaviest = -np.sort(np.partition(-counts, bins)[:bins])
    others = counts.sum() - np.cumsum(heaviest) + heaviest
    sizes = others / (bins - np.arange(bins))
    size = sizes[np.argmax(heaviest <= sizes)]
    capped = np.minimum(counts, size)
    bin_of_value: Array = np.minimum((np.cumsum(capped) - capped / 2) // size, bins - 1)
    return bin_of_value
