import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from shardfit.errors import InvalidInputError
from shardfit.learners.scorer import Scorer
from shardfit.learners.trees.aggregator import forest as forest_module
from shardfit.learners.trees.aggregator import node_queue
from shardfit.learners.trees.model.ensemble import LEAF
from shardfit.learners.trees.sampling import draw_rows, poisson_cdf
from tests.support.data import all_rows, columns_of, customers_for, fit, predict, table_of


def forest(columns, **settings):
    return fit(columns, learner="forest", **settings)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_digits_are_told_apart_as_well_as_by_scikit_learn(criterion):
    x, y = datasets.load_digits(return_X_y=True)
    model, report = forest(columns_of(x[::2], y[::2]), criterion=criterion)
    peer = RandomForestClassifier(criterion=criterion, oob_score=True, random_state=0).fit(x[::2], y[::2])
    chances = predict(model, columns_of(x[1::2]))
    assert (chances.argmax(axis=1) == y[1::2]).mean() > peer.score(x[1::2], y[1::2]) - 0.01
    assert metrics.log_loss(y[1::2], chances) < 1.03 * metrics.log_loss(y[1::2], peer.predict_proba(x[1::2]))
    assert report.metrics.out_of_bag["accuracy"] == pytest.approx(peer.oob_score_, abs=0.015)


@pytest.mark.parametrize("settings", [{}, {"max_features": 0.4, "min_samples_leaf": 3}, {"max_features": "log2"}])
def test_regression_is_as_good_as_scikit_learns(settings):
    x, y = datasets.make_friedman1(3000, noise=1, random_state=0)
    model, _ = forest(columns_of(x[::2], y[::2]), n_estimators=50, **settings)
    peer = RandomForestRegressor(50, random_state=0, **settings).fit(x[::2], y[::2])
    assert metrics.r2_score(y[1::2], predict(model, columns_of(x[1::2]))) > peer.score(x[1::2], y[1::2]) - 0.01


def test_out_of_bag_metrics_use_only_the_trees_that_did_not_draw_a_row():
    rows = customers_for("spend", 400)
    model, report = forest(rows, n_estimators=4, shard_rows=150)
    means = [predict(forest(rows, n_estimators=count)[0], rows) for count in (1, 2, 3, 4)]
    by_tree = np.diff(np.arange(1, 5)[:, None] * means, axis=0, prepend=0)
    undrawn = np.array([draw_rows(0, tree, np.arange(400), poisson_cdf(1)) == 0 for tree in range(4)])
    seen = undrawn.any(axis=0)
    predictions = (by_tree * undrawn).sum(axis=0)[seen] / undrawn.sum(axis=0)[seen]
    assert report.metrics.out_of_bag["mae"] == pytest.approx(abs(predictions - rows["y"][seen]).mean())
    assert report.metrics.train == pytest.approx(Scorer(model).evaluate([all_rows(table_of(rows))]).metrics)
    assert forest(rows, n_estimators=2, bootstrap=False)[1].metrics.out_of_bag == {}


@pytest.mark.parametrize("label", ["churn", "spend", "tier"])
def test_how_trees_nodes_and_rows_are_batched_changes_no_byte(label, monkeypatch):
    rows = customers_for(label, 600)
    whole = forest(rows, n_estimators=7)[0].to_bytes()
    monkeypatch.setattr(node_queue, "_ROUND_BYTES", 20_000)
    monkeypatch.setattr(forest_module, "trees_at_once", lambda _: 3)
    assert forest(rows, n_estimators=7, shard_rows=170)[0].to_bytes() == whole


def test_without_limits_a_tree_fits_every_row_even_when_most_features_are_constant_in_a_node():
    random = np.random.default_rng(0)
    rows = columns_of(np.column_stack([np.arange(300), random.random((300, 3)) < 0.03]) % 250)
    rows["y"] = random.integers(0, 2, 250)[rows["x0"]]
    model, _ = forest(rows, n_estimators=5, max_depth=None, bootstrap=False)
    assert abs(predict(model, rows) - rows["y"]).mean() < 0.02


def test_copies_of_a_feature_are_equally_important():
    rows = customers_for("spend", 300)
    model, _ = forest({"a": rows["age"], "b": rows["age"], "c": rows["age"], "y": rows["y"]}, n_estimators=30)
    splits = [one.splits for one in model.parameters.importances().values()]
    assert splits == pytest.approx([sum(splits) / 3] * 3, rel=0.15)


def test_no_max_features_means_all_as_in_scikit_learn():
    rows = customers_for("churn", 200)
    unset, null, every = (
        forest(rows, n_estimators=2, **given)[0].to_bytes()
        for given in ({}, {"max_features": None}, {"max_features": "all"})
    )
    assert null == every != unset


def test_leaves_hold_at_least_min_samples_leaf():
    trees = forest(customers_for("churn", 500), n_estimators=3, min_samples_leaf=20)[0].parameters
    assert trees.cover[trees.feature == LEAF].min() == 20


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"max_features": "half"}, "use all, sqrt, log2"),
        ({"max_features": 1.5}, "a share up to 1.0"),
        ({"criterion": "variance"}, "criterion='variance' needs a numeric label"),
        ({"max_leaf_nodes": 9}, "use max_depth or min_samples_leaf"),
        ({"bootstrap": False, "max_samples": 0.5}, "max_samples needs bootstrap"),
        ({"learning_rate": 0.1}, "unknown setting 'learning_rate'"),
    ],
)
def test_bad_settings_are_refused(settings, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        forest(customers_for("churn", 50), **settings)
