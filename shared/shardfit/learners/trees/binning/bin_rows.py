"""Puts a shard's rows in their bins."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shardfit.compute.arrays import Array, address_of, offsets_of, ranges
from shardfit.compute.jit import kernel
from shardfit.learners.trees.model.features import TreeFeature, read_features
from shardfit.learners.trees.model.terms import find_terms
from shardfit.learners.trees.steps import DENSE, MISSING_BIN, NARROW_BINS, PRESENT_BIN, Binning
from shardfit.messages.rows import Rows, as_numbers, as_text, positions_of
from shardfit.messages.sparse import SparseColumn

ROW_PADDING = 32  # bytes after the last of the row-major bins, since kernels copy this many of a row at once

_BLOCK_ROWS = 256


@dataclass(frozen=True)
class BinnedRows:
    """A shard's bins.

    A dense feature takes a byte a row. A sparse one has entries only for rows outside its default bin.
    """

    columns: Array  # uint8[dense features, rows], which may be a view of `row_major`
    starts: Array  # int64[rows + 1]: each row's first entry; or empty where all features are dense
    entries: Array  # int32: bins as a histogram counts them, ascending in each row
    # uint8[rows * dense features], padded; or empty
    row_major: Array = field(default_factory=lambda: np.empty(0, np.uint8))

    def take(self, rows: Array | slice) -> "BinnedRows":
        """Return the bins of these rows, without a row-major copy. A slice must be of all rows."""
        if isinstance(rows, slice):
            return self
        columns = self.columns.take(rows, axis=1)
        if not len(self.starts):
            return BinnedRows(columns, self.starts, self.entries)
        starts, stops = self.starts[rows], self.starts[rows + 1]
        return BinnedRows(columns, offsets_of(stops - starts), self.entries[ranges(starts, stops)])

    @cached_property
    def most_entries(self) -> int:
        """The most that any one row has."""
        return int(np.diff(self.starts).max()) if self.entries.size else 0

    @cached_property
    def pointers(self) -> tuple[int, ...]:
        """Its fields of a row of `shard_pointers.pointer_table`."""
        addresses = map(address_of, (self.row_major, self.starts, self.entries))
        return self.columns.ctypes.data, *self.columns.strides, *self.columns.shape, *addresses


def blank_row_major(n_rows: int, n_dense: int) -> tuple[Array, Array]:
    """Allocate `BinnedRows.row_major`. Return it, and a view of it as uint8[dense features, rows]."""
    padded = np.empty(n_rows * n_dense + ROW_PADDING, np.uint8)
    return padded, padded[:-ROW_PADDING].reshape(n_rows, n_dense).T


def copy_to_row_major(columns: Array) -> Array:
    """Return `BinnedRows.row_major` for uint8[dense features, rows]."""
    row_major, view = blank_row_major(*columns.shape[::-1])
    view[:] = columns
    return row_major


def bin_table(
    rows: Rows, kept: Array | slice, n_rows: int, features: list[TreeFeature], binning: Binning
) -> BinnedRows:
    """Bin the `n_rows` rows of a table that `kept` selects. `features` are those of `binning`, in its order."""
    layout = binning.layout
    holders, bins = [], []  # of the sparse features' entries
    columns = np.empty((np.count_nonzero(layout.default_bin == DENSE), n_rows), np.uint8)
    for feature, column in enumerate(read_features(rows, [one for one in features if one.term is None])):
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
            holders.append(np.flatnonzero(codes != MISSING_BIN))
            bins.append(codes[holders[-1]] + first)
    first_term = len(features) - sum(map(len, binning.terms.values()))
    for name, terms in binning.terms.items():
        own_rows, found = find_terms(as_text(rows.column(name)).take(kept), terms)
        holders.append(own_rows)
        bins.append(binning.offsets[first_term + found] + PRESENT_BIN)
        first_term += len(terms)
    if not holders:
        return BinnedRows(columns, np.empty(0, np.int64), np.empty(0, np.int32))
    entries = np.sort(np.concatenate(holders) << 32 | np.concatenate(bins))  # by row, and then by bin
    return BinnedRows(columns, offsets_of(np.bincount(entries >> 32, minlength=n_rows)), entries.astype(np.int32))


def bin_sparse(rows: SparseColumn, binning: Binning) -> BinnedRows:
    """Bin rows of LIBSVM's indices and values. An index that a row leaves out has the value 0."""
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
    is_dense = default_bin == DENSE
    columns[layout.column[features[is_dense]], row_of_value[is_dense]] = codes[is_dense]
    is_entry = ~is_dense & (codes != default_bin)
    starts = offsets_of(np.bincount(row_of_value[is_entry], minlength=len(rows)))
    return BinnedRows(columns, starts, (binning.offsets[features[is_entry]] + codes[is_entry]).astype(np.int32))


@kernel
def _search_edges(numbers: Array, edges: Array, out: Array) -> None:
    """Fill `out`, uint8[rows], with each number's bin among `edges`, which are padded to NARROW_BINS with infinity.

    The binary search takes each step for a whole block of rows, so that no step waits for the one before.
    """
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
    """Return uint8[numbers]: each number's bin within its own feature."""
    codes = np.empty(numbers.size, np.uint8)
    for entry in range(numbers.size):
        first = offsets[features[entry]]
        low, high = first + 1, offsets[features[entry] + 1] - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if edges[middle] < numbers[entry] else (low, middle)
        codes[entry] = MISSING_BIN if np.isnan(numbers[entry]) else low - first
    return codes
