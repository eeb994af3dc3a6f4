"""Gradient-based sampling: a tree's splits are chosen from the rows that matter most.

A row is kept with a chance that grows with its gradient, and is weighted by the inverse of that chance, so the
sample's sums estimate those of all rows. This is minimal variance sampling (Ibragimov and Gusev, 2019). Part of the
sample is drawn by hessian instead, so that rows which are already fitted still count towards their nodes' weight.

The aggregator chooses the thresholds from that tree's own gradients, and each row's draw is a hash of the seed, the
tree and the row's id. So the sample depends neither on the shards nor on earlier trees.
"""

import math
from statistics import fmean
from typing import Any

import numpy as np

from shardfit.compute.arrays import Array, offsets_of, ranges
from shardfit.compute.jit import copy_bytes, find_bytes, inlined, lean_kernel, lowest_bit, prefetch, signed, unsigned
from shardfit.compute.numerics import derive_seed
from shardfit.learners.trees.binning.bin_rows import ROW_PADDING, BinnedRows, blank_row_major
from shardfit.learners.trees.fixed_point import add_counts, round_gradient, round_hessian, sizes_of_tree
from shardfit.learners.trees.kernels.partition import GrowingRows, Partition
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs
from shardfit.learners.trees.statistics import GradientSizes
from shardfit.learners.trees.steps import SampleThresholds, Scales

HEADROOM = 16.0  # for the scales: by chance, a small sample's weights may add up to several times the rows

_SHARE_BY_HESSIAN = 0.2
_SAFE_DEVIATIONS = 2.5
_LEAST_THRESHOLD = 1e-150  # its inverse times any gradient is finite
# What a sampled row keeps below the threshold. The error is far below the sample's own, and halves the bytes to send.
_GRADIENT_BITS, _HESSIAN_BITS = 12, 16
_BLOCK_ROWS = 4096
_LOOK_AHEAD = 16  # rows


def choose_thresholds(sizes: GradientSizes, trees: int, rows: float, scales: Scales) -> SampleThresholds:
    """Return the thresholds at which each tree samples about this many rows, and how to round those at these scales."""
    rows = max(rows, 1.0)

    def solve(of_hessians: bool, share: float) -> list[float]:
        return [_solve_threshold(*sizes_of_tree(sizes, tree, of_hessians), share * rows) for tree in range(trees)]

    gradient, hessian = solve(False, 1 - _SHARE_BY_HESSIAN), solve(True, _SHARE_BY_HESSIAN)
    dropped_bits = (
        _count_dropped_bits(min(gradient), scales.gradient, _GRADIENT_BITS),
        _count_dropped_bits(min(hessian), scales.hessian, _HESSIAN_BITS),
    )
    return SampleThresholds(gradient=gradient, hessian=hessian, dropped_bits=dropped_bits)


def estimate_sample_noise(sizes: GradientSizes, thresholds: SampleThresholds) -> float:
    """Return what a split of the sample gains on average by chance, as `SizeBounds.estimate_noise` does."""
    squares = hessians = 0.0
    for tree, threshold in enumerate(thresholds.gradient):
        gradient, counts = sizes_of_tree(sizes, tree, of_hessians=False)
        # A kept row's weighted gradient is about the threshold, less what the hessian adds to its chance.
        weighted = np.maximum(gradient, (1 - _SHARE_BY_HESSIAN) * threshold)
        squares += math.fsum((counts * gradient * weighted).tolist())
        hessians += math.fsum(np.multiply(*sizes_of_tree(sizes, tree, of_hessians=True)).tolist())
    return squares / hessians


def safe_child_weight(min_child_weight: float, thresholds: SampleThresholds, share: float) -> float:
    """Return the weight that a child needs in the sample, so that all its rows nearly always have `min_child_weight`.

    The best split often lies right at the limit. Without this margin, half of those would then have to be undone. A
    limit that one or two rows reach needs none, so an outlier can still have a leaf of its own.
    """
    sampled_weight = 2 * _SHARE_BY_HESSIAN * fmean(thresholds.hessian)  # about twice a sampled row's
    uncertain_weight = max(min_child_weight - share * sampled_weight, 0.0)
    return min_child_weight + _SAFE_DEVIATIONS * math.sqrt(uncertain_weight * sampled_weight)


def draw_sample(
    binned: BinnedRows, grad_hess: Array, row_ids: Array, scales: Scales, seed: int, first_tree: int
) -> GrowingRows:
    """Return a compact copy of the rows that each tree keeps, end to end, with their weighted gradients.

    `grad_hess` is float64[trees, rows, 2], and `row_ids` is uint32[rows], or only the first if they are consecutive.
    """
    assert scales.sample is not None
    trees, n_rows, _ = grad_hess.shape
    pairs = grad_hess.reshape(trees, -1)
    inverses = 1 / np.array([scales.sample.gradient, scales.sample.hessian]).T.copy()
    found, is_kept = np.empty(n_rows, np.uint32), np.zeros(_BLOCK_ROWS, np.uint8)
    by_tree = []
    for tree in range(trees):
        key = derive_seed(seed, "gradient-based", first_tree + tree)
        n_found = _draw(pairs[tree], row_ids, key, inverses[tree, 0], inverses[tree, 1], is_kept, found)
        by_tree.append(found[:n_found].copy())
    kept = np.concatenate(by_tree)
    offsets = offsets_of([*map(len, by_tree)])
    weighted = np.empty((1, 2 * len(kept)), np.int64)
    _weigh(pairs, kept, offsets, inverses, scales.factors, scales.sample.dropped_bits, weighted[0])
    add_counts(weighted, scales.count_bits)
    partition = Partition(np.arange(len(kept), dtype=np.uint32), offsets)
    return GrowingRows(_copy_bins(binned, kept), partition, GradientPairs(weighted))


def _count_dropped_bits(threshold: float, scale: int, kept_bits: int) -> int:
    """Return how many low bits of a fixed-point number lie more than `kept_bits` below the threshold."""
    if threshold < 2 * _LEAST_THRESHOLD:  # which says nothing of the rows' sizes
        return 0
    return max(math.frexp(threshold)[1] + scale - kept_bits, 0)


def _solve_threshold(sizes: Array, counts: Array, rows: float) -> float:
    """Return the t at which min(1, size / t) adds up to `rows`, given ascending sizes and how many rows have each.

    It is rounded to three bits, so that the previous tree's usually serves.
    """
    # If the rows above some size are all kept, the others share what is left. The right choice gives the lowest t.
    left = rows - (counts.sum() - counts.cumsum())
    threshold = ((sizes * counts).cumsum()[left > 0] / left[left > 0]).min()
    mantissa, exponent = math.frexp(max(threshold, _LEAST_THRESHOLD))
    return math.ldexp(round(8 * mantissa) / 8, exponent)


def _copy_bins(binned: BinnedRows, rows: Array) -> BinnedRows:
    """Return the bins of these rows. The dense ones are copied row-major only."""
    n_dense = len(binned.columns)
    row_major, columns = blank_row_major(len(rows), n_dense)
    _copy_rows(binned.row_major, n_dense, rows, row_major)
    starts, entries = binned.starts[:0], binned.entries[:0]
    if binned.entries.size:
        firsts, stops = binned.starts[rows], binned.starts[1:][rows]
        starts, entries = offsets_of(stops - firsts), binned.entries[ranges(firsts, stops)]
    elif binned.starts.size:
        starts = np.zeros(len(rows) + 1, np.int64)
    return BinnedRows(columns, starts, entries, row_major)


@inlined
def _chance(pairs: Array, row: int, per_gradient: float, per_hessian: float) -> float:
    """Return a row's chance of being kept, which is over 1 for a large gradient."""
    chance: float = abs(pairs[unsigned(2 * row)]) * per_gradient + pairs[unsigned(2 * row + 1)] * per_hessian
    return chance


@inlined
def _scramble(number: Any, shift: int, factor: int) -> Any:
    return np.uint32(np.uint32(number ^ (number >> np.uint32(shift))) * np.uint32(factor))


@inlined
def _uniform(key: int, row_id: Any) -> float:
    """Return a number in (0, 1) from a 32-bit hash, since one of 64 bits would not vectorise."""
    mixed = _scramble(np.uint32(row_id ^ np.uint32(key & 0xFFFFFFFF)), 16, 0x7FEB352D)
    mixed = _scramble(np.uint32(mixed ^ np.uint32((key >> 32) & 0xFFFFFFFF)), 15, 0x846CA68B)
    mixed = _scramble(mixed, 16, 0x7FEB352D)
    return (float(np.int32(mixed >> np.uint32(1))) + 0.5) * 2.0**-31


@lean_kernel
def _draw(
    pairs: Array, row_ids: Array, key: int, per_gradient: float, per_hessian: float, is_kept: Array, found: Array
) -> int:
    """Write the rows that one tree keeps to `found`, and return their number. `is_kept` is scratch for a block."""
    n_rows = pairs.size // 2
    n_found = 0
    for start in range(0, n_rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, n_rows - start)
        block = pairs[2 * start :]
        if row_ids.size == n_rows:
            ids = row_ids[start:]
            for row in range(size):
                is_kept[row] = _uniform(key, ids[row]) < _chance(block, row, per_gradient, per_hessian)
        else:
            first_id = signed(row_ids[0]) + start
            for row in range(size):
                row_id = np.uint32((first_id + row) & 0xFFFFFFFF)
                is_kept[row] = _uniform(key, row_id) < _chance(block, row, per_gradient, per_hessian)
        for row in range(size, _BLOCK_ROWS):
            is_kept[row] = 0
        for word_start in range(0, size, 64):
            word = find_bytes(is_kept, word_start, 1)
            while word:
                found[unsigned(n_found)] = start + word_start + lowest_bit(word)
                word &= word - unsigned(1)
                n_found += 1
    return n_found


@lean_kernel
def _weigh(
    pairs: Array,
    rows: Array,
    offsets: Array,
    inverses: Array,
    scales: tuple[float, float],
    dropped_bits: tuple[int, int],
    out: Array,
) -> None:
    """Write the kept rows' fixed-point gradients and hessians, divided by their chances, to `out`."""
    gradient_scale, hessian_scale = scales[0] / (1 << dropped_bits[0]), scales[1] / (1 << dropped_bits[1])
    for tree in range(len(pairs)):
        own = pairs[tree]
        for at in range(offsets[tree], offsets[tree + 1]):
            row = signed(rows[unsigned(at)])
            weight = 1.0 / min(_chance(own, row, inverses[tree, 0], inverses[tree, 1]), 1.0)
            gradient = round_gradient(own[unsigned(2 * row)] * weight * gradient_scale)
            hessian = round_hessian(own[unsigned(2 * row + 1)] * weight * hessian_scale)
            out[unsigned(2 * at)], out[unsigned(2 * at + 1)] = gradient << dropped_bits[0], hessian << dropped_bits[1]


@lean_kernel
def _copy_rows(cells: Array, width: int, rows: Array, out: Array) -> None:
    """Copy some rows of the row-major bins, end to end."""
    for at in range(rows.size if width else 0):
        ahead = unsigned(rows[unsigned(min(at + _LOOK_AHEAD, rows.size - 1))]) * unsigned(width)
        prefetch(cells, ahead)
        prefetch(cells, ahead + unsigned(width - 1))
        # A copy of fixed size is quicker, and the next row covers its excess.
        for first in range(0, width, ROW_PADDING):
            copy_bytes(out, at * width + first, cells, signed(rows[at]) * width + first, ROW_PADDING)
