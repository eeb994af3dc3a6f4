"""A shard's rows in their bins."""

from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array, offsets_of
from shardfit.compute.jit import kernel
from shardfit.learners.trees.model.features import TreeFeature, read_features
from shardfit.learners.trees.steps import DENSE, MISSING_BIN, NARROW_BINS, Binning
from shardfit.messages.rows import Rows, as_numbers, as_text, positions_of
from shardfit.messages.sparse import SparseColumn

_BLOCK_ROWS = 256


class BinnedRows(NamedTuple):
    """Dense features take a byte a row. The others list the rows that are not in their implied bin."""

    columns: Array  # uint8[dense features, rows]
    starts: Array  # int64[rows + 1], or empty where all features are dense
    entries: Array  # int32: bins as a histogram counts them, ascending in each row


def bin_table(
    rows: Rows, kept: Array | slice, n_rows: int, features: list[TreeFeature], binning: Binning
) -> BinnedRows:
    layout = binning.layout
    sparse_bins = []
    columns = np.empty((np.count_nonzero(layout.default_bin == DENSE), n_rows), np.uint8)
    for feature, column in enumerate(read_features(rows, features)):
        first, stop = binning.offsets[feature : feature + 2]
        if not layout.categorical[feature]:
            padded = np.full(NARROW_BINS, np.inf)
            padded[: stop - first - 2] = binning.edges[first + 1 : stop - 1]
            _search_edges(as_numbers(column)[kept].astype(np.float64), padded, columns[layout.column[feature]])
            continue
        codes = as_text(column).recode(positions_of(binning.levels[str(feature)]))[kept] + 1
        if layout.default_bin[feature] == DENSE:
            columns[layout.column[feature]] = codes
        else:
            sparse_bins.append(np.where(codes == MISSING_BIN, -1, codes + first))
    if not sparse_bins:
        return BinnedRows(columns, np.empty(0, np.int64), np.empty(0, np.int32))
    bins = np.column_stack(sparse_bins)
    return BinnedRows(columns, offsets_of(np.count_nonzero(bins >= 0, axis=1)), bins[bins >= 0].astype(np.int32))


def bin_sparse(rows: SparseColumn, binning: Binning) -> BinnedRows:
    layout = binning.layout
    dense = np.flatnonzero(binning.default_bin == DENSE)
    features = np.minimum(np.searchsorted(binning.feature_indices, rows.indices), len(binning.feature_indices) - 1)
    known = binning.feature_indices[features] == rows.indices
    features = features[known]
    row_of_value = rows.entry_rows()[known]
    codes = _find_bins(rows.values[known].astype(np.float64), features, binning.offsets, binning.edges)

    columns = np.empty((len(dense), len(rows)), np.uint8)
    columns[:] = _find_bins(np.zeros(len(dense)), dense, binning.offsets, binning.edges)[:, None]
    default_bin = binning.default_bin[features]
    columns[layout.column[features[default_bin == DENSE]], row_of_value[default_bin == DENSE]] = codes[
        default_bin == DENSE
    ]
    is_entry = (default_bin != DENSE) & (codes != default_bin)
    starts = offsets_of(np.bincount(row_of_value[is_entry], minlength=len(rows)))
    return BinnedRows(columns, starts, (binning.offsets[features[is_entry]] + codes[is_entry]).astype(np.int32))


@kernel
def _search_edges(numbers: Array, edges: Array, out: Array) -> None:
    """A binary search of NARROW_BINS edges, for a block of rows at a time so that no step waits for the last."""
    for start in range(0, numbers.size, _BLOCK_ROWS):
        block = numbers[start : start + _BLOCK_ROWS]
        passed = out[start : start + _BLOCK_ROWS]
        passed[:] = 0
        for level in range(7, -1, -1):
            middles = edges[(1 << level) - 1 :]
            for row in range(block.size):
                passed[row] |= np.uint8(middles[passed[row]] < block[row]) << np.uint8(level)
        for row in range(block.size):
            passed[row] = MISSING_BIN if np.isnan(block[row]) else passed[row] + 1


@kernel
def _find_bins(numbers: Array, features: Array, offsets: Array, edges: Array) -> Array:
    codes = np.empty(numbers.size, np.uint8)
    for entry in range(numbers.size):
        first = offsets[features[entry]]
        low, high = first + 1, offsets[features[entry] + 1] - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if edges[middle] < numbers[entry] else (low, middle)
        codes[entry] = MISSING_BIN if np.isnan(numbers[entry]) else low - first
    return codes
