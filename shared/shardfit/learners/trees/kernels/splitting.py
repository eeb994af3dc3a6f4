"""Finds the best split of each node in its histogram.

`_search_node` takes the features in turn. `_search_numeric` and `_search_categorical` put a feature's bins in one or
more orders, and a scan tries each prefix of an order as the left child: `_scan_newton` for gradients and hessians,
`_scan_classes` for classes' weights. A split's score is the sum of its children's, and its gain is what that adds to
the node's own.
"""

import math
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import allocating_kernel, inlined, inner_kernel, signed, unsigned
from shardfit.compute.numerics import mix_one, unit_of
from shardfit.compute.team import for_each, team_size
from shardfit.learners.trees.kernels.feature_bins import gather_bins, order_categories, pool_rare
from shardfit.learners.trees.kernels.histograms import Histograms, histogram_in
from shardfit.learners.trees.kernels.split_scores import NEWTON, SplitParams, newton_leaf, purity
from shardfit.learners.trees.steps import DENSE, MAX_BINS, MISSING_BIN, Layout

# These stand in place of a feature, for a node that is not split.
NO_GAIN = -1  # no split helps
NO_CANDIDATE = -2  # each feature has one value in the node, or only splits that chance explains

# The best subset of k categories that mean nothing gains about 2k/pi times the noise, give or take sqrt(k) times.
# On a feature with more than a few, a split must gain that much more than its rivals, less an allowance: what a few
# categories gain by chance unchecked. The allowance fades as the categories grow in number, so there is no cliff.
# A forest has none, since its trees are deep and nothing shrinks them.
FEW_CATEGORIES = 12
_CHANCE_GAIN = 2 / math.pi
_CHANCE_SPREAD = 2.0

_CACHE_LINE_WORDS = 8
_CUT_SALT = -100  # less a feature's number, it is mixed into a node's key. Other draws from keys use higher numbers.

SPLIT = np.dtype(
    [
        ("gain", np.float64),
        ("first_category", np.int64),  # where its categories are in `BestSplits`
        ("feature", np.int32),
        ("cut", np.int32),
        ("n_categories", np.int32),
        ("missing_left", np.uint8),
    ],
    align=True,
)


class SplitCandidates(NamedTuple):
    """The nodes to search, apart from their histograms."""

    totals: Array  # int64[nodes, n_stats]
    bounds: Array  # float64[nodes, 2]: the least and the most that a leaf below it may be
    allowed: Array  # int32[nodes, features of each], in which -1 names none; or empty, for all
    monotone: Array  # int8[features]
    tie_break_feature: Array  # int64[nodes]: a tie goes to the first feature from this one on, wrapping round
    keys: Array  # int64[nodes]: from which random cuts are drawn


class BestSplits(NamedTuple):
    """Each node's best split. One that has none has a negative feature."""

    splits: Array  # SPLIT[nodes]
    left_sums: Array  # int64[nodes, n_stats]
    split_categories: Array  # int32: the splits' categories as bins, with gaps between splits


class _Scratch(NamedTuple):
    """Working space for one feature of one node. An entry is one of its bins that holds rows."""

    codes: Array  # int64[entries]: each one's bin within the feature
    sums: Array  # int64[entries, n_stats]
    keys: Array  # float64[entries]: what categories are sorted by
    orders: Array  # int64[2, entries]: the entries in the order to scan, and room for merging
    best_order: Array  # int64[entries]: the bins in the order of the node's best split so far
    left: Array  # int64[n_stats], and padding so that threads share no cache line
    allowed_for: Array  # int64[features]: the latest node that may use each, counting from 1


class _Search(NamedTuple):
    """What stays the same while one thread searches a run of nodes."""

    candidates: SplitCandidates
    layout: Layout
    params: SplitParams
    scratch: _Scratch
    out: BestSplits


class _Node(NamedTuple):
    number: int  # among the candidates
    histogram: int  # in the set that holds it
    gradient: int
    hessian: int
    low: float  # the bounds on the values of leaves below it
    high: float
    score: float  # if it is not split
    tie_break_feature: int


class _Best(NamedTuple):
    """A node's best split so far: the first `n_left` of the `n_bins` bins in `_Scratch.best_order` go left."""

    feature: int  # or NO_GAIN or NO_CANDIDATE
    score: float  # that another split must beat
    gain: float
    n_bins: int
    n_left: int


class _Bar(NamedTuple):
    """What a split must reach, in fixed point."""

    score: float
    reg_lambda: float
    min_child_weight: float


@allocating_kernel
def find_splits(
    team: Array, some: Histograms, more: Histograms, candidates: SplitCandidates, layout: Layout, params: SplitParams
) -> BestSplits:
    """Return each candidate node's best split. `some` and `more`, end to end, have a histogram for each candidate."""
    n_nodes, n_stats = candidates.totals.shape
    threads, size = team_size(team), min(layout.feature_of_bin.size, MAX_BINS) + 1
    every_scratch = _Scratch(  # with one more dimension, for the threads
        np.empty((threads, size), np.int64),
        np.empty((threads, size, n_stats), np.int64),
        np.empty((threads, size), np.float64),
        np.empty((threads, 2, size), np.int64),
        np.empty((threads, size), np.int64),
        np.empty((threads, n_stats + _CACHE_LINE_WORDS), np.int64),
        np.zeros((threads, layout.column.size), np.int64),
    )
    # A node's categories are written where its entries are among all, since it has no more of them.
    categories = np.empty(some.bins.size + more.bins.size, np.int32)
    out = BestSplits(np.empty(n_nodes, SPLIT), np.empty((n_nodes, n_stats), np.int64), categories)
    for_each(team, n_nodes, _search, (some, more, candidates, layout, params, every_scratch, out))
    return out


@inlined
def _skip_if_no_gain(histograms: Histograms, at: int, stop: int, end_bin: int, node: _Node, bar: _Bar) -> int:
    """Return where a feature's entries end, if no prefix of them can reach the score of `bar`. Otherwise return -1.

    The entries are those from `at`, before `stop`, whose bin is below `end_bin`. This is several times as quick as a
    scan, since it divides nothing. It can ignore bounds and the L1 penalty, which only lower a score.
    """
    left_gradient, left_hessian = 0, 0
    while at < stop and histograms.bins[unsigned(at)] < end_bin:
        left_gradient += histograms.sums[unsigned(at), 0]
        left_hessian += histograms.sums[unsigned(at), 1]
        right_hessian = node.hessian - left_hessian
        left, right = float(left_gradient), float(node.gradient - left_gradient)
        left_weight, right_weight = left_hessian + bar.reg_lambda, right_hessian + bar.reg_lambda
        falls_short = left * left * right_weight + right * right * left_weight < bar.score * left_weight * right_weight
        if not falls_short and min(left_hessian, right_hessian) >= bar.min_child_weight:
            return -1
        at += 1
    return at


@inner_kernel
def _scan_newton(
    node: _Node, direction: int, min_left: int, to_beat: float, params: SplitParams, sums: Array, order: Array
) -> tuple[int, float]:
    """Try each prefix of `order`, which lists rows of `sums`, as the left child.

    Return the length and score of the best that has at least `min_left` bins, scores over `to_beat` and keeps the
    monotone `direction`. The length is 0 if there is none.
    """
    n_left = 0
    left_gradient, left_hessian = 0, 0
    for position in range(order.size - 1):
        entry = unsigned(order[unsigned(position)])
        left_gradient += sums[entry, 0]
        left_hessian += sums[entry, 1]
        if position + 1 < min_left:
            continue
        right_gradient, right_hessian = node.gradient - left_gradient, node.hessian - left_hessian
        left_score, left_value = newton_leaf(left_gradient, left_hessian, node.low, node.high, params)
        right_score, right_value = newton_leaf(right_gradient, right_hessian, node.low, node.high, params)
        score = left_score + right_score
        is_heavy = min(left_hessian, right_hessian) * params.hessian_unit >= params.min_child_weight
        is_heavy &= min(left_hessian & params.count_mask, right_hessian & params.count_mask) >= params.min_child_rows
        if score > to_beat and is_heavy and direction * (right_value - left_value) >= 0:
            to_beat = score
            n_left = position + 1
    return n_left, to_beat


@inner_kernel
def _scan_classes(
    totals: Array, min_left: int, to_beat: float, params: SplitParams, sums: Array, order: Array, left: Array
) -> tuple[int, float]:
    """Do what `_scan_newton` does, by Gini or entropy over the classes' weights.

    `totals` is the node's int64[n_stats], and `left` is scratch space of that shape.
    """
    last = totals.size - 1
    n_left = 0
    for stat in range(totals.size):
        left[stat] = 0
    for position in range(order.size - 1):
        entry = unsigned(order[unsigned(position)])
        for stat in range(totals.size):
            left[stat] += sums[entry, stat]
        if position + 1 < min_left:
            continue
        score = purity(left, totals, False, params) + purity(left, totals, True, params)
        is_heavy = min(left[last], totals[last] - left[last]) * params.hessian_unit >= params.min_child_weight
        if score > to_beat and is_heavy:
            to_beat = score
            n_left = position + 1
    return n_left, to_beat


@inner_kernel
def _record_order(order: Array, n_left: int, codes: Array, sums: Array, best_order: Array, left_sums: Array) -> None:
    """Write the bins in `order` to `best_order`, and the sums of the first `n_left` to `left_sums`."""
    for position in range(order.size):
        best_order[position] = codes[unsigned(order[position])]
    for stat in range(left_sums.size):
        total = 0
        for position in range(n_left):
            total += sums[unsigned(order[unsigned(position)]), stat]
        left_sums[stat] = total


@inlined
def _scan_order(
    node: _Node, feature: int, n_bins: int, min_left: int, chance_gain: float, best: _Best, search: _Search
) -> _Best:
    """Return the better of `best` and the best split of the bins in the order `scratch.orders[0]`.

    `chance_gain` is taken off the new split's score. If it wins, its order and its left child's sums are recorded.
    """
    params = search.params
    scratch = search.scratch
    order = tried = scratch.orders[0, :n_bins]
    if params.has_random_cuts:
        min_left = 1 + int(unit_of(mix_one(search.candidates.keys[node.number], _CUT_SALT - feature)) * (n_bins - 1))
        tried = order[: min_left + 1]
    to_beat = best.score + chance_gain
    if 0 <= best.feature < node.tie_break_feature <= feature:  # this feature wins a tie
        to_beat = np.nextafter(to_beat, -np.inf)
    if params.criterion == NEWTON:
        direction = search.candidates.monotone[feature]
        n_left, score = _scan_newton(node, direction, min_left, to_beat, params, scratch.sums, tried)
    else:
        totals = search.candidates.totals[node.number]
        left = scratch.left[: totals.size]
        n_left, score = _scan_classes(totals, min_left, to_beat, params, scratch.sums, tried, left)
    if not n_left:
        return best
    _record_order(order, n_left, scratch.codes, scratch.sums, scratch.best_order, search.out.left_sums[node.number])
    return _Best(feature, score - chance_gain, score - node.score, n_bins, n_left)


@inlined
def _with_candidate(best: _Best) -> _Best:
    """Note that the node has a feature that could be split, whether or not that gains anything."""
    return _Best(max(best.feature, NO_GAIN), best.score, best.gain, best.n_bins, best.n_left)


@inlined
def _search_numeric(node: _Node, feature: int, n_bins: int, best: _Best, search: _Search) -> _Best:
    """Try every threshold of a gathered feature, with missing values on the right and then on the left."""
    orders = search.scratch.orders
    has_missing = search.scratch.codes[0] == MISSING_BIN
    best = _with_candidate(best)
    for missing_left in range(1 + has_missing):
        shift = int(has_missing and not missing_left)  # rotates the bin of missing values from first to last
        for position in range(n_bins):
            orders[0, unsigned(position)] = position + shift
        orders[0, n_bins - 1] = 0 if shift else n_bins - 1
        min_left = 2 if missing_left else 1  # the first order has tried missing values alone
        best = _scan_order(node, feature, n_bins, min_left, 0.0, best, search)
    return best


@inlined
def _gain_by_chance(n_categories: int) -> float:
    """Return what the best subset of meaningless categories gains at most, nearly always, in units of the noise."""
    return _CHANCE_GAIN * (n_categories - 2) + _CHANCE_SPREAD * math.sqrt(n_categories - 2)


@inlined
def _search_categorical(node: _Node, feature: int, n_bins: int, best: _Best, search: _Search) -> _Best:
    """Try subsets of a gathered feature's categories: the prefixes of one order, or of one order for each class.

    While there are many categories, the rarer ones are pooled and the rest are tried again, with less to fit by chance.
    """
    scratch = search.scratch
    offsets = search.layout.offsets
    n_stats = scratch.sums.shape[1]
    has_many = offsets[feature + 1] - offsets[feature] > FEW_CATEGORIES + 1
    allowance = _gain_by_chance(FEW_CATEGORIES) * (FEW_CATEGORIES + 1) / (offsets[feature + 1] - offsets[feature])
    allowance *= search.params.has_allowance
    if not has_many:
        best = _with_candidate(best)
    while n_bins >= 2:
        chance_gain = 0.0
        if has_many:
            chance_gain = search.params.noise * max(_gain_by_chance(n_bins) - allowance, 0.0)
        for stat in range(n_stats if n_stats > 2 else 1):
            order_categories(scratch.sums, n_bins, stat, scratch.keys, scratch.orders)
            best = _scan_order(node, feature, n_bins, signed(1), chance_gain, best, search)
        too_many_categories = has_many and n_bins > FEW_CATEGORIES
        if not too_many_categories:
            break
        n_bins = pool_rare(scratch.codes, scratch.sums, n_bins, scratch.left)
    return best


@inlined
def _search_node(histograms: Histograms, node: _Node, search: _Search) -> _Best:
    """Return the best split among the features in a node's histogram."""
    candidates = search.candidates
    layout = search.layout
    params = search.params
    scratch = search.scratch
    for pick in range(candidates.allowed.shape[1] if candidates.allowed.size else 0):
        if candidates.allowed[node.number, pick] >= 0:
            scratch.allowed_for[candidates.allowed[node.number, pick]] = node.number + 1
    min_gain = max(abs(node.score) * 1e-12, params.min_gain)  # a smaller gain is rounding error
    best = _Best(NO_CANDIDATE, node.score + min_gain, 0.0, 0, 0)

    # `_skip_if_no_gain` works in fixed point. These are a little low, so that rounding never skips a winner.
    score_scale = params.hessian_unit / params.gradient_unit / params.gradient_unit * (1 - 1e-9)
    min_child_weight = max(params.min_child_weight / params.hessian_unit * (1 - 1e-9), 1.0)
    reg_lambda = params.reg_lambda / params.hessian_unit

    at, stop = histograms.spans[node.histogram, 0], histograms.spans[node.histogram, 1]
    while at < stop:
        feature = signed(layout.feature_of_bin[histograms.bins[at]])
        if candidates.allowed.size and scratch.allowed_for[feature] != node.number + 1:
            while at < stop and histograms.bins[unsigned(at)] < layout.offsets[feature + 1]:
                at += 1
            continue
        is_dense_numeric = layout.default_bin[feature] == DENSE and not layout.categorical[feature]
        scans_newton = params.criterion == NEWTON and not params.has_random_cuts
        if scans_newton and is_dense_numeric and best.feature >= 0 and best.score * score_scale < np.inf:
            bar = _Bar(best.score * score_scale, reg_lambda, min_child_weight)
            end_bin = layout.offsets[feature + 1]
            end = _skip_if_no_gain(histograms, at, stop, end_bin, node, bar)
            if end >= 0 and histograms.bins[at] == layout.offsets[feature]:  # again, with missing values on the right
                end = _skip_if_no_gain(histograms, at + 1, stop, end_bin, node, bar)
            if end >= 0:
                at = end
                continue
        n_bins, at = gather_bins(
            histograms, candidates.totals[node.number], layout, at, stop, scratch.codes, scratch.sums
        )
        if n_bins < 2:
            continue
        if layout.categorical[feature]:
            best = _search_categorical(node, feature, n_bins, best, search)
        else:
            best = _search_numeric(node, feature, n_bins, best, search)
    return best


@inlined
def _describe_node(number: int, histogram: int, search: _Search) -> _Node:
    candidates = search.candidates
    params = search.params
    totals = candidates.totals[number]
    gradient, hessian = totals[0], totals[-1]
    low, high = candidates.bounds[number, 0], candidates.bounds[number, 1]
    score = 0.0
    if hessian and params.criterion == NEWTON:
        score = newton_leaf(gradient, hessian, low, high, params)[0]
    elif hessian:
        score = purity(totals, totals, False, params)
    return _Node(number, histogram, gradient, hessian, low, high, score, candidates.tie_break_feature[number])


@inlined
def _missing_goes_left(order: Array, n_left: int, left_is_heavier: bool) -> bool:
    for position in range(order.size):
        if order[position] == MISSING_BIN:
            return position < n_left
    return left_is_heavier  # nothing to learn from, so follow the majority


@inlined
def _write_split(node: _Node, best: _Best, first_category: int, search: _Search) -> None:
    """Fill the node's split in `search.out`, with its categories from `first_category` on."""
    out = search.out
    layout = search.layout
    split = out.splits[node.number]
    split["feature"] = best.feature
    split["gain"] = best.gain
    split["first_category"] = first_category
    split["cut"] = split["n_categories"] = split["missing_left"] = 0
    if best.feature < 0:
        return
    order = search.scratch.best_order[: best.n_bins]
    missing_left = _missing_goes_left(order, best.n_left, 2 * out.left_sums[node.number, -1] >= node.hessian)
    split["missing_left"] = missing_left
    if layout.categorical[best.feature]:
        categories = order[best.n_left :] if missing_left else order[: best.n_left]
        split["n_categories"] = categories.size
        for position in range(categories.size):
            out.split_categories[first_category + position] = categories[position]
    elif order[best.n_left] == MISSING_BIN:  # every number goes left
        split["cut"] = layout.offsets[best.feature + 1] - layout.offsets[best.feature]
    else:  # midway through any bins that have no rows in this node
        split["cut"] = (order[best.n_left - 1] + order[best.n_left] + 1) // 2


@inlined
def _scratch_of(every: _Scratch, thread: int) -> _Scratch:
    return _Scratch(
        every.codes[thread],
        every.sums[thread],
        every.keys[thread],
        every.orders[thread],
        every.best_order[thread],
        every.left[thread],
        every.allowed_for[thread],
    )


@inner_kernel
def _search(
    start: int,
    stop: int,
    thread: int,
    some: Histograms,
    more: Histograms,
    candidates: SplitCandidates,
    layout: Layout,
    params: SplitParams,
    every_scratch: _Scratch,
    out: BestSplits,
) -> None:
    """Fill `out` with the best splits of a run of the candidates."""
    search = _Search(candidates, layout, params, _scratch_of(every_scratch, thread), out)
    for number in range(start, stop):
        histograms, histogram = histogram_in(some, more, number)
        node = _describe_node(number, histogram, search)
        first_category = histograms.spans[histogram, 0] + (some.bins.size if number >= len(some.spans) else 0)
        _write_split(node, _search_node(histograms, node, search), first_category, search)
