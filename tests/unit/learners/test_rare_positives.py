import numpy as np
import pytest
from sklearn import metrics

from shardfit.errors import InvalidInputError
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.messages.jobs import CONFUSION
from tests.support.data import all_rows, customers_for, fit, payments, predict, table_of

LEARNERS = [
    {"n_estimators": 20},
    {"learner": "forest", "n_estimators": 10, "max_depth": 5},
    {"learner": "linear"},
    {"learner": "svm", "rank": 30, "probability": True},
]


def oracle(truth, chances, threshold, weights=None):
    flagged, weighed = chances >= threshold, {"sample_weight": weights}
    ranking = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
    counting = {name: getattr(metrics, f"{name}_score") for name in ("accuracy", "precision", "recall", "f1")}
    exact = {name: score(truth, flagged, **weighed) for name, score in counting.items()}
    exact |= zip(CONFUSION, metrics.confusion_matrix(truth, flagged, **weighed).ravel(), strict=True)
    return {name: score(truth, chances, **weighed) for name, score in ranking.items()}, exact


@pytest.mark.parametrize("settings", LEARNERS, ids=lambda settings: settings.get("learner", "gbt"))
def test_the_metrics_at_the_models_threshold_are_scikit_learns(settings):
    train, held_out = (customers_for("churn", 2000, seed, finite=True) for seed in (0, 1))
    model, report = fit(train, validation=held_out, positive="no", threshold=0.3, shard_rows=700, **settings)
    model, rows = load_model(model.to_bytes()), all_rows(table_of(held_out))
    truth, chances = np.array(held_out["y"]) == "no", predict(model, held_out)
    ranked, exact = oracle(truth, chances, 0.3)
    assert (model.task.classes, ranked["auc"] > 0.7) == (["yes", "no"], True)
    assert (Scorer(model).score(rows).predictions == (chances >= 0.3)).all()
    evaluated = Scorer(model).evaluate([rows]).metrics
    assert {name: evaluated[name] for name in ranked | exact} == pytest.approx(ranked | exact, rel=1e-12)
    assert {name: report.metrics.validation[name] for name in evaluated} == pytest.approx(evaluated, rel=1e-12)


def test_the_bands_that_rank_many_rows_come_close(monkeypatch):
    monkeypatch.setattr("shardfit.learners.metrics.evaluator.MOST_RANKED_ROWS", 0)
    held_out = customers_for("churn", 2000, 1)
    model, report = fit(customers_for("churn", 2000), validation=held_out, n_estimators=20, shard_rows=700)
    ranked = oracle(np.array(held_out["y"]) == "yes", predict(model, held_out), 0.5)[0]
    assert {name: report.metrics.validation[name] for name in ranked} == pytest.approx(ranked, abs=1e-3)


def test_a_jobs_metrics_are_weighted():
    held_out = customers_for("churn", 1000, 1) | {"w": np.random.default_rng(0).random(1000)}
    model, report = fit(
        customers_for("churn", 1000) | {"w": np.ones(1000)}, validation=held_out, weight="w", n_estimators=9
    )
    ranked, exact = oracle(np.array(held_out["y"]) == "yes", predict(model, held_out), 0.5, held_out["w"])
    assert {name: report.metrics.validation[name] for name in ranked | exact} == pytest.approx(ranked | exact, rel=1e-9)


@pytest.mark.parametrize(("metric", "name"), [("aucpr", "average_precision"), ("f1", "f1"), ("logloss", "logloss")])
def test_early_stopping_keeps_the_best_iteration_by_eval_metric(metric, name):
    settings = {"eval_metric": metric, "early_stopping_rounds": 6, "learning_rate": 0.5}
    model, report = fit(customers_for("churn", 800), validation=customers_for("churn", 800, 1), **settings)
    curve = [iteration.metrics.validation[name] for iteration in report.iterations]
    best = 1 + (np.argmin if name == "logloss" else np.argmax)(curve)
    assert (report.best_iteration, model.parameters.iterations, len(curve)) == (best, best, best + 6)


@pytest.mark.parametrize(
    ("values", "given", "classes"), [(np.array([-1, 1]), "-1.0", ["1", "-1"]), (np.array([0, 1]), 1, ["0", "1"])]
)
def test_the_positive_class_is_found_by_its_value(values, given, classes):
    columns = {"x": np.arange(40.0), "y": np.repeat(values, 20)}
    model = fit(columns, positive=given, n_estimators=20)[0]
    assert model.task.classes == classes
    assert [one.prediction for one in Scorer(model).score_records([{"x": 0}, {"x": 39}])[0]] == values.tolist()


def test_notes_on_a_common_positive_class_and_on_class_weights():
    def notes(**settings):
        return " ".join(fit(payments(5000), "outcome", n_estimators=1, **settings)[1].notes)

    assert "give --positive 'fraud'" in notes()
    assert "--positive" not in notes(positive="fraud")
    assert "uncalibrated" not in notes()
    assert "uncalibrated" in notes(class_weight="balanced")
    assert "uncalibrated" in notes(positive="fraud", scale_pos_weight=50)


@pytest.mark.parametrize(
    ("label", "settings", "message"),
    [
        ("churn", {"positive": "Yes"}, "choose from 'no', 'yes'"),
        ("tier", {"positive": "gold"}, "positive needs two classes, and the task has 3"),
        ("spend", {"threshold": 0.2}, "threshold needs two classes"),
        ("churn", {"threshold": 1.5}, "less than 1"),
        ("churn", {"threshold": 0.2, "learner": "svm"}, "threshold needs probabilities"),
        ("spend", {"eval_metric": "auc"}, "use 'rmse', 'mae', 'r2'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(label, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        fit(customers_for(label, 100, finite=True), **settings)


@pytest.mark.parametrize("settings", LEARNERS, ids=lambda settings: settings.get("learner", "gbt"))
def test_unseen_categories_and_missing_values_are_counted(settings):
    scorer = Scorer(fit(customers_for("churn", 1000, finite=True), **settings)[0])
    row = {"age": 30, "income": 1e4, "city": "city 3", "noise": 0}
    gaps = scorer.score_records(
        [row, row | {"city": "Atlantis"}, row | {"city": "Atlantis", "age": None}, row | {"city": None}]
    )[1].gaps
    assert (gaps.unseen, gaps.missing) == ({"city": 2}, {"age": 1, "city": 1})
