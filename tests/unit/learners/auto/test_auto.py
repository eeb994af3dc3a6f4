"""`--learner auto`: its blend, its estimate, and what it respects."""

import json
from functools import cache
from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import shardfit
from shardfit.compute.threads import thread_pool
from shardfit.errors import InvalidInputError
from shardfit.learners.auto import portfolio, trials
from shardfit.learners.auto.predictor import predictor_for
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.local import plan_locally, train_locally
from shardfit.training.planning import search
from tests.support.data import all_rows, columns_of, customers_for, fit, predict, read_table, table_of, write_libsvm


def auto(columns, **params):
    return fit(columns, learner="auto", **{"effort": "quick"} | params)


def public(model):
    return shardfit.Model(model.to_bytes())


@cache
def trained(label):
    return auto(customers_for(label, 300, finite=True), effort="standard", cv=3, held_out_predictions=True)


@pytest.mark.system
@pytest.mark.parametrize(("label", "metric"), [("churn", "logloss"), ("tier", "logloss"), ("spend", "rmse")])
def test_it_beats_boosting_and_its_estimate_holds_on_new_rows(label, metric):
    model, report = trained(label)
    fresh = [all_rows(table_of(customers_for(label, 5000, seed=1, finite=True)))]
    found = Scorer(model).evaluate(fresh).metrics[metric]
    assert found < 0.95 * Scorer(fit(customers_for(label, 300, finite=True))[0]).evaluate(fresh).metrics[metric]
    assert model.leaderboard.estimate == report.metrics.cross_validation[metric] == pytest.approx(found, rel=0.15)
    assert {trial.learner for trial in model.leaderboard.trials} == {"gbt", "forest", "linear", "svm"}
    assert sum(trial.weight for trial in model.leaderboard.trials) == pytest.approx(1)
    assert load_model(model.to_bytes()).to_bytes() == model.to_bytes()


def test_the_held_out_predictions_are_those_behind_the_estimate():
    model, report = trained("churn")
    table = report.held_out_predictions.columns
    folds, labels, chances = table["fold"].values, table["label"].codes, table["p_yes"].values
    by_fold = [log_loss(labels[folds == fold], chances[folds == fold]) for fold in (1, 2, 3)]
    assert model.leaderboard.estimate == pytest.approx(np.mean(by_fold))


def test_a_blends_margins_are_the_weighted_mean_of_its_members():
    model, _ = trained("tier")
    rows = all_rows(table_of(customers_for("tier", 20, seed=2, finite=True)))
    expected = 0
    for member in model.parameters.members:
        own = predictor_for(member.learner, member.parameters, None, model.task).margins(rows)
        own = np.log(own + 0.002) if member.learner == "forest" else own
        expected += member.weight * (member.calibration.slope * own + np.c_[member.calibration.shifts])
    np.testing.assert_allclose(Scorer(model).score(rows).margins, expected, atol=1e-12)


@pytest.mark.parametrize("label", ["churn", "tier", "spend"])
def test_contributions_add_up_and_name_the_columns_that_matter(label):
    model = public(trained(label)[0])
    rows = pd.DataFrame(customers_for(label, 50, seed=3, finite=True))
    by_feature, bias = model.explain(rows)
    np.testing.assert_allclose(bias + sum(by_feature.values()), model.decision_function(rows), atol=1e-9)
    assert np.std(by_feature["age"]) > 3 * np.std(by_feature["noise"])


@pytest.mark.system
def test_sparse_rows_are_learned_and_explained(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 6)).round().clip(0)
    path = write_libsvm(tmp_path / "rows.libsvm", x @ [3, -2, 1, 0, 0, 0], x)
    spec = TrainingSpec(learner="auto", params={"effort": "quick", "task": "regression"})
    model = public(train_locally(spec, read_table(path))[0])
    by_feature, _ = model.explain(path)
    assert model.leaderboard["trials"][0]["learner"] == "linear"
    np.testing.assert_allclose(np.polyfit(x[:, 1], by_feature["f2"], 1)[0], -2, rtol=0.05)


@pytest.mark.system
@pytest.mark.parametrize("classes", [2, 0])
def test_on_noise_the_estimate_is_no_better_than_chance(classes):
    gains = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        y = np.arange(150) % 2 if classes else random.normal(size=150)
        _, report = auto(columns_of(random.normal(size=(150, 20)), y))
        found = report.metrics.cross_validation
        gains.append(1 - found["logloss"] / np.log(2) if classes else found["r2"])
    assert np.mean(gains) <= 0


@pytest.mark.system
def test_groups_are_kept_apart_and_times_move_forward():
    random = np.random.default_rng(0)
    who = np.arange(400) // 10
    columns = {"mark": random.normal(size=40)[who], "who": who, "y": random.integers(0, 2, 40)[who]}
    assert auto(columns, features=["mark"])[1].metrics.cross_validation["auc"] > 0.95
    assert auto(columns, features=["mark"], group="who")[1].metrics.cross_validation["auc"] < 0.7
    table = auto(columns, features=["mark"], time="who", cv=3, held_out_predictions=True)[1].held_out_predictions
    assert table.columns["row"].values.tolist() == list(range(101, 401))


@pytest.mark.parametrize("settings", [{"learner": "auto", "effort": "quick"}, {"calibrate": True, "n_estimators": 30}])
@pytest.mark.parametrize("period", [range(510, 600), range(90)])
def test_a_class_that_only_one_period_has_is_not_calibrated_out_of_place(settings, period):
    random = np.random.default_rng(0)
    x, z = random.normal(size=600), np.isin(np.arange(600), period) * random.integers(0, 2, 600)
    y = np.where(z, "c", np.where(x + random.normal(size=600) > 0, "a", "b")).tolist()
    columns = {"x": x, "z": z, "t": np.arange(600), "y": y}
    model, report = fit(columns, features=["x", "z"], time="t", cv=4, **settings)
    assert ((predict(model, columns).argmax(axis=1) == 2) == z).mean() > 0.99
    assert any("rows of 'c' are predicted by a model that had no row" in note for note in report.notes) == bool(
        period[0]
    )


def test_validation_data_must_be_later_and_a_bad_row_of_it_loses_no_search():
    columns = {"t": np.arange(100.0), "x": np.arange(100.0) % 7, "y": np.arange(100.0) % 7}
    with pytest.raises(InvalidInputError, match="no later than the last training row"):
        auto(columns, time="t", validation=columns)
    _, report = auto(columns, validation=columns | {"y": np.full(100, np.inf)})
    assert "The validation data could not be measured: row 1" in report.warnings[-1]


def test_monotone_constraints_hold_for_the_whole_blend():
    x = np.linspace(0, 6, 300)
    model, _ = auto({"x": x, "y": x + 2 * np.sin(3 * x)}, monotone_constraints={"x": 1})
    assert (np.diff(predict(model, {"x": x})) >= 0).all()


def test_predictions_are_in_proportion_to_the_exposure():
    columns = customers_for("visits", 300, finite=True) | {"years": np.arange(300) % 4 + 1.0}
    model, _ = auto(columns, exposure="years")
    assert model.leaderboard.metric == "deviance"
    np.testing.assert_allclose(predict(model, columns | {"years": 3 * columns["years"]}), 3 * predict(model, columns))


def test_weights_and_class_weights_are_not_calibrated_away():
    columns = customers_for("churn", 400, finite=True)
    plain = predict(auto(columns)[0], columns).mean()
    weights = np.where(np.array(columns["y"]) == "yes", 5.0, 1.0)
    by_row = predict(auto(columns | {"w": weights}, weight="w")[0], columns).mean()
    by_class = predict(auto(columns, class_weight={"yes": 5})[0], columns).mean()
    assert by_class == pytest.approx(by_row, abs=0.03)
    assert by_class > plain + 0.15


def test_eval_metric_orders_the_leaderboard_and_validation_data_only_measures():
    columns, validation = (customers_for("churn", 300, seed, finite=True) for seed in (0, 1))
    model, report = auto(columns, validation=validation, eval_metric="roc_auc", tune_threshold="f1")
    scores = [trial.score for trial in model.leaderboard.trials]
    assert (model.leaderboard.metric, scores) == ("auc", sorted(scores, reverse=True))
    assert report.metrics.validation["auc"] == pytest.approx(roc_auc_score(validation["y"], predict(model, validation)))
    assert report.metrics.validation == Scorer(model).evaluate([all_rows(table_of(validation))]).metrics
    assert model.to_bytes() == auto(columns, eval_metric="auc", tune_threshold="f1")[0].to_bytes()


@pytest.mark.parametrize("label", ["tier", "spend"])
def test_a_blend_of_trees_exports_and_others_say_why_not(label, tmp_path):
    columns = customers_for(label, 300, finite=True)
    rows = pd.DataFrame(columns).drop(columns=["city", "y"])
    model = public(auto(columns, keep="trees", ignore=["city"], calibrate=label == "tier")[0])
    model.export("onnx", path := tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {session.get_inputs()[0].name: rows.to_numpy(np.float64)})[-1]
    expected = model.decision_function(rows)
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-5)
    with pytest.raises(InvalidInputError, match="keep=trees"):
        public(trained(label)[0]).export("onnx", path)


def test_keep_best_has_one_member():
    model, _ = auto(customers_for("churn", 200, finite=True), keep="best")
    assert [member.weight for member in model.parameters.members] == [1]


def test_a_trial_that_fails_is_reported_and_passed_over():
    model, report = auto(customers_for("churn", 300))  # a linear model refuses its infinities
    (failed,) = [trial for trial in model.leaderboard.trials if trial.score is None]
    assert (failed.learner, failed.weight) == ("linear", 0)
    assert "'income' is inf" in failed.detail
    assert any(f"trial(s) {failed.number}, which failed" in note for note in report.notes)


def test_the_followers_of_a_weak_probe_are_dropped():
    x = np.random.default_rng(0).normal(size=(200, 5))
    model, _ = auto(columns_of(x, x.sum(axis=1)), effort="standard", cv=2)
    assert any(one.learner == "gbt" and "dropped" in (one.detail or "") for one in model.leaderboard.trials)


def test_a_time_limit_gives_the_best_so_far_and_says_so():
    model, report = auto(customers_for("churn", 200, finite=True), time_limit=1e-9)
    assert [trial.detail for trial in model.leaderboard.trials].count(None) == 1
    assert "another run may give another model" in report.warnings[-1]


def test_threads_change_no_byte():
    columns = customers_for("tier", 200, finite=True)
    with thread_pool(3):
        threaded = auto(columns)[0].to_bytes()
    assert threaded == auto(columns)[0].to_bytes()


def test_large_data_has_one_holdout_and_sampled_splits():
    columns = customers_for("churn", 1000, finite=True)
    with (
        mock.patch.object(search, "MOST_FOLDED_ROWS", 500),
        mock.patch.object(portfolio, "MOST_FOLDED_ROWS", 500),
        mock.patch.object(trials, "MOST_FOLDED_ROWS", 500),
    ):
        model, report = auto(columns)
    assert len(report.folds) == 1
    assert {one.params["sampling_method"] for one in model.leaderboard.trials if one.learner == "gbt"} == {
        "gradient_based"
    }
    assert report.metrics.cross_validation["auc"] > 0.75


def test_rows_too_many_to_hold_give_the_same_model_on_a_cluster(shared_cluster):
    columns = customers_for("tier", 300, finite=True)
    given = {"label": "y", "search": {"max_depth": [1, 2]}, "n_estimators": 3, "calibrate": True}
    with (
        mock.patch("shardfit.learners.auto.rows.MOST_HELD_CELLS", 0),
        mock.patch("shardfit.learners.auto.shard_half.MOST_HELD_CELLS", 0),
        shardfit.Client(shared_cluster.url) as client,
    ):
        found = client.train(pd.DataFrame(columns), placement="spread", **given).wait(progress=False)
    assert found.leaderboard == fit(columns, **given)[0].leaderboard.model_dump()


def test_boosting_all_folds_at_once_grows_the_trees_of_a_plain_job():
    columns = customers_for("tier", 300)
    plan = plan_locally(TrainingSpec(learner="auto", label="y", params={"effort": "quick"}), table := table_of(columns))
    plan.trials[0].params |= {"colsample_bynode": 1.0, "subsample": None, "extra_trees": False}
    rows = trials.SharedRows(plan, lambda names, span: all_rows(table), lambda arrays: list(arrays))
    run = trials.run_trial(plan, 0, rows)
    with pytest.raises(StopIteration) as end:  # noqa: PT012
        while True:
            next(run)
    together = end.value.value
    settings = {"n_estimators": together.iterations, "early_stopping_rounds": None, "cv": None}
    alone = fit(columns, **plan.trials[0].params | settings)[0]
    margins = [
        predictor_for("gbt", one.parameters, None, plan.task).margins(all_rows(table)) for one in (together, alone)
    ]
    np.testing.assert_allclose(*margins, atol=1e-6)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_depth": 3}, "auto chooses that itself"),
        ({"effort": "most"}, "'quick', 'standard' or 'thorough'"),
        ({"eval_metric": "rmse"}, "does not fit the task"),
        ({"search": {"effort": ["quick"]}}, "name another learner"),
        ({"monotone_constraints": {"city": 1}}, "not a feature of numbers"),
        ({"label": "once"}, "every row of class 'a' was held out"),
        ({"features": ["same"]}, "every trial failed, the first because nothing to learn from"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(params, message):
    with pytest.raises(InvalidInputError, match=message):
        auto(customers_for("churn", 50) | {"same": np.ones(50), "once": ["a", *"b" * 49]}, **params)


def test_a_damaged_blend_is_refused():
    fields = json.loads(trained("tier")[0].to_bytes())
    fields["parameters"]["members"][0]["calibration"]["shifts"].pop()
    with pytest.raises(InvalidInputError, match="damaged"):
        load_model(json.dumps(fields).encode())
