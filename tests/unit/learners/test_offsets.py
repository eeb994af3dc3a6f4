"""Offsets and exposures, the gamma loss, and generalised linear models."""

import numpy as np
import onnxruntime
import pytest
import xgboost
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import shardfit
from shardfit.errors import InvalidInputError
from shardfit.learners.exporting import export_model
from shardfit.learners.scorer import Scorer
from tests.support.data import all_rows, columns_of, fit, predict, table_of

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 20, (3000, 3)) * [1.0, 100, 0.25]
YEARS = RANDOM.uniform(0.1, 9, 3000)
RATE = np.exp(0.05 * X[:, 0] - 0.0004 * X[:, 1])
CLAIMS = RANDOM.poisson(RATE * YEARS) * 1.0
AMOUNTS = RANDOM.gamma(2, 500 * RATE * YEARS)
POLICIES = columns_of(X, CLAIMS) | {"years": YEARS}


@pytest.mark.parametrize(
    ("loss", "objective", "labels"),
    [
        ("poisson", "count:poisson", CLAIMS),
        ("gamma", "reg:gamma", AMOUNTS),
        ("squared", "reg:squarederror", CLAIMS),
        ("log_loss", "binary:logistic", CLAIMS > 2),
    ],
)
def test_trees_with_an_offset_are_xgboosts_with_a_base_margin_and_export_so(loss, objective, labels):
    rows, settings = columns_of(X, labels) | {"o": np.log(YEARS)}, {"max_depth": 3, "learning_rate": 0.3}
    model, _ = fit(rows, loss=loss, offset="o", n_estimators=6, shard_rows=700, **settings)
    matrix = xgboost.DMatrix(X, labels, base_margin=rows["o"] + model.parameters.base_margins[0])
    ours = predict(model, rows)
    np.testing.assert_allclose(
        ours, xgboost.train(settings | {"objective": objective}, matrix, 6).predict(matrix), 1e-4, 1e-5
    )

    export = export_model(model, "xgboost")
    assert export.notes == ["Give 'o' as XGBoost's base_margin."]
    booster = xgboost.Booster(model_file=bytearray(export.content))
    np.testing.assert_allclose(booster.predict(xgboost.DMatrix(X, base_margin=rows["o"])), ours, 1e-4, 1e-5)
    session = onnxruntime.InferenceSession(export_model(model, "onnx").content)
    np.testing.assert_allclose(session.run(None, {"features": X, "offset": rows["o"][:, None]})[0][:, -1], ours, 1e-9)


@pytest.mark.parametrize("learner", ["gbt", "linear"])
def test_an_exposure_scales_the_prediction_is_no_feature_and_is_needed_again(learner):
    model, report = fit(POLICIES, learner=learner, exposure="years")
    predictions = predict(model, POLICIES)
    assert model.params["loss"] == "poisson"
    assert predictions.sum() == pytest.approx(CLAIMS.sum(), rel=1e-3)
    np.testing.assert_allclose(predict(model, POLICIES | {"years": 3 * YEARS}), 3 * predictions)
    assert report.metrics.train["deviance"] == pytest.approx(mean_tweedie_deviance(CLAIMS, predictions, power=1))
    with pytest.raises(InvalidInputError, match="has no column 'years', which the model needs"):
        shardfit.Model(model.to_bytes()).predict(columns_of(X))
    with pytest.raises(InvalidInputError, match="'years' is absent"):
        Scorer(model).score_records([{"x0": 1, "x1": 2, "x2": 3}])


def test_the_bias_holds_the_offset_and_going_on_keeps_it():
    whole, first = (fit(POLICIES, exposure="years", n_estimators=count)[0] for count in (6, 3))
    assert fit(POLICIES, start=first, n_estimators=3)[0].to_bytes() == whole.to_bytes()
    explained = Scorer(whole).explain(all_rows(table_of(POLICIES)))[:, 0]
    np.testing.assert_allclose(explained.sum(axis=1), np.log(predict(whole, POLICIES)), atol=1e-12)
    assert np.ptp(explained[:, -1] - np.log(YEARS)) < 1e-12


@pytest.mark.parametrize("penalty", [0, 300])
@pytest.mark.parametrize(
    ("loss", "power", "labels"), [("poisson", 1, CLAIMS), ("tweedie", 1.3, CLAIMS), ("gamma", 2, AMOUNTS)]
)
def test_a_generalised_linear_model_has_scikit_learns_coefficients(loss, power, labels, penalty):
    """A rate, weighted by a power of its exposure, has the same deviance as the amount with that exposure."""
    own = {"tweedie_variance_power": power} if loss == "tweedie" else {}
    rows = POLICIES | {"y": labels}
    model, report = fit(rows, learner="linear", loss=loss, exposure="years", l2=penalty, shard_rows=900, **own)
    weights = YEARS ** (2 - power)
    peer = TweedieRegressor(power=power, alpha=penalty / weights.sum(), solver="newton-cholesky", tol=1e-12)
    peer.fit(X, labels / YEARS, weights)
    expected = dict(zip(["x0", "x1", "x2", "Constant"], [*peer.coef_, peer.intercept_], strict=True))
    assert shardfit.Model(model.to_bytes()).weights == pytest.approx(expected, abs=1e-5)
    deviance = mean_tweedie_deviance(labels, peer.predict(X) * YEARS, power=power)
    assert (report.metrics.train["deviance"], report.notes) == (pytest.approx(deviance), [])


def with_cell(values, cell):
    return np.where(np.arange(len(values)) == 4, cell, values)


@pytest.mark.parametrize("learner", ["gbt", "linear"])
@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        (
            {"years": with_cell(YEARS, -1)},
            {"exposure": "years"},
            "row 5: column 'years' is -1: an exposure must be above",
        ),
        ({"years": with_cell(YEARS, 0)}, {"exposure": "years"}, "row 5: column 'years' is 0"),
        ({"years": with_cell(YEARS, np.nan)}, {"offset": "years"}, "row 5: column 'years' is missing"),
        ({"years": with_cell(YEARS, np.inf)}, {"offset": "years"}, "row 5: column 'years' is inf"),
        ({"y": with_cell(AMOUNTS, 0)}, {"loss": "gamma"}, "row 5: column 'y' is 0: loss='gamma' needs labels above 0"),
        ({"y": with_cell(CLAIMS, -2)}, {"loss": "poisson"}, "row 5: column 'y' is -2: .* of 0 or more"),
        ({"y": 0 * CLAIMS}, {"loss": "poisson"}, "label 'y' is 0 in every training row"),
        ({}, {"exposure": "years", "loss": "squared"}, "an exposure needs loss=poisson, gamma or tweedie"),
        ({"y": CLAIMS % 3}, {"offset": "years", "task": "classification"}, "an offset would move all classes alike"),
        ({"years": ["a"] * 3000}, {"exposure": "years"}, "exposure 'years': use a numeric column"),
    ],
)
def test_a_wrong_combination_names_its_cause(learner, columns, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        fit(POLICIES | columns, learner=learner, **settings)


def test_other_learners_and_solvers_refuse():
    with pytest.raises(InvalidInputError, match="only boosted trees and linear models take an offset"):
        fit(POLICIES, learner="forest", offset="years")
    with pytest.raises(InvalidInputError, match="loss=gamma needs solver=lbfgs"):
        fit(POLICIES, learner="linear", loss="gamma", solver="sgd")
