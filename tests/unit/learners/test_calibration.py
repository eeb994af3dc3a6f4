"""Several quantiles, calibrated probabilities, and a chosen threshold."""

import numpy as np
import onnxruntime
import pytest
import xgboost
from scipy import special
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from shardfit.errors import InvalidInputError
from shardfit.learners.exporting import export_model
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.learners.validation import predictions
from shardfit.learners.validation.calibration import calibrate_classes, choose_threshold
from shardfit.learners.validation.predictions import RowPredictions
from tests.support.data import all_rows, columns_of, customers_for, fit, predict, table_of

LEVELS = [0.1, 0.5, 0.9]


def uneven_noise(rows, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows, 3))
    return columns_of(x, np.sin(x[:, 0]) + (0.2 + abs(x[:, 1])) * random.normal(size=rows))


def margins_of(model, rows):
    return Scorer(model).score(all_rows(table_of(rows))).margins


def test_each_quantile_of_a_list_is_the_model_of_that_quantile_alone():
    rows, settings = uneven_noise(900, 0), {"loss": "quantile", "n_estimators": 8, "min_samples_leaf": 5}
    model, report = fit(rows, quantile_alpha=LEVELS[::-1], calibrate=False, shard_rows=250, **settings)
    alone = np.sort([predict(fit(rows, quantile_alpha=level, **settings)[0], rows) for level in LEVELS], axis=0)
    np.testing.assert_allclose(margins_of(model, rows), alone, atol=1e-9)
    pinball = np.mean(
        [metrics.mean_pinball_loss(rows["y"], one, alpha=at) for one, at in zip(alone, LEVELS, strict=True)]
    )
    covered = np.mean((alone[0] <= rows["y"]) & (rows["y"] <= alone[2]))
    expected = {"pinball": pinball, "coverage": covered, "mae": abs(alone[1] - rows["y"]).mean()}
    assert {name: report.metrics.train[name] for name in expected} == pytest.approx(expected)


def test_a_band_covers_what_it_claims_by_default_and_never_crosses():
    model, _ = fit(uneven_noise(2000, 0), loss="quantile", quantile_alpha=[0.1, 0.49, 0.5, 0.9], n_estimators=40)
    new = uneven_noise(20_000, 1)
    quantiles = margins_of(load_model(model.to_bytes()), new)
    assert 0.77 < np.mean((quantiles[0] <= new["y"]) & (new["y"] <= quantiles[-1])) < 0.83
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert (predict(model, new) == quantiles[2]).all()
    some = all_rows(table_of(new)).take(slice(300))
    np.testing.assert_allclose(Scorer(model).explain(some).sum(axis=2).T, quantiles[:, :300], atol=1e-9)


def test_exports_give_each_calibrated_quantile():
    rows = uneven_noise(500, 0)
    model, _ = fit(rows, loss="quantile", quantile_alpha=LEVELS, n_estimators=5)
    x = np.column_stack([rows[f"x{n}"] for n in range(3)])
    to_onnx, to_xgboost = (export_model(model, to) for to in ("onnx", "xgboost"))
    from_onnx = onnxruntime.InferenceSession(to_onnx.content).run(None, {"features": x})[0]
    np.testing.assert_allclose(from_onnx.T, margins_of(model, rows), atol=1e-9)
    np.testing.assert_allclose(
        xgboost.Booster(model_file=bytearray(to_xgboost.content)).inplace_predict(x), from_onnx, atol=1e-5
    )
    assert "sort each row's" in to_onnx.notes[0]


def held_out(margins, targets):
    rows = len(targets)
    return RowPredictions.of_arrays(
        np.zeros(rows, np.int32), np.arange(rows), targets * 1.0, np.ones(rows), margins.copy()
    )


def test_calibration_of_two_classes_is_logistic_regression_on_the_margin():
    random = np.random.default_rng(0)
    margins = random.normal(0, 4, (20_000, 1))
    targets = 0.4 * margins[:, 0] - 2 + random.logistic(size=20_000) > 0
    peer, ours = (
        LogisticRegression(C=1e9, tol=1e-10).fit(margins, targets),
        calibrate_classes(held_out(margins, targets), "logistic"),
    )
    assert [ours.slope, *ours.shifts] == pytest.approx([peer.coef_[0, 0], peer.intercept_[0]], abs=2e-3)


def test_calibration_of_more_classes_recovers_a_temperature_and_shifts():
    random = np.random.default_rng(0)
    margins = random.normal(0, 3, (30_000, 4))
    targets = (0.5 * margins + [1, 0, 0, -1] + random.gumbel(size=margins.shape)).argmax(axis=1)
    found = calibrate_classes(held_out(margins, targets), "softmax")
    assert [found.slope, *(found.shifts - np.mean(found.shifts))] == pytest.approx([0.5, 1, 0, 0, -1], abs=0.04)


@pytest.mark.parametrize("label", ["churn", "tier"])
@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": 1, "n_estimators": 15},
        {"learner": "forest", "n_estimators": 3},
        {"learner": "linear", "loss": "logistic", "class_weight": {"yes": 30}},
    ],
)
def test_calibration_lowers_the_log_loss_of_new_rows_and_the_metrics_are_the_calibrated_ones(label, settings):
    settings = settings | ({"class_weight": {"gold": 30}} if label == "tier" and "class_weight" in settings else {})
    rows, new = customers_for(label, 600, finite=True), all_rows(table_of(customers_for(label, 3000, 1, finite=True)))
    plain, (model, report) = Scorer(fit(rows, **settings)[0]), fit(rows, calibrate=True, **settings)
    scorer = Scorer(load_model(model.to_bytes()))
    loss = scorer.evaluate([new]).metrics["logloss"]
    assert loss < 0.85 * plain.evaluate([new]).metrics["logloss"]
    assert report.metrics.cross_validation["logloss"] == pytest.approx(loss, rel=0.12)
    if scorer.explained:
        np.testing.assert_allclose(scorer.explain(new).sum(axis=2).T, scorer.score(new).margins, atol=1e-9)


def test_a_boosted_export_holds_the_calibration_and_a_forests_says_that_it_does_not():
    x = np.random.default_rng(0).normal(size=(400, 2))
    rows = columns_of(x, x[:, 0] + np.sin(99 * x[:, 1]) > 0)
    model, _ = fit(rows, calibrate=True, n_estimators=5)
    from_onnx = onnxruntime.InferenceSession(export_model(model, "onnx").content).run(None, {"features": x})[0]
    np.testing.assert_allclose(from_onnx[:, 1], predict(model, rows), atol=1e-12)
    (note,) = export_model(fit(rows, learner="forest", calibrate=True, n_estimators=2)[0], "onnx").notes
    assert "cannot hold the calibration" in note


def test_calibration_gives_probabilities_to_a_model_that_only_ranks():
    rows = customers_for("churn", 300, finite=True)
    model, _ = fit(rows, learner="svm", rank=10, calibrate=True, validation_fraction=0.5, threshold=0.3)
    model = load_model(model.to_bytes())
    assert predict(model, rows) == pytest.approx(special.expit(margins_of(model, rows)[0]))


@pytest.mark.parametrize("metric", ["f1", "accuracy", "balanced_accuracy"])
def test_the_chosen_threshold_is_the_best_of_all(metric):
    random = np.random.default_rng(0)
    probabilities, weights = random.beta(1, 4, 300).round(2), random.random(300)
    targets = random.random(300) < probabilities

    def score(threshold):
        return getattr(metrics, f"{metric}_score")(targets, probabilities >= threshold, sample_weight=weights)

    chosen = choose_threshold(probabilities, targets * 1.0, weights, metric)
    assert score(chosen) == pytest.approx(max(map(score, [*np.unique(probabilities), 1])))


def test_the_model_keeps_the_chosen_threshold_and_the_jobs_metrics_use_it():
    rows, validation = customers_for("churn", 500), customers_for("churn", 500, seed=1)
    model, report = fit(rows, validation=validation, tune_threshold="f1", n_estimators=5)
    evaluated = Scorer(load_model(model.to_bytes())).evaluate([all_rows(table_of(validation))]).metrics
    assert report.metrics.validation == pytest.approx(evaluated)
    assert evaluated["f1"] > fit(rows, validation=validation, n_estimators=5)[1].metrics.validation["f1"]
    assert fit(rows, validation=validation, start=model, threshold=0.2, n_estimators=1)[0].threshold == 0.2


def test_too_many_rows_are_sampled_for_calibration_and_refused_for_a_file(monkeypatch):
    monkeypatch.setattr(predictions, "MOST_PREDICTIONS", 300)
    rows = customers_for("churn", 600)
    one, other = (fit(rows, calibrate=True, n_estimators=2, shard_rows=size) for size in (600, 70))
    assert one[0].to_bytes() == other[0].to_bytes()
    assert "a sample of about 50.0% of the rows" in one[1].notes[-1]
    with pytest.raises(Exception, match="a job keeps at most"):
        fit(rows, cv=2, held_out_predictions=True)


@pytest.mark.parametrize(
    ("label", "settings", "message"),
    [
        ("spend", {"calibrate": True}, "calibrate needs classes, or boosting with loss=quantile"),
        ("tier", {"tune_threshold": "f1"}, "tune_threshold needs two classes"),
        ("churn", {"tune_threshold": "f1", "threshold": 0.3}, "give threshold or tune_threshold, not both"),
        ("spend", {"loss": "quantile", "quantile_alpha": [0.1, 0.1]}, "from 1 to 99 different levels"),
        ("spend", {"loss": "quantile", "quantile_alpha": [10, 90]}, "above 0 and below 1"),
        ("spend", {"loss": "quantile", "quantile_alpha": "0.1,0.9"}, r"JSON such as \[0.1,0.5,0.9\]"),
        ("spend", {"quantile_alpha": LEVELS}, "quantile_alpha needs loss=quantile"),
    ],
)
def test_a_wrong_combination_names_its_cause(label, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        fit(customers_for(label, 200), **settings)
