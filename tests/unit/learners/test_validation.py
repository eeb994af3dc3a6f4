"""Weights, held-out rows, folds, early stopping, and going on from a model."""

from unittest import mock

import numpy as np
import pytest
from sklearn import metrics

from shardfit.errors import InvalidInputError
from shardfit.learners.registry import load_model
from shardfit.learners.trees.binning.bin_rows import bin_table
from tests.support.data import customers_for, fit, held_out_folds, predict

both_learners = pytest.mark.parametrize("learner", ["gbt", "forest"])


def same_trees(one, other):
    return one.parameters.model_dump_json() == other.parameters.model_dump_json()


@both_learners
@pytest.mark.parametrize("balanced", [False, True])
def test_class_weights_are_row_weights(learner, balanced):
    rows = customers_for("tier", 600)
    factors = {name: 200 / rows["y"].count(name) for name in set(rows["y"])} if balanced else {"gold": 4.0}
    weighted, _ = fit(
        rows | {"w": np.array([factors.get(y, 1) for y in rows["y"]])}, weight="w", learner=learner, n_estimators=3
    )
    model, _ = fit(rows, learner=learner, n_estimators=3, class_weight="balanced" if balanced else factors)
    assert same_trees(model, weighted)
    assert not same_trees(model, fit(rows, learner=learner, n_estimators=3)[0])


def test_scale_pos_weight_weighs_the_second_class():
    rows = customers_for("churn", 300)
    assert same_trees(
        fit(rows, n_estimators=3, scale_pos_weight=3)[0], fit(rows, n_estimators=3, class_weight={"yes": 3})[0]
    )


def without(rows, held_out):
    return rows | {"y": np.where(held_out, np.nan, rows["y"])}


@both_learners
def test_a_validation_fraction_is_scored_and_never_learned_from(learner):
    rows = customers_for("spend", 1000)
    held_out = held_out_folds(rows, validation_fraction=0.25, seed=5) == 0
    settings = {"learner": learner, "n_estimators": 4, "seed": 5}
    model, report = fit(rows, validation_fraction=0.25, shard_rows=300, **settings)
    assert report.rows == (~held_out).sum() == 750
    assert same_trees(model, fit(without(rows, held_out), **settings)[0])
    assert report.metrics.validation["mae"] == pytest.approx(abs(predict(model, rows) - rows["y"])[held_out].mean())
    assert report.notes == []


@both_learners
def test_cross_validation_bins_each_shard_once(learner):
    with mock.patch("shardfit.learners.trees.worker.shard.bin_table", wraps=bin_table) as binning:
        fit(customers_for("spend", 600), learner=learner, cv=3, shard_rows=250, n_estimators=1)
    assert binning.call_count == 3


@both_learners
def test_cross_validation_scores_each_fold_and_then_learns_from_all_rows(learner):
    rows = customers_for("spend", 600)
    # The folds share their bins. With few values, a job on one fold's rows chooses the same.
    rows |= {"age": rows["age"] // 10, "income": (rows["income"] > 2e4) * 1.0, "noise": np.sign(rows["noise"])}
    folds = held_out_folds(rows, cv=3)
    settings = {"learner": learner, "n_estimators": 3}
    model, report = fit(rows, cv=3, shard_rows=250, **settings)
    errors = [
        abs(predict(fit(without(rows, folds == fold), **settings)[0], rows) - rows["y"])[folds == fold].mean()
        for fold in range(3)
    ]
    assert [fold.validation["mae"] for fold in report.folds] == pytest.approx(errors)
    assert report.metrics.cross_validation["mae"] == pytest.approx(np.mean(errors))
    assert report.metrics.cross_validation_std["mae"] == pytest.approx(np.std(errors, ddof=1))
    assert same_trees(model, fit(rows, **settings)[0])
    assert report.rows == 600
    assert list(dict.fromkeys(one.fold for one in report.iterations)) == [1, 2, 3, None]


@pytest.mark.parametrize("label", ["churn", "tier"])
def test_early_stopping_keeps_the_best_iteration(label):
    rows, held_out = customers_for(label, 500), customers_for(label, 500, seed=1)
    model, report = fit(rows, validation=held_out, n_estimators=500, early_stopping_rounds=5)
    losses = [one.metrics.validation["logloss"] for one in report.iterations]
    assert report.best_iteration == np.argmin(losses) + 1 == len(losses) - 5
    assert same_trees(model, fit(rows, n_estimators=report.best_iteration)[0])
    loss = metrics.log_loss(held_out["y"], predict(model, held_out))
    assert report.metrics.validation["logloss"] == pytest.approx(loss) == min(losses)


def test_folds_that_stop_early_set_the_length_of_the_model():
    model, report = fit(customers_for("churn", 500), cv=2, n_estimators=500, early_stopping_rounds=3)
    ends = [max(one.number for one in report.iterations if one.fold == fold) - 3 for fold in (1, 2)]
    assert model.parameters.iterations == report.best_iteration == np.ceil(np.mean(ends))


@pytest.mark.parametrize(
    ("label", "settings"),
    [
        ("churn", {}),
        ("tier", {"subsample": 0.7, "colsample_bynode": 0.5, "max_depth": 3}),
        ("spend", {"loss": "huber", "max_leaves": 6, "validation_fraction": 0.2}),
        ("visits", {"loss": "poisson", "max_depth": 2, "monotone_constraints": {"age": 1}}),
    ],
)
def test_fifty_trees_and_fifty_more_are_a_hundred(label, settings):
    rows = customers_for(label, 500)
    start = load_model(fit(rows, n_estimators=50, **settings)[0].to_bytes())
    model, report = fit(rows, start=start, n_estimators=50, shard_rows=260)
    assert model.to_bytes() == fit(rows, n_estimators=100, **settings)[0].to_bytes()
    assert [one.number for one in report.iterations] == list(range(51, 101))


def test_an_inherited_validation_fraction_is_named_and_can_be_dropped():
    rows = customers_for("spend", 200)
    start, _ = fit(rows, n_estimators=1, validation_fraction=0.2)
    with pytest.raises(InvalidInputError, match="set validation_fraction=null"):
        fit(rows, start=start, validation=rows)
    assert fit(rows, start=start, validation=rows, n_estimators=1, validation_fraction=None)[1].rows == 200


def test_a_model_goes_on_with_new_rows_categories_and_columns():
    start, _ = fit(customers_for("spend", 500), n_estimators=5)
    rows = customers_for("spend", 500, seed=1)
    rows["city"][:100], rows["y"][:100], rows["new"] = ["a new town"] * 100, 9, rows["y"] + rows["noise"]
    model, report = fit(rows, start=start, n_estimators=5)
    assert report.metrics.train["mae"] == pytest.approx(abs(predict(model, rows) - rows["y"]).mean())
    assert report.metrics.train["mae"] < 0.7 * abs(predict(start, rows) - rows["y"]).mean()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"cv": 3, "validation_fraction": 0.1}, "give only one of"),
        ({"validation_fraction": 1e-9}, "no row was drawn for validation"),
        ({"class_weight": {"Yes": 2}}, "class_weight names 'Yes': the classes are 'no', 'yes'"),
        ({"start": "gbt", "learner": "forest"}, "is of learner 'gbt'"),
        ({"start": "forest", "learner": "forest"}, "only boosted trees and online linear models can go on"),
        ({"start": "gbt", "monotone_constraints": {"age": 1}}, "splits on 'age' without this constraint"),
        ({"start": "gbt", "ignore": ["age"]}, r"needs the features 'age \(numeric\)'"),
    ],
)
def test_what_cannot_be_done_is_named(arguments, complaint):
    rows = customers_for("churn", 200)
    start = {"start": fit(rows, learner=arguments["start"], n_estimators=2)[0]} if "start" in arguments else {}
    with pytest.raises(InvalidInputError, match=complaint):
        fit(rows, **arguments | start)


@pytest.mark.parametrize("stopping", [{"n_estimators": 4}, {"learning_rate": 1, "early_stopping_rounds": 3}])
def test_many_validation_rows_get_a_rough_auc_on_the_way_and_an_exact_one_at_the_end(stopping):
    held_out = customers_for("churn", 6000, seed=1)
    model, report = fit(customers_for("churn", 3000), validation=held_out, shard_rows=2500, **stopping)
    labels, chances = np.array(held_out["y"]) == "yes", predict(model, held_out)
    assert model.parameters.iterations < len(report.iterations) or "n_estimators" in stopping
    assert report.metrics.validation["auc"] == pytest.approx(metrics.roc_auc_score(labels, chances), abs=1e-12)
    assert report.metrics.validation["logloss"] == pytest.approx(metrics.log_loss(labels, chances), abs=1e-12)
    first, _ = fit(customers_for("churn", 3000), **stopping | {"n_estimators": 1, "early_stopping_rounds": None})
    exact = metrics.roc_auc_score(labels, predict(first, held_out))
    assert report.iterations[0].metrics.validation["auc"] == pytest.approx(exact, abs=1e-3)


def test_stopping_by_auc_ranks_exactly_however_close_the_margins_are():
    held_out = customers_for("churn", 6000, seed=1)
    settings = {"learning_rate": 1e-6, "n_estimators": 2, "early_stopping_rounds": 5, "eval_metric": "auc"}
    _, report = fit(customers_for("churn", 3000), validation=held_out, **settings)
    assert report.iterations[0].metrics.validation["auc"] > 0.75
