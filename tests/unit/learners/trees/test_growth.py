"""Settings that shape boosted trees."""

import lightgbm
import numpy as np
import pytest
import xgboost

from shardfit.errors import InvalidInputError
from shardfit.learners.trees.model.ensemble import LEAF, breadth_first
from tests.support.data import columns_of, customers, fit, predict


def grid(rows=4000, width=5):
    random = np.random.default_rng(0)
    x = random.integers(0, 20, (rows, width)).astype(float)
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 200 - x[:, 3:].sum(axis=1) / 20 + random.normal(size=rows)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_leaves": 20, "max_depth": 0, "grow_policy": "lossguide"},
        {"max_leaves": 12, "max_depth": 4, "grow_policy": "lossguide"},
        {"reg_alpha": 5.0, "gamma": 4.0, "max_depth": 4},
        {"max_delta_step": 0.4, "max_depth": 3},
    ],
)
def test_the_trees_are_xgboosts(settings):
    (x, y), settings = grid(), settings | {"learning_rate": 0.3, "min_child_weight": 20}
    model, _ = fit(columns_of(x, y), n_estimators=8, **settings)
    peer = xgboost.train(settings | {"base_score": y.mean()}, xgboost.DMatrix(x, y), 8)
    np.testing.assert_allclose(predict(model, columns_of(x)), peer.inplace_predict(x), atol=1e-5)


def test_depthwise_growth_under_max_leaves_fills_each_level_first():
    trees = fit(columns_of(*grid()), n_estimators=1, max_leaves=11, grow_policy="depthwise")[0].parameters
    assert [*map(len, breadth_first(trees.lefts(), trees.lefts() + 1, np.array([0])))] == [1, 2, 4, 8, 6]


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "log_loss"])
def test_monotone_constraints_hold_everywhere(loss):
    x, y = grid(1500)
    y = (y > 0) * 1.0 if loss == "log_loss" else y
    model, _ = fit(columns_of(x, y), loss=loss, n_estimators=15, monotone_constraints={"x0": 1, "x3": -1})
    for feature, direction in ((0, 1), (3, -1)):
        swept = [predict(model, columns_of(x) | {f"x{feature}": np.full(len(x), value)}) for value in range(20)]
        steps = direction * np.diff(swept, axis=0)
        assert steps.min() >= -1e-12 < 0.001 < steps.max()


def test_constrained_trees_fit_as_well_as_xgboosts():
    x, y = grid()
    model, _ = fit(columns_of(x[:3000], y[:3000]), max_depth=4, monotone_constraints={"x1": 1, "x3": -1})
    settings = {"max_depth": 4, "learning_rate": 0.1, "monotone_constraints": (0, 1, 0, -1, 0)}
    peer = xgboost.train(settings, xgboost.DMatrix(x[:3000], y[:3000]), 100)
    own, peers = (
        np.mean((one - y[3000:]) ** 2) for one in (predict(model, columns_of(x[3000:])), peer.inplace_predict(x[3000:]))
    )
    assert own < 1.01 * peers


def test_each_tree_draws_its_share_of_the_rows_and_the_others_follow():
    rows = columns_of(*grid())
    model, report = fit(rows, n_estimators=10, subsample=0.3)
    covers = model.parameters.cover[model.parameters.tree_offsets[:-1]]
    assert covers == pytest.approx([1200] * 10, rel=0.1)
    assert len(set(covers)) > 5
    assert report.metrics.train["mae"] == pytest.approx(abs(predict(model, rows) - rows["y"]).mean())
    assert predict(fit(rows, n_estimators=10, subsample=0.3, seed=1)[0], rows).tolist() != predict(model, rows).tolist()


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_tree_that_draws_no_row_adds_nothing(loss):
    rows = {"x": np.arange(5), "y": np.arange(5) * 2.0}
    assert predict(fit(rows, loss=loss, n_estimators=3, subsample=1e-9)[0], rows).tolist() == [4.0] * 5


@pytest.mark.parametrize("scope", ["tree", "level", "node"])
def test_features_are_drawn_for_each_tree_level_or_node(scope):
    trees = fit(columns_of(*grid(width=8)), n_estimators=10, **{f"colsample_by{scope}": 0.25})[0].parameters
    lefts = trees.lefts()
    used = [
        [set(trees.feature[level]) - {LEAF} for level in breadth_first(lefts, lefts + 1, np.array([root]))]
        for root in trees.tree_offsets[:-1]
    ]
    assert (max(len(set().union(*levels)) for levels in used) <= 2) == (scope == "tree")
    assert (max(len(level) for levels in used for level in levels) <= 2) == (scope != "node")
    assert len(trees.features) > 4


@pytest.mark.parametrize("skewed", [False, True])
def test_thousands_of_categories_are_learned_as_well_as_by_lightgbm(skewed):
    random = np.random.default_rng(0)
    level = random.zipf(1.2, 40_000) % 2000 if skewed else random.integers(0, 2000, 40_000)
    x = np.column_stack([level, random.normal(size=40_000)])
    y = random.normal(size=2000)[level] + x[:, 1] + random.normal(size=40_000)
    train, test = (
        {"level": x[part, 0].astype(str).tolist(), "x": x[part, 1], "y": y[part]} for part in np.s_[:30_000, 30_000:]
    )
    data = lightgbm.Dataset(x[:30_000], y[:30_000], categorical_feature=[0])
    peer = lightgbm.train({"max_depth": 6, "num_leaves": 64, "verbosity": -1, "num_threads": 1}, data, 50)
    own, peers = (
        np.mean((one - test["y"]) ** 2)
        for one in (predict(fit(train, n_estimators=50)[0], test), peer.predict(x[30_000:]))
    )
    assert own < 1.03 * peers


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"monotone_constraints": {"agee": 1}}, "'agee' is not a feature of numbers: did you mean 'age'"),
        ({"monotone_constraints": {"city": 1}}, "'city' is not a feature of numbers"),
        ({"max_depth": 0}, "give max_leaves too"),
        ({"scale_pos_weight": 3}, "needs two classes"),
        ({"early_stopping_rounds": 3}, "needs validation data"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        fit(customers(50), "spend", **settings)
