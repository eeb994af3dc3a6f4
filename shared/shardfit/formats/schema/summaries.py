"""Small summaries of columns, which a model keeps so that later rows can be compared with its training data.

Numbers are compared as float32, so that a frame of that type and its file give the same summary.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.messages.datasets import ColumnSummary, Kind
from shardfit.messages.rows import Column, as_numbers, as_text, positions_of

_QUANTILES = np.linspace(0, 1, 11)
_MOST_LEVELS = 20
_LONGEST_LEVEL = 200  # characters


def summarize_column(column: Column, kind: Kind) -> ColumnSummary:
    """Return the deciles of a sample's numbers or its commonest categories, with the rows that each bin has."""
    if kind == "categorical":
        text = as_text(column)
        counted = zip(text.levels, text.level_counts().tolist(), strict=True)
        ranked = sorted((-count, level) for level, count in counted if count > 1 and len(level) <= _LONGEST_LEVEL)
        summary = ColumnSummary.unchecked(edges=[], levels=[level for _, level in ranked[:_MOST_LEVELS]])
    else:
        numbers = _as_float32(column, kind)
        numbers = np.sort(numbers[np.isfinite(numbers)])
        deciles = numbers[((len(numbers) - 1) * _QUANTILES).astype(np.int64)] if len(numbers) else numbers
        # The first bin is for numbers below any in the sample.
        edges = np.unique(np.append(deciles, np.nextafter(deciles[:1], np.float32(-np.finfo(np.float32).max))))
        summary = ColumnSummary.unchecked(edges=[float(str(edge + 0)) for edge in edges], levels=[])
    summary.counts = count_bins(column, kind, summary)
    return summary


def count_bins(column: Column, kind: Kind, summary: ColumnSummary) -> list[int]:
    """Return how many of the rows fall into each of the summary's bins."""
    other = len(summary.edges) + len(summary.levels)
    if kind == "categorical":
        text = as_text(column)
        bins = text.recode(positions_of(summary.levels))
        bins[bins < 0] = other
        counts = np.bincount(np.where(text.codes < 0, other + 1, bins), minlength=other + 2)
    else:
        numbers = _as_float32(column, kind)
        counts = np.zeros(other + 2, np.int64)
        counts[-1] = np.count_nonzero(np.isnan(numbers))
        # For so few edges, counting the numbers above each is quicker than finding each number's bin.
        above = [np.count_nonzero(numbers > edge) for edge in np.array(sorted(summary.edges), np.float32)]
        counts[: len(above) + 1] = -np.diff([len(numbers) - counts[-1], *above, 0])
    return [*map(int, counts)]


def _as_float32(column: Column, kind: Kind) -> Array:
    if kind == "text":
        text = as_text(column)
        return np.array([*map(len, text.levels), np.nan], np.float32).take(text.codes)
    with np.errstate(over="ignore"):
        return as_numbers(column).astype(np.float32)
