"""Each kernel beside an obvious slow twin."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from shardfit.learners.trees._binning import assign_bins, choose_bins
from shardfit.learners.trees._histogram import accumulate_all, accumulate_nodes
from shardfit.learners.trees._losses import LogisticLoss, SquaredLoss
from shardfit.learners.trees._partition import Partition
from shardfit.learners.trees._splitting import SplitRules, best_split
from shardfit.learners.trees._steps import Leaves, Splits
from shardfit.messages._rows import NumberColumn, TextColumn
from tests.data import customers, fit, predict

randoms = st.integers(0, 2**32).map(np.random.default_rng)


def binned(column, max_bin=256):
    bins = choose_bins(0, column, max_bin)
    codes = np.empty(len(column), np.uint8)
    assign_bins(column, bins, codes)
    return bins, codes


@given(st.lists(st.floats(), max_size=300), st.integers(3, 256))
def test_bins_follow_their_edges_and_part_every_value_when_they_can(values, max_bin):
    values = np.array([*values, 1.0, np.nextafter(1.0, 2)])
    bins, codes = binned(NumberColumn(values=values), max_bin)
    assert codes.tolist() == [0 if np.isnan(value) else 1 + sum(bins.edges < value) for value in values]
    assert bins.count <= max_bin
    if (distinct := len(set(values[~np.isnan(values)]))) < max_bin:
        assert len(set(codes) - {0}) == distinct


def test_a_common_value_takes_one_bin_and_leaves_the_rest_even():
    values = np.concatenate([np.zeros(90_000), np.random.default_rng(0).normal(size=10_000)])
    sizes = np.sort(np.bincount(binned(NumberColumn(values=values))[1])[1:])
    assert len(sizes) == 255
    assert 90_000 <= sizes[-1] < 90_040
    assert sizes[-2] <= 41


def test_the_rarest_categories_share_the_missing_bin():
    bins, codes = binned(TextColumn(codes=np.int32([2, 2, 0, 1, 1, -1]), levels=["rare", "b", "a"]), max_bin=3)
    assert (bins.levels, codes.tolist()) == (["a", "b"], [1, 1, 0, 2, 2, 0])


def slow_histogram(columns, offsets, pairs, rows):
    sums = np.zeros((offsets[-1], 2), np.int64)
    for row, feature in itertools.product(rows, range(len(columns))):
        sums[offsets[feature] + columns[feature, row]] += pairs[row]
    return sums.ravel().tolist()


@given(randoms, st.integers(0, 60), st.integers(1, 9))
def test_histograms(random, count, width):
    sizes = random.integers(2, 257, width)
    offsets, columns = np.cumsum([0, *sizes]), random.integers(0, sizes[:, None], (width, count)).astype(np.uint8)
    pairs, slots = random.integers(-(2**55), 2**55, (count, 2)), (2 * offsets[:-1]).astype(np.uint64)
    rows, spans = random.permutation(count).astype(np.uint32), np.sort(random.integers(0, count + 1, (3, 2)))
    sums = np.zeros((4, 2 * offsets[-1]), np.int64)
    accumulate_all(columns, slots, pairs.ravel(), sums[3])
    accumulate_nodes(columns.T.flatten(), slots, pairs.ravel(), rows, spans, sums[:3])
    expected = [rows[start:stop] for start, stop in spans] + [rows]
    assert sums.tolist() == [slow_histogram(columns, offsets, pairs, chosen) for chosen in expected]


@given(randoms, st.integers(0, 80))
def test_partition(random, count):
    columns = random.integers(0, 256, (3, count), np.uint8)
    partition, members, leaves = Partition(count), [list(range(count))], [0]
    for _ in range(3):
        nodes = [leaves.pop(0) for _ in range(random.integers(1, len(leaves) + 1))]
        features, tables = random.integers(0, 3, len(nodes), np.int32), random.random((len(nodes), 256)) < 0.5
        bits = np.packbits(tables, axis=1, bitorder="little")
        partition.split(Splits(nodes=np.int32(nodes), features=features, left_bins=bits), columns)
        for (node, feature, table), side in itertools.product(zip(nodes, features, tables, strict=True), (True, False)):
            leaves.append(len(members))
            members.append([row for row in members[node] if table[columns[feature, row]] == side])
    assert [partition.rows[a:b].tolist() for a, b in partition.spans(np.array(leaves))] == [members[n] for n in leaves]
    margins = np.zeros(count)
    partition.add_leaves(Leaves(nodes=np.int32(leaves), values=np.array(leaves, float)), margins)
    assert all((margins[members[leaf]] == leaf).all() for leaf in leaves)


def slow_gain(bins, left, reg_lambda):
    sides = bins[left].sum(axis=0), bins[~left].sum(axis=0), bins.sum(axis=0)
    if min(sides[0][1], sides[1][1]) == 0:
        return 0
    scores = [gradient**2 / (hessian + reg_lambda) for gradient, hessian in sides]
    return scores[0] + scores[1] - scores[2]


@given(randoms, st.booleans(), st.sampled_from([0.0, 3.0]))
def test_the_split_is_the_best_of_all_that_are_allowed(random, categorical, reg_lambda):
    hessians = random.integers(0, 4, 7) * 5 + [0, 0, 0, 1, 0, 0, 0]
    bins = np.column_stack([random.integers(-50, 50, 7) * (hessians > 0), hessians])
    if categorical:
        candidates = map(np.array, itertools.product([True, False], repeat=7))
    else:
        candidates = (np.array([gaps, *(np.arange(6) < cut)]) for gaps in (True, False) for cut in range(7))
    best = max(slow_gain(bins, left, reg_lambda) for left in candidates)
    rules = SplitRules(np.array([0, 7]), np.array([categorical]), 1.0, 1.0, reg_lambda, 0.0)
    split = best_split(bins, *bins.sum(axis=0).tolist(), rules)
    assert (split.gain if split else 0) == pytest.approx(best, abs=1e-9)
    if split:
        assert bins[split.goes_left[:7]].sum(axis=0).tolist() == [split.left_gradient, split.left_hessian]


@pytest.mark.parametrize("loss", [SquaredLoss(), LogisticLoss()])
def test_gradients_hessians_and_losses(loss):
    random = np.random.default_rng(0)
    margins, targets, weights = random.normal(0, 8, 1300), random.integers(0, 2, 1300) * 1.0, random.random(1300)
    if isinstance(loss, SquaredLoss):
        expected = margins - targets, np.ones(1300), (margins - targets) ** 2
    else:
        chance = special.expit(margins)
        expected = chance - targets, chance * (1 - chance), np.logaddexp(0, margins) - targets * margins
    pairs = np.empty(2600, np.int64)
    total = loss.differentiate(margins, targets, weights, (2.0**40,) * 3, pairs)
    np.testing.assert_allclose(pairs.reshape(-1, 2).T / 2**40, weights * np.array(expected[:2]), atol=2e-12)
    assert total / 2**40 == pytest.approx(weights @ expected[2], rel=1e-11)


def slow_margin(trees, row):
    margin = trees.base_margin
    for root in trees.tree_offsets[:-1]:
        at = root
        while (feature := trees.feature[at]) >= 0:
            value, left = row[feature], bool(trees.missing_left[at])
            listed = trees.categories[trees.category_offsets[at] : trees.category_offsets[at + 1]]
            if isinstance(value, str):
                left ^= value in [trees.levels[feature][code] for code in listed]
            elif value is not None and not np.isnan(value):
                left = float(value) <= trees.threshold[at]
            at = root + trees.left[at] + (not left)
        margin += trees.value[at]
    return margin


def test_predictor():
    model, _ = fit(customers(2000), "spend", ignore=["churn"], n_estimators=10)
    fresh = customers(300, seed=1)
    fresh["city"][:20] = ["unseen"] * 20
    rows = zip(*(fresh[feature.name] for feature in model.task.features), strict=True)
    assert predict(model, fresh).tolist() == [slow_margin(model.parameters, row) for row in rows]
