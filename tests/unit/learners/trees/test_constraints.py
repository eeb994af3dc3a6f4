"""`min_samples_leaf`, `interaction_constraints`, and a loss of the user's own."""

import numpy as np
import pytest
import xgboost
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier

from shardfit.errors import InvalidInputError
from shardfit.learners.trees.model.ensemble import LEAF
from shardfit.sklearn import BoostingClassifier, BoostingRegressor
from tests.support.data import columns_of, fit, predict

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 30, (1500, 5)) * 1.0
Y = X[:, 0] * X[:, 1] / 200 + X[:, 2] * X[:, 3] / 200 + X[:, 0] * X[:, 4] / 300 + RANDOM.normal(size=1500)


def leaf_sizes(trees):
    """Yield the number of the training rows in each leaf."""
    lefts = trees.lefts()
    columns = np.array([int(feature.name[1:]) for feature in trees.features])
    for root in trees.tree_offsets[:-1]:
        nodes = np.full(len(X), root)
        while (moving := lefts[nodes] != LEAF).any():
            goes_right = X[np.arange(len(X)), columns[trees.feature[nodes]]] > trees.threshold[nodes]
            nodes = np.where(moving, lefts[nodes] + goes_right, nodes)
        yield from np.unique(nodes, return_counts=True)[1]


def test_min_samples_leaf_gives_scikit_learns_trees():
    settings = {"min_samples_leaf": 37, "max_depth": 5, "learning_rate": 0.5}
    model, _ = fit(columns_of(X, Y > 3), n_estimators=8, min_child_weight=0.001, shard_rows=400, **settings)
    peer = HistGradientBoostingClassifier(max_iter=8, l2_regularization=1, max_leaf_nodes=None, **settings)
    np.testing.assert_allclose(predict(model, columns_of(X)), peer.fit(X, Y > 3).predict_proba(X)[:, 1], atol=1e-6)


@pytest.mark.parametrize("more", [{}, {"subsample": 0.8}, {"sampling_method": "gradient_based", "subsample": 0.5}])
def test_it_counts_rows_whatever_their_weights_and_hessians(more):
    rows = columns_of(X, np.digitize(Y, [2, 4]).astype(str).tolist()) | {"w": 10.0 ** RANDOM.uniform(-6, 6, 1500)}
    model, _ = fit(rows, weight="w", min_samples_leaf=25, min_child_weight=0, n_estimators=6, **more)
    assert 25 <= min(leaf_sizes(model.parameters)) <= (50 if more else 25)


def test_a_limit_that_forbids_every_split_is_named():
    (warning,) = fit(columns_of(X, Y), min_samples_leaf=751, n_estimators=1)[1].warnings
    assert warning.endswith("every split was ruled out by min_samples_leaf=751.")


def paths(trees):
    lefts = trees.lefts()
    pending = [(root, frozenset()) for root in trees.tree_offsets[:-1]]
    for node, used in pending:
        if lefts[node] == LEAF:
            yield used
        else:
            pending += [(lefts[node] + side, used | {trees.features[trees.feature[node]].name}) for side in (0, 1)]


@pytest.mark.parametrize("more", [{}, {"colsample_bynode": 0.6, "max_leaves": 20}])
def test_each_path_stays_within_one_set_or_one_column(more):
    sets = [["x0", "x1"], ["x1", "x2", "x3"]]
    model, _ = fit(columns_of(X, Y), interaction_constraints=sets, n_estimators=30, **more)
    found = set(paths(model.parameters))
    assert {used for used in found if not any(used < other for other in found)} == set(map(frozenset, [*sets, ["x4"]]))


def test_disjoint_sets_give_xgboosts_trees():
    settings = {"max_depth": 4, "learning_rate": 0.3}
    sets = [["x0", "x1"], ["x2", "x3", "x4"]]
    model, _ = fit(columns_of(X, Y), interaction_constraints=sets, n_estimators=10, **settings)
    matrix = xgboost.DMatrix(X, Y, feature_names=[f"x{n}" for n in range(5)])
    peer = xgboost.train(settings | {"interaction_constraints": sets, "base_score": Y.mean()}, matrix, 10)
    np.testing.assert_allclose(predict(model, columns_of(X)), peer.predict(matrix), atol=1e-4)
    with pytest.raises(InvalidInputError, match="interaction_constraints: 'x9' is not a feature"):
        fit(columns_of(X, Y), interaction_constraints=[["x0", "x9"]])


def squared(labels, margins):
    return margins - labels, np.ones_like(margins)


def gamma(labels, margins):
    return 1 - labels / np.exp(margins), labels / np.exp(margins), margins + labels / np.exp(margins)


def logistic(labels, margins):
    chances = special.expit(margins)
    return chances - labels, chances * (1 - chances)


def softmax(labels, margins):
    chances = special.softmax(margins, axis=1)
    return chances - np.eye(3)[labels.astype(int)], 1.5 * chances * (1 - chances)


@pytest.mark.parametrize(
    ("estimator", "labels", "custom", "built_in"),
    [
        (BoostingRegressor, Y, {"loss": squared}, {}),
        (BoostingRegressor, np.exp(Y / 3), {"loss": gamma, "link": "log"}, {"loss": "gamma"}),
        (BoostingClassifier, Y > 3, {"loss": logistic}, {}),
        (BoostingClassifier, np.digitize(Y, [2, 4]), {"loss": softmax}, {}),
    ],
)
def test_a_custom_loss_trains_the_model_of_the_built_in_one_that_it_restates(estimator, labels, custom, built_in):
    common = {
        "n_estimators": 20,
        "max_depth": 3,
        "learning_rate": 0.8,
        "validation_fraction": 0.3,
        "early_stopping_rounds": 2,
    }
    ours, theirs = (estimator(**common, **one).fit(X, labels, 1 + X[:, 0]) for one in (custom, built_in))
    np.testing.assert_allclose(ours.model_.decision_function(X), theirs.model_.decision_function(X), atol=1e-9)
    np.testing.assert_allclose(ours.predict(X) * 1.0, theirs.predict(X) * 1.0)
    assert ours.best_iteration_ == theirs.best_iteration_ < 20
    assert ours.model_.params["loss"] == f"custom:{custom['loss'].__name__}"
    assert "loss" in ours.metrics_.validation


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda labels, margins: 1 / 0, "raised ZeroDivisionError"),
        (lambda labels, margins: (margins, 1.0), "in the margins' shape"),
        (lambda labels, margins: (margins * np.nan, margins), "a number that is not within"),
        (lambda labels, margins: (margins, -np.ones_like(margins)), "a negative hessian"),
        ("custom:os.system", "the worker has no entry point 'os.system' in the group shardfit.losses"),
    ],
)
def test_a_faulty_custom_loss_is_named(loss, message):
    with pytest.raises(InvalidInputError, match=message):
        BoostingRegressor(loss=loss, n_estimators=1).fit(X, Y)
