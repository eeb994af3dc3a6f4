"""What users of XGBoost, LightGBM and scikit-learn reach for."""

import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier

import shardfit
from shardfit.errors import InvalidInputError
from shardfit.sklearn import BoostingClassifier, BoostingRegressor, ForestClassifier, LinearClassifier, LinearRegressor
from tests.support.data import customers_for


def rows_of(label, count=600, seed=0):
    frame = pd.DataFrame(customers_for(label, count, seed, finite=True))
    return frame, frame.pop("y")


X, Y = rows_of("churn")
NEW_X, NEW_Y = rows_of("churn", 200, seed=1)
NUMBERS = X[["age", "noise"]].astype(float)


@pytest.fixture(params=["here", "on a cluster"])
def url(request):
    return None if request.param == "here" else request.getfixturevalue("shared_cluster").url


def test_each_iterations_metrics_are_kept_and_printed_with_the_validation_weights(url, capsys):
    weights = np.arange(len(NEW_Y)) % 3 + 0.5
    fitted = BoostingClassifier(n_estimators=6, verbose=3, url=url)
    fitted.fit(X, Y, eval_set=[(NEW_X, NEW_Y)], sample_weight_eval_set=[weights])
    expected = [
        log_loss(NEW_Y, fitted.predict_proba(NEW_X, iteration_range=(0, stop)), sample_weight=weights)
        for stop in range(1, 7)
    ]
    np.testing.assert_allclose(fitted.evals_result_["validation"]["logloss"], expected, rtol=1e-5)
    assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == ["[3]", "[6]"]


def test_a_callback_stops_the_training_at_the_same_tree_anywhere(url):
    stopped = BoostingClassifier(n_estimators=50, callbacks=[lambda number, metrics: number == 4], url=url).fit(X, Y)
    assert stopped.model_.to_bytes() == BoostingClassifier(n_estimators=4).fit(X, Y).model_.to_bytes()


def test_training_goes_on_from_an_estimator(url):
    first = BoostingClassifier(n_estimators=3).fit(X, Y)
    further = BoostingClassifier(n_estimators=4, url=url).fit(X, Y, init_model=first)
    assert further.apply(NEW_X).shape == (200, 7)
    np.testing.assert_array_equal(further.predict_proba(NEW_X, iteration_range=(0, 3)), first.predict_proba(NEW_X))


def test_threads_do_not_change_the_model():
    estimator = ForestClassifier(n_estimators=5, random_state=0)
    assert len({clone(estimator).set_params(n_jobs=n).fit(X, Y).model_.to_bytes() for n in (1, 2, -1, None)}) == 1
    with pytest.raises(InvalidInputError, match="n_jobs=0"):
        ForestClassifier(n_jobs=0).fit(X, Y)


def test_rows_share_a_leaf_when_they_share_its_value():
    frame, spend = rows_of("spend")
    fitted = BoostingRegressor(n_estimators=1, max_depth=3).fit(frame, spend)
    leaves, values = fitted.apply(frame)[:, 0], fitted.predict(frame)
    assert len({*leaves}) == len({*values}) == len({*zip(leaves, values, strict=True)}) == 8


@pytest.mark.parametrize("label", ["churn", "tier"])
def test_coefficients_are_scikit_learns(label):
    _, labels = rows_of(label)
    ours = LinearClassifier(C=1.0, standardize=False, tol=1e-10, max_iter=500).fit(NUMBERS, labels)
    theirs = OneVsRestClassifier(LogisticRegression(C=1.0, tol=1e-10, max_iter=5000)).fit(NUMBERS, labels)
    np.testing.assert_allclose(ours.coef_, [one.coef_[0] for one in theirs.estimators_], atol=1e-4)
    margins = NUMBERS.to_numpy() @ ours.coef_.T + ours.intercept_
    np.testing.assert_allclose(margins.squeeze(), ours.decision_function(NUMBERS), atol=1e-4)
    assert not hasattr(LinearClassifier().fit(X, Y), "coef_")


def test_a_linear_models_shap_values_are_those_of_the_shap_package():
    fitted = LinearRegressor().fit(NUMBERS, rows_of("spend")[1])
    background = shap.maskers.Independent(NUMBERS, max_samples=len(NUMBERS))
    expected = shap.LinearExplainer((fitted.coef_, fitted.intercept_), background)(NUMBERS)
    np.testing.assert_allclose(fitted.shap(NUMBERS).values, expected.values, atol=1e-4)


@pytest.mark.parametrize("estimator", [BoostingClassifier(n_estimators=5), LinearClassifier()])
@pytest.mark.parametrize("label", ["churn", "tier"])
def test_shap_values_add_up_to_the_margins(estimator, label):
    frame, labels = rows_of(label)
    found = estimator.fit(frame, labels).shap(NEW_X)
    assert isinstance(found, shap.Explanation)
    assert found.shape[:2] == (200, len(found.feature_names)) == found.data.shape
    margins = estimator.model_.decision_function(NEW_X)
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, margins, atol=1e-4)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("eta", "learning_rate"), ("num_leaves", "max_leaves"), ("l2_leaf_reg", "reg_lambda")]
)
def test_other_libraries_names_get_ours(shared_cluster, theirs, ours):
    with pytest.raises(TypeError, match=f"no parameter '{theirs}': use {ours}"):
        BoostingClassifier(**{theirs: 1})
    with shardfit.Client(shared_cluster.url) as client, pytest.raises(InvalidInputError, match=f"use {ours}"):
        client.train(X.assign(y=Y), "y", **{theirs: 1})


def test_a_start_with_other_classes_is_refused():
    frame, tiers = rows_of("tier")
    first = BoostingClassifier(n_estimators=2).fit(frame, tiers)
    with pytest.raises(InvalidInputError, match="init_model has the classes"):
        BoostingClassifier().fit(frame[tiers != "bronze"], tiers[tiers != "bronze"], init_model=first)


def test_a_callback_counts_a_forests_trees_and_a_starts(capsys):
    seen = []
    stop = [lambda number, metrics: seen.append(number) or number >= 6]
    forest = ForestClassifier(n_estimators=100, callbacks=stop, verbose=-1).fit(X, Y)
    assert (forest.apply(X).shape[1], capsys.readouterr().out) == (seen[-1], "")
    first = BoostingClassifier(n_estimators=4).fit(X, Y)
    assert {*map(len, first.evals_result_["train"].values())} == {4}
    assert BoostingClassifier(callbacks=stop).fit(X, Y, init_model=first).apply(X).shape[1] == 6


def test_coefficients_are_calibrated_with_the_model():
    fitted = LinearClassifier(calibrate=True, cv=3).fit(NUMBERS, Y)
    margins = NUMBERS.to_numpy() @ fitted.coef_[0] + fitted.intercept_
    np.testing.assert_allclose(margins, fitted.decision_function(NUMBERS), atol=1e-4)
