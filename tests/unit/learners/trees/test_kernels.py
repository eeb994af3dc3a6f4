"""Each kernel beside an obvious slow twin."""

import itertools
from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from shardfit.compute.arrays import frozen, offsets_of
from shardfit.compute.jit import kernel
from shardfit.compute.team import open_team
from shardfit.compute.threads import thread_pool
from shardfit.learners.trees.binning.bin_rows import BinnedRows, bin_sparse, bin_table, copy_to_row_major
from shardfit.learners.trees.binning.edges import choose_edges, choose_levels, distinct_in_column
from shardfit.learners.trees.fixed_point import SizeBounds, count_sizes, round_in_place, sizes_of_tree
from shardfit.learners.trees.kernels.feature_bins import pool_rare
from shardfit.learners.trees.kernels.histograms import (
    Histograms,
    add_histograms,
    pack_histograms,
    spans_of,
    subtract_histograms,
)
from shardfit.learners.trees.kernels.partition import GrowingRows, Partition, split_rows
from shardfit.learners.trees.kernels.routing import route_rows
from shardfit.learners.trees.kernels.shard_pointers import GradientPairs
from shardfit.learners.trees.model.features import TreeFeature
from shardfit.learners.trees.sampling import draw_features, draw_rows, poisson_cdf
from shardfit.learners.trees.steps import DENSE, Binning, Nodes, Scales, Splits, TreeBatch
from shardfit.learners.trees.worker.build_histograms import HistogramBuilder
from shardfit.messages.rows import NumberColumn, Rows, TextColumn
from shardfit.messages.sparse import SparseColumn
from tests.support.data import customers, fit, predict

KINDS = ["full", "listed", "sample", "forest"]

subtract, pool = kernel(subtract_histograms), kernel(pool_rare)
randoms = st.integers(0, 2**32).map(np.random.default_rng)


def binning_of(sizes, default_bin, edges=None):
    offsets = offsets_of(sizes)
    return Binning(
        feature_indices=np.arange(len(sizes)),
        offsets=offsets,
        edges=np.zeros(offsets[-1]) if edges is None else np.array([np.inf, *edges, np.inf]),
        too_fine=np.zeros(offsets[-1], np.uint8),
        levels={},
        default_bin=np.int32(default_bin),
        base_margins=[0.0],
        mean_label=0.0,
        total_weights={},
    )


def bin_numbers(values, most):
    edges = choose_edges(distinct_in_column(values), most).values
    rows, feature = (
        Rows(count=len(values), columns={"x": NumberColumn(values=values)}),
        TreeFeature(column="x", kind="numeric"),
    )
    binning = binning_of([len(edges) + 2], [DENSE], edges)
    return binning, bin_table(rows, slice(None), len(values), [feature], binning).columns[0]


@given(st.lists(st.floats(), max_size=300), st.integers(2, 255))
def test_bins_follow_their_edges_and_part_every_value_when_they_can(values, most):
    values = np.array([*values, 1.0, np.nextafter(1.0, 2)])
    binning, codes = bin_numbers(values, most)
    assert codes.tolist() == [0 if np.isnan(value) else 1 + sum(binning.edges < value) for value in values]
    assert codes.max() <= most
    if (distinct := len(set(values[~np.isnan(values)]))) <= most:
        assert len(set(codes) - {0}) == distinct

    held = np.flatnonzero(values != 0)
    sparse = SparseColumn(offsets=offsets_of(values != 0), indices=np.zeros(len(held), np.uint32), values=values[held])
    assert bin_sparse(sparse, binning).columns[0].tolist() == codes.tolist()
    zero = 1 + sum(binning.edges < 0)
    listed = bin_sparse(sparse, binning_of([len(binning.edges)], [zero], binning.edges[1:-1]))
    assert listed.entries.tolist() == codes[codes != zero].tolist()
    assert np.diff(listed.starts).tolist() == (codes != zero).tolist()


def test_a_common_value_takes_one_bin_and_leaves_the_rest_even():
    values = np.concatenate([np.zeros(90_000), np.random.default_rng(0).normal(size=10_000)])
    sizes = np.sort(np.bincount(bin_numbers(values, 255)[1])[1:])
    assert len(sizes) == 255
    assert 90_000 <= sizes[-1] < 90_040
    assert sizes[-2] <= 41


def test_a_column_of_ids_keeps_only_the_categories_that_recur():
    names = [f"id{number}" for number in range(1000)]
    assert choose_levels(TextColumn(codes=np.int32([*range(1000), 7, 5]), levels=names)) == ["id5", "id7"]
    assert choose_levels(TextColumn(codes=np.int32([*range(1000)] * 2), levels=names)) == sorted(names)


def random_shard(random, count, width, dense_share=0.6):
    """Each row's bin of each feature, and a shard that holds some features densely and lists the others."""
    sizes = random.integers(2, 257, width)
    default_bin = np.where(random.random(width) < dense_share, DENSE, random.integers(0, sizes))
    codes, binning = random.integers(0, sizes[:, None], (width, count)), binning_of(sizes, default_bin)
    listed = ((default_bin != DENSE)[:, None] & (codes != default_bin[:, None])).T
    entries = (codes.T + binning.offsets[:-1])[listed].astype(np.int32)
    arrays = codes[default_bin == DENSE].astype(np.uint8), offsets_of(listed.sum(axis=1)), entries
    return codes, binning, BinnedRows(*map(frozen, arrays))


def random_splits(random, nodes, binning):
    """The splits, and for each the bins that go left."""
    features, missing_left = (
        random.integers(0, len(binning.feature_indices), len(nodes)),
        random.random(len(nodes)) < 0.5,
    )
    sizes = np.diff(binning.offsets)[features]
    cuts = random.integers(1, sizes + 1)
    lists = [np.unique(random.integers(1, size, random.choice([0, size]))) for size in sizes]
    lefts = [
        (set(range(size)) - set(listed) if gaps else set(listed)) if len(listed) else set(range(1 - gaps, cut))
        for size, cut, gaps, listed in zip(sizes, cuts, missing_left, lists, strict=True)
    ]
    splits = Splits(
        nodes=np.int32(nodes),
        features=np.int32(features),
        cuts=np.int32(cuts),
        missing_left=np.uint8(missing_left),
        category_offsets=offsets_of([*map(len, lists)]),
        split_categories=np.concatenate(lists, dtype=np.int32),
    )
    return splits, lefts


@given(randoms, st.integers(0, 80))
def test_partition(random, count):
    codes, binning, binned = random_shard(random, count, 4)
    partition, members, leaves = Partition.of_all(count, 1), [list(range(count))], [0]
    for _ in range(3):
        nodes = [leaves.pop(0) for _ in range(random.integers(1, len(leaves) + 1))]
        splits, lefts = random_splits(random, nodes, binning)
        split_rows([GrowingRows(binned, partition)], splits, binning.layout)
        for (node, feature, left), side in itertools.product(zip(nodes, splits.features, lefts, strict=True), (1, 0)):
            leaves.append(len(members))
            members.append([row for row in members[node] if (codes[feature, row] in left) == side])
    assert [partition.rows[a:b].tolist() for a, b in partition.spans(np.array(leaves))] == [members[n] for n in leaves]
    margins = np.zeros((2, count))
    partition.add_leaves(np.int32(leaves), np.ones(len(leaves), np.int32), np.array(leaves, float)[:, None], margins)
    assert all(([0, leaf] == margins[:, members[leaf]].T).all() for leaf in leaves)


@given(randoms, st.sampled_from([0, 1, 64, 200, 8300]), st.integers(1, 3), st.sampled_from([0, 2, 5, 9]))
def test_routing_finds_each_rows_leaf_and_sums_by_it(random, count, trees, depth):
    """Nine levels have more leaves than a byte can number. Some splits are undone, as in leaf-wise growth."""
    codes, binning, binned = random_shard(random, count, 4)
    members, tree_of, level, parts = [np.arange(count)] * trees, [*range(trees)], [*range(trees)], []
    for _ in range(depth):
        splits, lefts = random_splits(random, level, binning)
        parts.append(splits)
        for node, feature, left in zip(level, splits.features, lefts, strict=True):
            goes_left = np.isin(codes[feature, members[node]], list(left))
            members += [members[node][goes_left], members[node][~goes_left]]
            tree_of += [tree_of[node]] * 2
        level = [*range(len(members) - 2 * len(level), len(members))]
    nodes = [parts[-1].nodes[0], *level[2:]] if depth else level
    leaves = Nodes(nodes=np.int32(nodes), trees=np.int32(tree_of)[nodes])
    routed = route_rows(binned, binning.layout, trees, Splits.join(parts), leaves)

    margins, grad_hess = np.zeros((trees, count)), random.integers(1, 99, (trees, count, 2)) / 4
    routed.add_leaves(np.array(nodes, float), margins)
    assert all((margins[tree_of[node], members[node]] == node).all() for node in nodes)
    expected = [(grad_hess[tree_of[node], members[node]].sum(axis=0) * [4, 8]).tolist() for node in nodes]
    assert routed.sum_gradients(grad_hess, Scales(gradient=2, hessian=3)).tolist() == expected


def with_row_major(binned):
    return replace(binned, row_major=copy_to_row_major(binned.columns))


def as_dicts(histograms):
    bins, sums = histograms.bins.tolist(), histograms.sums.tolist()
    return [dict(zip(bins[a:b], sums[a:b], strict=True)) for a, b in histograms.spans]


def slow_histogram(codes, binning, terms, rows, features):
    """`terms` is int64[rows, lanes]."""
    sums = defaultdict(int)
    for row, feature in itertools.product(rows, features):
        if codes[feature, row] != binning.default_bin[feature]:
            sums[binning.offsets[feature] + codes[feature, row]] += terms[row]
    return {code: total.tolist() for code, total in sums.items()}


@example(np.random.default_rng(0), 4500, 9, "full", 2)  # whose nodes have several blocks of rows
@given(randoms, st.integers(0, 300), st.sampled_from([1, 3, 9, 70]), st.sampled_from(KINDS), st.integers(1, 3))
def test_histograms(random, count, width, kind, threads):
    codes, binning, binned = random_shard(random, count, width)
    pairs = np.column_stack([random.integers(-(2**45), 2**45, count), random.integers(1, 2**45, count)])
    terms, by_stat = GradientPairs(pairs.reshape(1, -1)), pairs
    if kind == "forest":
        terms = replace(
            terms,
            sample_counts=random.integers(1, 5, (1, count), np.uint8),
            stat_index=random.integers(0, 3, count, np.uint16),
        )
        by_stat = (
            np.column_stack([np.eye(3, dtype=int)[terms.stat_index] * pairs[:, :1], pairs[:, 1]])
            * terms.sample_counts.T
        )
    if kind in ("full", "sample"):
        binned = with_row_major(binned)
    if kind == "sample":  # which has no column-major copy
        binned = replace(binned, columns=binned.row_major[: binned.columns.size].reshape(binned.columns.T.shape).T)
    shards = [GrowingRows(binned, Partition.of_all(count, 1), terms) for _ in range(2)]
    split_rows(shards, random_splits(random, [0], binning)[0], binning.layout)
    builder = HistogramBuilder(shards, TreeBatch(first_tree=0, trees=1), binning.layout, by_stat.shape[1])
    partition = shards[0].partition
    for numbers in ([0], [1, 2]):
        nodes = Nodes(nodes=np.int32(numbers), trees=np.zeros(len(numbers), np.int32))
        drawn = draw_features(np.array(numbers), width, (width + 1) // 2 if kind == "forest" else width)
        with thread_pool(threads), patch.object(HistogramBuilder, "cost", np.inf):
            result = builder.build(nodes, drawn if kind == "forest" else None)
        members = [partition.rows[start:stop] for start, stop in partition.spans(nodes.nodes)]
        expected = [slow_histogram(codes, binning, 2 * by_stat, *own) for own in zip(members, drawn, strict=True)]
        assert as_dicts(result) == expected
        assert result.totals.tolist() == [(2 * by_stat).sum(axis=0).tolist()] * (numbers == [0])


@pytest.mark.parametrize("width", [130, 600])  # which are built in groups of nodes, and tile by tile
@pytest.mark.parametrize("share", [1, 0.6])
def test_histograms_of_wide_rows(width, share):
    random = np.random.default_rng(width)
    codes, binning, binned = random_shard(random, 201, width, dense_share=1)
    pairs, partition = random.integers(1, 2**45, (201, 2)), Partition.of_all(201, 1)
    features = draw_features(np.array([7]), width, int(share * width))
    shard = GrowingRows(with_row_major(binned), partition, GradientPairs(pairs.reshape(1, -1)))
    split_rows([shard], random_splits(random, [0], binning)[0], binning.layout)
    builder = HistogramBuilder([shard], TreeBatch(first_tree=0, trees=1), binning.layout, 2, features)
    nodes = Nodes(nodes=np.int32([1, 2]), trees=np.zeros(2, np.int32))
    members = [partition.rows[start:stop] for start, stop in partition.spans(nodes.nodes)]
    assert as_dicts(builder.build(nodes)) == [
        slow_histogram(codes, binning, pairs, rows, *features) for rows in members
    ]


@given(randoms, st.integers(2, 4))
def test_histograms_add_subtract_and_select(random, n_stats):
    def listing(full):
        nodes, bins = np.nonzero(full[:, :, -1])
        spans = spans_of(offsets_of(np.bincount(nodes, minlength=len(full))))
        return Histograms(*map(frozen, (spans, np.int32(bins), full[nodes, bins])))

    a, b = random.integers(1, 99, (2, 5, 8, n_stats)) * (random.random((2, 5, 8, 1)) < 0.5)
    assert as_dicts(add_histograms(listing(a), listing(b))) == as_dicts(listing(a + b))
    wholes = [listing(a + b).take(slice(2)), listing((a + b)[2:])]
    with thread_pool(2), open_team() as team:
        assert as_dicts(subtract(team, *wholes, listing(b))) == as_dicts(listing(a))
    assert as_dicts(pack_histograms(listing(a).take(np.array([4, 0])), listing(a[4:]))) == as_dicts(
        listing(a[[4, 0, 4]])
    )


@given(randoms, st.integers(0, 1))
def test_pooling_moves_the_lighter_categories_to_the_missing_bin(random, first):
    codes, sums = np.arange(first, 20), random.integers(1, 50, (20 - first, 3))
    stays = (codes > 0) & (sums[:, -1] > sums[codes > 0, -1].mean())
    expected = [*codes[stays], 0], [*sums[stays].tolist(), sums[~stays].sum(axis=0).tolist()]
    count = pool(codes, sums, len(codes), np.empty(3, np.int64))
    assert (codes[:count].tolist(), sums[:count].tolist()) == expected


@given(randoms)
def test_fixed_point_rounds_to_nearest_and_bounds_its_terms(random):
    pairs = np.column_stack([random.normal(size=50) * 10.0 ** random.integers(-9, 3, 50), random.random(50) ** 20])
    expected = [[round(Fraction(g) * 2**40), max(1, round(Fraction(h) * 2**30))] for g, h in pairs]
    sizes = count_sizes(pairs[None])
    totals = [*np.abs(pairs).sum(axis=0), (pairs[:, 0] ** 2).sum()]
    bounds = zip(totals, SizeBounds.of(sizes), (2, 2, 4), strict=True)
    assert all(total <= bound <= factor * total for total, bound, factor in bounds)
    assert np.repeat(*sizes_of_tree(sizes, 0, False)) == pytest.approx(np.sort(np.abs(pairs[:, 0])), rel=0.125, abs=0)
    assert round_in_place(pairs[None], Scales(gradient=40, hessian=30)).reshape(-1, 2).tolist() == expected


@pytest.mark.parametrize("rate", [1.0, 0.3])
def test_rows_are_drawn_as_poisson_says_and_each_tree_draws_its_own(rate):
    one, other = (draw_rows(0, tree, np.arange(200_000), poisson_cdf(rate)) for tree in (0, 1))
    assert np.bincount(one)[:5] / len(one) == pytest.approx(stats.poisson.pmf(range(5), rate), abs=0.003)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.01


def test_every_set_of_features_is_as_likely():
    drawn = Counter(map(tuple, draw_features(np.arange(40_000), 6, 3).tolist()))
    assert sorted(drawn) == list(itertools.combinations(range(6), 3))
    assert stats.chisquare(list(drawn.values())).pvalue > 0.01


def test_later_draws_bring_the_features_that_earlier_ones_did_not():
    drawn = draw_features(np.repeat(np.arange(50), 4), 11, 3, np.uint8([0, 1, 2, 3] * 50)).reshape(50, 12)
    assert all(len(set(own[:9])) == 9 and set(own) == set(range(11)) for own in drawn)


def slow_margin(trees, row):
    (margin,) = trees.base_margins
    for root in trees.tree_offsets[:-1]:
        at = root
        while trees.feature[at] >= 0:
            feature = trees.features[trees.feature[at]]
            value, left = row[feature.name], bool(trees.missing_left[at])
            if isinstance(value, str):
                left ^= value in [feature.levels[code] for code in trees.categories_of(at)]
            elif value is not None and not np.isnan(value):
                left = float(value) <= trees.threshold[at]
            at = root + trees.left[at] + (not left)
        margin += trees.value[at]
    return margin


@pytest.mark.parametrize("ignored", [[], ["city"]])
def test_predictor(ignored):
    model, _ = fit(customers(2000), "spend", ignore=["churn", *ignored], n_estimators=10, max_depth=0, max_leaves=40)
    fresh = customers(300, seed=1)
    fresh["city"][:20] = ["unseen"] * 20
    fresh["age"] = np.array([np.inf, -np.inf, np.nan, *fresh["age"][3:]])
    rows = (dict(zip(fresh, values, strict=True)) for values in zip(*fresh.values(), strict=True))
    assert predict(model, fresh).tolist() == [slow_margin(model.parameters, row) for row in rows]
