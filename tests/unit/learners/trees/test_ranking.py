import itertools

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.learners.metrics.ranking import sum_queries
from shardfit.learners.scorer import Scorer
from shardfit.learners.trees.kernels.lambdas import compute_lambdas
from tests.support.data import all_rows, fit, predict, queries, read_table, table_of

RANKING = {"loss": "lambdarank", "group": "query"}


def dcg(labels):
    return ((2.0**labels - 1) / np.log2(np.arange(len(labels)) + 2)).sum()


def slow_lambdas(scores, labels):
    """Swap each pair to see how NDCG changes."""
    pairs, total = np.zeros((len(labels), 2)), 0
    order = np.argsort(-scores, kind="stable")
    for upper, lower in itertools.combinations(range(len(order)), 2):
        swapped = order.copy()
        swapped[[upper, lower]] = order[[lower, upper]]
        worse, better = sorted(order[[upper, lower]], key=labels.__getitem__)
        gap = scores[better] - scores[worse]
        change = abs(dcg(labels[swapped]) - dcg(labels[order])) / dcg(np.sort(labels)[::-1]) / (0.01 + abs(gap))
        chance = 1 / (1 + np.exp(gap))
        pairs[better] += change * chance * np.array([-1, 1 - chance])
        pairs[worse] += change * chance * np.array([1, 1 - chance])
        total += 2 * change * chance
    return pairs * np.log2(1 + total) / total


def test_gradients_are_those_of_swapping_each_pair():
    random = np.random.default_rng(0)
    scores, labels, pairs = random.normal(size=40), random.integers(0, 4, 40) * 1.0, np.empty((40, 2))
    compute_lambdas(scores, labels, np.repeat([1.0, 3.0], [15, 25]), np.array([0, 15, 40]), 10, pairs)
    expected = np.vstack([slow_lambdas(scores[:15], labels[:15]), 3 * slow_lambdas(scores[15:], labels[15:])])
    np.testing.assert_allclose(pairs, expected, rtol=1e-9)


@pytest.mark.parametrize("eval_at", [1, 3, 10])
@pytest.mark.parametrize("seed", range(4))
def test_ndcg_and_map_are_the_means_over_all_orders_of_tied_rows(eval_at, seed):
    random = np.random.default_rng(seed)
    scores, labels = random.integers(0, 3, 6) * 1.0, np.append(random.integers(0, 3, 5), 1.0)
    precisions = []
    for order in map(np.array, itertools.permutations(range(6))):
        if (np.diff(scores[order]) <= 0).all():
            hits = labels[order][:eval_at] > 0
            precisions.append((hits * hits.cumsum() / (np.arange(len(hits)) + 1)).sum() / min(eval_at, sum(labels > 0)))
    sums = sum_queries(scores, labels, np.ones(6), np.array([0, 6]), eval_at)
    assert float(sums["ndcg"]) == pytest.approx(ndcg_score([2**labels - 1], [scores], k=eval_at))
    assert float(sums["map"]) == pytest.approx(np.mean(precisions))


def test_it_ranks_as_well_as_lightgbm_and_reports_what_evaluate_does():
    rows, new = queries(300), queries(300, seed=1)
    model, report = fit(rows, validation=new, n_estimators=200, early_stopping_rounds=10, **RANKING)
    curve = [one.metrics.validation["ndcg"] for one in report.iterations]
    assert report.best_iteration == np.argmax(curve) + 1 == len(curve) - 10
    batch = all_rows(table_of(new))
    scattered = batch.take(np.random.default_rng(0).permutation(batch.count))
    assert Scorer(model).evaluate([scattered]).metrics == pytest.approx(report.metrics.validation)

    sizes = [len(list(run)) for _, run in itertools.groupby(rows["query"])]
    peer = lightgbm.LGBMRanker(n_estimators=report.best_iteration, verbose=-1, n_jobs=1)
    scores = peer.fit(np.c_[rows["a"], rows["b"]], rows["y"], group=sizes).predict(np.c_[new["a"], new["b"]])
    ids = np.unique(new["query"], return_inverse=True)[1]
    assert max(curve) > Scorer(model).measure(scores[None], new["y"], np.ones(len(ids)), ids)["ndcg"] - 0.005


@pytest.mark.parametrize("more", [{}, {"cv": 3}, {"sampling_method": "gradient_based", "subsample": 0.5}])
def test_shards_that_are_smaller_than_a_query_change_no_byte(more):
    rows = queries(25)
    rows["y"][::11] = np.nan
    whole, cut = (fit(rows, n_estimators=3, shard_rows=size, **RANKING, **more) for size in (10_000, 7))
    assert whole[0].to_bytes() == cut[0].to_bytes()
    assert whole[1].metrics == cut[1].metrics


def test_libsvms_qid_is_the_group_even_where_a_query_spans_two_files(tmp_path):
    rows = queries(30)
    lines = [f"{y:g} qid:{query[1:]} 1:{a} 2:{b}\n" for query, a, b, y in zip(*rows.values(), strict=True)]
    cut = next(row for row in range(100, 200) if rows["query"][row] == rows["query"][row - 1])
    for name, some in (("1.libsvm", lines[:cut]), ("2.libsvm", lines[cut:])):
        (tmp_path / name).write_text("".join(some))
    table = read_table(tmp_path)
    model, _ = fit(table, "label", loss="lambdarank", n_estimators=3)
    assert (predict(model, table) == predict(fit(rows, n_estimators=3, **RANKING)[0], rows)).all()
    assert "To rank each query's, set loss=lambdarank" in fit(table, "label", n_estimators=1)[1].notes[0]


def test_what_cannot_be_ranked_is_refused_with_the_cause():
    rows = {"query": ["a", "a", "b", "a"], "x": np.arange(4), "y": np.arange(4)}
    whole = rows | {"query": ["a", "a", "b", "b"]}
    for columns, settings, message in [
        (rows, RANKING, "rows 1 and 4 have the same 'query', with other queries between them: sort the rows"),
        (whole, RANKING | {"validation": rows}, "rows 1 and 4 have the same 'query'"),
        (whole, {"loss": "lambdarank"}, "loss=lambdarank needs queries"),
        (whole | {"y": np.arange(4) * 20}, RANKING, "row 3: column 'y' is 40: .* from 0 to 31"),
        (whole, RANKING | {"eval_metric": "rmse"}, "use 'ndcg', 'map'"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            fit(columns, **settings)
    with pytest.raises(TooLargeError, match="has 10,001 rows, over the limit of 10,000"):
        fit({"query": np.zeros(10_001), "x": np.arange(10_001) % 9, "y": np.arange(10_001) % 3}, **RANKING)
