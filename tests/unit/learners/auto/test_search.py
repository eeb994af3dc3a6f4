"""`--search`, against the plain jobs that its trials stand for."""

import numpy as np
import pytest

from shardfit.errors import InvalidInputError
from shardfit.learners.auto.space import list_points
from shardfit.messages.codec import encode, validate
from shardfit.messages.jobs import SearchRange, TrainingSpec
from tests.support.data import columns_of, customers_for, fit, queries

CHURN = customers_for("churn", 300, finite=True)
SPEND = customers_for("spend", 300, finite=True)
GRIDS = {
    "boosting": (CHURN, {"early_stopping_rounds": 3}, "max_depth", [1, 5], "logloss"),
    "adjusted": (CHURN, {"n_estimators": 5, "calibrate": True, "tune_threshold": "f1"}, "max_depth", [2], "logloss"),
    "class weights": (CHURN, {"n_estimators": 5}, "scale_pos_weight", [9, 1], "logloss"),
    "forest": (SPEND, {"learner": "forest", "n_estimators": 5}, "min_samples_leaf", [1, 10], "rmse"),
    "linear": (CHURN, {"learner": "linear"}, "C", [1e-4, 1], "logloss"),
    "SVM": (CHURN, {"learner": "svm", "rank": 20}, "C", [1e-3, 1], "accuracy"),
    "quantile": (SPEND, {"n_estimators": 5, "loss": "quantile"}, "learning_rate", [0.01, 0.5], "pinball"),
    "losses": (SPEND, {"n_estimators": 5}, "loss", ["huber", "squared"], "rmse"),
    "ranking": (queries(30), {"loss": "lambdarank", "group": "query"}, "n_estimators", [1, 8], "ndcg"),
}


@pytest.mark.parametrize("case", GRIDS)
def test_a_grid_gives_the_model_of_its_best_plain_job(case):
    columns, given, name, values, metric = GRIDS[case]
    model, report = fit(columns, search={name: values}, cv=3, **given)
    plain = [fit(columns, cv=3, **given, **{name: value}) for value in values]
    scores = [own.metrics.cross_validation[metric] for _, own in plain]
    best, best_report = plain[(np.argmax if metric in ("accuracy", "ndcg") else np.argmin)(scores)]
    assert (model.learner, model.params, model.calibration) == (best.learner, best.params, best.calibration)
    assert (encode(model.parameters), report.best_iteration) == (encode(best.parameters), best_report.best_iteration)
    assert model.leaderboard.metric == metric
    if case != "adjusted":
        assert sorted(trial.score for trial in model.leaderboard.trials) == sorted(scores)


def test_the_estimate_is_not_flattered_by_the_choice():
    best, estimates = [], []
    for seed in range(5):
        columns = columns_of(np.random.default_rng(seed).normal(size=(100, 10)), np.arange(100) % 2)
        space = {"colsample_bytree": {"low": 0.1, "high": 0.9}, "max_depth": {"low": 1, "high": 4}}
        leaderboard = fit(columns, search=space, effort="quick", n_estimators=2, eval_metric="auc")[0].leaderboard
        best.append(leaderboard.trials[0].score)
        estimates.append(leaderboard.estimate)
    assert np.mean(estimates) < 0.52 < np.mean(best)


def test_ranges_are_covered_evenly_and_by_the_seed_alone():
    space = {"a": SearchRange(low=1, high=8), "b": SearchRange(low=1e-8, high=1.0, log=True), "c": ["x", "y"]}
    points = list_points(space, {}, "quick", 0)
    assert sorted(point["a"] for point in points) == list(range(1, 9))
    assert sorted(np.floor(np.log10(point["b"])) for point in points) == list(range(-8, 0))
    assert [point["c"] for point in points].count("x") == 4
    assert points == list_points(dict(reversed(space.items())), {}, "quick", 0) != list_points(space, {}, "quick", 1)


def test_a_range_from_0_to_1_is_of_shares():
    assert all(0 < point["a"] < 1 for point in list_points({"a": SearchRange(low=0, high=1)}, {}, "quick", 0))


def test_a_grid_too_large_to_list_is_sampled():
    assert len(list_points({name: list(range(100)) for name in "abcdef"}, {}, "standard", 0)) == 24


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"search": {"depth": [1]}}, "unknown setting 'depth'"),
        ({"search": {"max_depth": [1, 99]}}, "max_depth"),
        ({"search": {"max_depth": []}}, "at least 1"),
        ({"search": {"max_depth": 3}}, "list"),
        ({"search": {"max_depth": {"low": 3, "high": 1}}}, "low is above high"),
        ({"search": {"gamma": {"low": 0, "high": 1, "log": True}}}, "log needs a low above 0"),
        ({"search": {"max_depth": {"min": 1, "max": 3}}}, "unknown setting 'min'"),
        ({"search": {"quantile_alpha": [0.1, 0.5]}}, "must be the same in all trials"),
        ({"search": {"max_depth": [1]}, "params": {"eval_metric": "mae"}}, "does not fit the task"),
        ({"search": {"seed": [1, 2]}}, "must be the same in all trials"),
        ({"search": {"max_depth": [1]}, "params": {"max_depth": 2}}, "also given as a setting"),
        ({"search": {"loss": ["squared", "log_loss"]}, "label": "age"}, "another task"),
    ],
)
def test_a_wrong_space_is_refused_with_its_cause(fields, message):
    with pytest.raises(InvalidInputError, match=message):  # noqa: PT012
        spec = validate(TrainingSpec, {"label": "y"} | fields)
        fit(CHURN | {"age": CHURN["age"] // 30}, spec.label, search=spec.search, **spec.params)
