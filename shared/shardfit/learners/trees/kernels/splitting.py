"""The best split of each node, from its histogram."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, lean_kernel, unsigned
from shardfit.compute.threads import even_runs, in_parallel
from shardfit.learners.trees.steps import DENSE, MAX_BINS, MISSING_BIN, Layout
from shardfit.stats.histograms import Histograms

NEWTON, GINI, ENTROPY = range(3)  # with no penalties, NEWTON is also variance, and Gini for two classes
# In place of a feature: no split helps; or each feature has one value in the node, or splits that chance explains.
NO_GAIN, NO_CANDIDATE = -1, -2

# The best subset of k categories that mean nothing gains about 2k/pi times the noise, give or take sqrt(k) times.
# On a feature with more than a few, a split must gain that much more than its rivals.
FEW_CATEGORIES = 12
_CHANCE_GAIN, _CHANCE_SPREAD = 2 / math.pi, 2.0

_ENTRY_COST, _NODE_COST = 4, 300

SPLIT = np.dtype(
    [
        ("gain", np.float64),
        ("feature", np.int32),
        ("cut", np.int32),
        ("n_categories", np.int32),
        ("missing_left", np.uint8),
    ],
    align=True,
)


class SplitParams(NamedTuple):
    criterion: int
    gradient_unit: float  # what 1 stands for in fixed point
    hessian_unit: float
    min_child_weight: float = 0.0
    reg_lambda: float = 0.0
    reg_alpha: float = 0.0
    min_gain: float = 0.0
    noise: float = 0.0  # what a split gains on average by chance


class SplitCandidates(NamedTuple):
    totals: Array  # int64[nodes, lanes]
    bounds: Array  # float64[nodes, 2]: the least and the most that a leaf below it may be
    allowed: Array  # int32[nodes, features of each]; or empty, for all
    monotone: Array  # int8[features]
    tie_break_feature: Array  # int64[nodes]: a tie goes to the first feature from this one on, wrapping round

    def take(self, run: slice) -> "SplitCandidates":
        return SplitCandidates(
            self.totals[run], self.bounds[run], self.allowed[run], self.monotone, self.tie_break_feature[run]
        )


class BestSplits(NamedTuple):
    splits: Array  # SPLIT[nodes]
    left_sums: Array  # int64[nodes, lanes]
    split_categories: Array  # int32: the splits' listed bins, end to end


class _Scratch(NamedTuple):
    """For one feature of one node."""

    codes: Array
    sums: Array
    keys: Array
    orders: Array
    best_codes: Array
    left: Array
    allowed_for: Array  # by feature: the latest node that may use it, counting from 1

    @classmethod
    def of(cls, layout: Layout, n_stats: int) -> "_Scratch":
        bins = min(len(layout.feature_of_bin), MAX_BINS) + 1
        whole, left = np.empty((4, bins), np.int64), np.empty(n_stats, np.int64)
        sums, allowed_for = np.empty((bins, n_stats), np.int64), np.zeros(len(layout.column), np.int64)
        return cls(whole[0], sums, np.empty(bins), whole[1:3], whole[3], left, allowed_for)


def find_splits(
    pieces: Sequence[Histograms], candidates: SplitCandidates, layout: Layout, params: SplitParams
) -> BestSplits:
    """`pieces`, end to end, have a histogram for each candidate."""
    (nodes, n_stats), tasks, first, cost = candidates.totals.shape, [], 0, 0
    splits, left_sums = np.zeros(nodes, SPLIT), np.zeros((nodes, n_stats), np.int64)
    for piece in pieces:
        for run in even_runs(_ENTRY_COST * piece.sizes + _NODE_COST, each=2):
            tasks.append((piece.take(run), slice(first + run.start, first + run.stop)))
        first, cost = first + len(piece.spans), cost + _ENTRY_COST * len(piece.bins)

    def search(task: tuple[Histograms, slice]) -> Array:
        histograms, run = task
        found = BestSplits(splits[run], left_sums[run], np.empty(len(histograms.bins), np.int32))
        return found.split_categories[
            : _search(histograms, candidates.take(run), layout, params, _Scratch.of(layout, n_stats), found)
        ]

    return BestSplits(splits, left_sums, np.concatenate(in_parallel(search, tasks, cost)))


def leaf_values(sums: Array, bounds: Array, params: SplitParams) -> Array:
    """Newton's step for int64[nodes, 2]."""
    gradients, weights = sums[:, 0] * params.gradient_unit, sums[:, 1] * params.hessian_unit + params.reg_lambda
    steps = (
        -np.sign(gradients) * np.maximum(np.abs(gradients) - params.reg_alpha, 0) / np.where(weights > 0, weights, 1)
    )
    values: Array = np.clip(steps, bounds[:, 0], bounds[:, 1]) + 0.0
    return values


@inlined
def _newton(gradient: int, hessian: int, low: float, high: float, params: SplitParams) -> tuple[float, float]:
    """Twice what the best leaf value takes off the loss, and that value."""
    real, weight = gradient * params.gradient_unit, hessian * params.hessian_unit + params.reg_lambda
    pull = min(max(real, -params.reg_alpha), params.reg_alpha) - real
    value = min(max(pull / weight, low), high)
    return -value * (2.0 * real + weight * value) - 2.0 * params.reg_alpha * abs(value), value


@inlined
def _class_term(part: int, whole: int, criterion: int) -> float:
    share = part / whole
    return part * share if criterion == GINI else (part * math.log(share) if part else 0.0)


@inlined
def _purity(some: Array, totals: Array, node: int, of_the_rest: bool, params: SplitParams) -> float:
    """A weight less its impurity, up to a constant: of the rows that `some` sums, or of the node's others."""
    last = some.size - 1
    whole = totals[node, last] - some[last] if of_the_rest else some[last]
    first_class, purity = whole, 0.0
    for stat in range(last):
        part = totals[node, stat] - some[stat] if of_the_rest else some[stat]
        first_class -= part
        purity += _class_term(part, whole, params.criterion)
    return (purity + _class_term(first_class, whole, params.criterion)) * params.hessian_unit


@inlined
def _gather(
    histograms: Histograms, totals: Array, layout: Layout, node: int, at: int, codes: Array, sums: Array
) -> tuple[int, int]:
    """Copy the bins of the feature that begins at entry `at`. Returns how many hold rows, and the next entry."""
    n_stats = sums.shape[1]
    feature = layout.feature_of_bin[histograms.bins[at]]
    first, after, default_bin = layout.offsets[feature], layout.offsets[feature + 1], layout.default_bin[feature]
    count, stop = 0, histograms.spans[node, 1]
    while at < stop and histograms.bins[unsigned(at)] < after:
        codes[unsigned(count)], stat = histograms.bins[unsigned(at)] - first, 0
        while stat < n_stats:
            sums[unsigned(count), unsigned(stat)] = histograms.sums[unsigned(at), unsigned(stat)]
            stat += 1
        at, count = at + 1, count + 1
    if default_bin == DENSE:
        return count, at
    for stat in range(n_stats):
        sums[count, stat] = totals[node, stat]
        for entry in range(count):
            sums[count, stat] -= sums[entry, stat]
    if sums[count, n_stats - 1] == 0:
        return count, at
    codes[count], slot = default_bin, count
    while slot and codes[slot - 1] > default_bin:
        codes[slot], codes[slot - 1] = codes[slot - 1], default_bin
        for stat in range(n_stats):
            sums[slot, stat], sums[slot - 1, stat] = sums[slot - 1, stat], sums[slot, stat]
        slot -= 1
    return count + 1, at


@lean_kernel
def _pool_rare(codes: Array, sums: Array, count: int, pool: Array) -> int:
    """Move the categories of at most average weight to the bin of missing values. Returns how many bins are left."""
    last, weight, named, kept = sums.shape[1] - 1, 0, 0, 0
    for entry in range(count):
        if codes[entry] != MISSING_BIN:
            weight, named = weight + sums[entry, last], named + 1
    for stat in range(last + 1):
        pool[stat] = 0
    for entry in range(count):
        stays = codes[entry] != MISSING_BIN and sums[entry, last] > weight // named
        for stat in range(last + 1):
            pool[stat] += 0 if stays else sums[entry, stat]
            sums[kept, stat] = sums[entry, stat]
        codes[kept], kept = codes[entry], kept + stays
    codes[kept] = MISSING_BIN
    for stat in range(last + 1):
        sums[kept, stat] = pool[stat]
    return kept + 1


@lean_kernel
def _order_categories(sums: Array, count: int, stat: int, keys: Array, orders: Array) -> None:
    """The best subset is a prefix in order of gradient over hessian (Fisher, 1958). A stable merge sort."""
    last = sums.shape[1] - 1
    for entry in range(count):
        part = sums[entry, stat]
        for other in range(last if stat == last else 0):  # the first class has no lane
            part -= sums[entry, other]
        keys[entry], orders[0, entry] = part / sums[entry, last], entry
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            a, middle, stop = start, min(start + width, count), min(start + 2 * width, count)
            b = middle
            for to in range(start, stop):
                takes_a = b == stop or (a < middle and keys[orders[0, a]] <= keys[orders[0, b]])
                orders[1, to] = orders[0, a if takes_a else b]
                a, b = a + takes_a, b + (not takes_a)
        for entry in range(count):
            orders[0, entry] = orders[1, entry]
        width *= 2


@inlined
def _skip_if_no_gain(
    histograms: Histograms, at: int, stop: int, after: int, totals: tuple[int, int], bar: tuple[float, ...]
) -> int:
    """Where a feature's entries end, if no prefix of them can reach a score. Otherwise -1.

    It is several times as quick as finding the best, since it divides nothing. Bounds and L1 only lower a score.
    """
    (gradient, hessian), (score, penalty, least), left_gradient, left_hessian = totals, bar, 0, 0
    while at < stop and histograms.bins[unsigned(at)] < after:
        left_gradient += histograms.sums[unsigned(at), 0]
        left_hessian += histograms.sums[unsigned(at), 1]
        left, right = float(left_gradient), float(gradient - left_gradient)
        left_weight, right_weight = left_hessian + penalty, (hessian - left_hessian) + penalty
        falls_short = left * left * right_weight + right * right * left_weight < score * left_weight * right_weight
        if not falls_short and min(left_hessian, hessian - left_hessian) >= least:
            return -1
        at += 1
    return at


@lean_kernel
def _search(
    histograms: Histograms,
    candidates: SplitCandidates,
    layout: Layout,
    params: SplitParams,
    scratch: _Scratch,
    found: BestSplits,
) -> int:
    """Each way of ordering a feature's bins is an attempt, and each prefix of an order is a left side.

    Returns how many bins it has listed.
    """
    totals, allowed = candidates.totals, candidates.allowed
    n_stats, split_categories = totals.shape[1], 0
    last = n_stats - 1
    codes, sums, keys, orders, best_codes, left, allowed_for = scratch
    per_score = params.hessian_unit / params.gradient_unit / params.gradient_unit * (1 - 1e-9)
    penalty, least = (
        params.reg_lambda / params.hessian_unit,
        max(params.min_child_weight / params.hessian_unit * (1 - 1e-9), 1.0),
    )

    for node in range(len(totals)):
        gradient, hessian = totals[node, 0], totals[node, last]
        low, high = candidates.bounds[node, 0], candidates.bounds[node, 1]
        for pick in range(allowed.shape[1]):
            allowed_for[allowed[node, pick]] = node + 1
        best_feature, best_count, best_length, best_gain = NO_CANDIDATE, 0, 0, 0.0
        at, stop, unsplit = histograms.spans[node, 0], histograms.spans[node, 1], 0.0
        if hessian and params.criterion == NEWTON:
            unsplit = _newton(gradient, hessian, low, high, params)[0]
        elif hessian:
            for stat in range(n_stats):
                left[stat] = 0
            unsplit = _purity(left, totals, node, True, params)
        best = unsplit + max(abs(unsplit) * 1e-12, params.min_gain)  # a smaller gain is rounding error

        feature, count, too_many_categories = 0, 0, False
        while too_many_categories or at < stop:
            if too_many_categories:  # the same feature again, with fewer categories to fit by chance
                count, too_many_categories = _pool_rare(codes, sums, count, left), False
            else:
                feature = layout.feature_of_bin[histograms.bins[at]]
                is_plain = (
                    params.criterion == NEWTON
                    and layout.default_bin[feature] == DENSE
                    and not layout.categorical[feature]
                )
                if is_plain and best_feature >= 0 and best * per_score < np.inf:
                    after, bar = layout.offsets[feature + 1], (best * per_score, penalty, least)
                    end = _skip_if_no_gain(histograms, at, stop, after, (gradient, hessian), bar)
                    if end >= 0 and histograms.bins[at] == layout.offsets[feature]:  # with missing values last
                        end = _skip_if_no_gain(histograms, at + 1, stop, after, (gradient, hessian), bar)
                    if end >= 0:
                        at = end
                        continue
                count, at = _gather(histograms, totals, layout, node, at, codes, sums)
            if count < 2 or (allowed.size and allowed_for[feature] != node + 1):
                continue
            direction = candidates.monotone[feature]
            categorical, has_missing = layout.categorical[feature], codes[0] == MISSING_BIN
            has_many = categorical and layout.offsets[feature + 1] - layout.offsets[feature] > FEW_CATEGORIES + 1
            chance = has_many * params.noise * (_CHANCE_GAIN * (count - 2) + _CHANCE_SPREAD * math.sqrt(count - 2))
            best_feature = best_feature if has_many else max(best_feature, NO_GAIN)
            too_many_categories = has_many and count > FEW_CATEGORIES
            for attempt in range((n_stats if n_stats > 2 else 1) if categorical else 1 + has_missing):
                if categorical:
                    _order_categories(sums, count, attempt, keys, orders)
                else:  # missing values last, and then first
                    shift = int(has_missing and attempt == 0)
                    for entry in range(count):
                        orders[0, unsigned(entry)] = entry + shift
                    orders[0, count - 1] = 0 if shift else count - 1
                shortest = 2 if attempt and not categorical else 1  # missing values alone were the first attempt's
                wins_ties = 0 <= best_feature < candidates.tie_break_feature[node] <= feature
                length, top, left_gradient, left_hessian = 0, best + chance, 0, 0
                top = np.nextafter(top, -np.inf) if wins_ties else top
                for stat in range(n_stats):
                    left[stat] = 0
                for position in range(count - 1):
                    entry = unsigned(orders[0, unsigned(position)])
                    left_gradient, left_hessian = (
                        left_gradient + sums[entry, 0],
                        left_hessian + sums[entry, unsigned(last)],
                    )
                    fits = min(left_hessian, hessian - left_hessian) * params.hessian_unit >= params.min_child_weight
                    if params.criterion == NEWTON:
                        score, left_value = _newton(left_gradient, left_hessian, low, high, params)
                        other, right_value = _newton(
                            gradient - left_gradient, hessian - left_hessian, low, high, params
                        )
                        score, fits = score + other, fits & (direction * (right_value - left_value) >= 0)
                    else:
                        for stat in range(n_stats):
                            left[stat] += sums[entry, stat]
                        score = _purity(left, totals, node, False, params) + _purity(left, totals, node, True, params)
                    if score > top and fits and position + 1 >= shortest:
                        top, length = score, position + 1
                if length:
                    best, best_gain, best_feature, best_count, best_length = (
                        top - chance,
                        top - unsplit,
                        feature,
                        count,
                        length,
                    )
                    for entry in range(count):
                        best_codes[unsigned(entry)] = codes[unsigned(orders[0, unsigned(entry)])]
                    for stat in range(n_stats):
                        total = 0
                        for position in range(length):
                            total += sums[unsigned(orders[0, unsigned(position)]), stat]
                        found.left_sums[node, stat] = total

        split = found.splits[node]
        split["feature"], split["gain"] = best_feature, best_gain
        if best_feature >= 0:
            heavier_left = 2 * found.left_sums[node, last] >= hessian
            order = best_codes[:best_count]
            split["missing_left"] = missing_left = _side_of_missing(order, best_length, heavier_left)
            if layout.categorical[best_feature]:
                side = order[best_length:] if missing_left else order[:best_length]
                split["n_categories"] = side.size
                for position in range(side.size):
                    found.split_categories[split_categories] = side[position]
                    split_categories += 1
            elif order[best_length] == MISSING_BIN:
                split["cut"] = layout.offsets[best_feature + 1] - layout.offsets[best_feature]
            else:  # bins with no rows here part midway
                split["cut"] = (order[best_length - 1] + order[best_length] + 1) // 2
    return split_categories


@inlined
def _side_of_missing(order: Array, length: int, heavier_left: bool) -> bool:
    for position in range(order.size):
        if order[position] == MISSING_BIN:
            return position < length
    return heavier_left  # nothing to learn from, so follow the majority
