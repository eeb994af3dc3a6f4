import numpy as np
import pytest
import xgboost
from sklearn import metrics

from shardfit.errors import InvalidInputError
from shardfit.learners import label_stats
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from shardfit.learners.trees.aggregator import node_queue
from tests.support.data import all_rows, columns_of, customers, fit, predict, table_of


@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror"])
def test_with_few_distinct_values_the_trees_are_xgboosts(objective):
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 20, (4000, 5)).astype(float), random.uniform(0.5, 2, 4000)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 200 - 0.5 + random.normal(size=4000)
    y = (y > 0) * 1.0 if objective == "binary:logistic" else y
    x[:, :2][random.random((4000, 2)) < 0.1] = np.nan
    settings = {"max_depth": 4, "learning_rate": 0.3, "reg_lambda": 2.0, "min_child_weight": 5.0}
    model, _ = fit(columns_of(x, y) | {"w": weights}, weight="w", n_estimators=15, **settings)
    start = {"objective": objective, "base_score": np.average(y, weights=weights)}
    peer = xgboost.train(settings | start, xgboost.DMatrix(x, y, weight=weights), 15)
    # XGBoost keeps gradients and leaves in float32.
    np.testing.assert_allclose(predict(model, columns_of(x)), peer.inplace_predict(x), atol=1e-5)


def test_reported_and_evaluated_metrics_are_scikit_learns():
    train, held_out = customers(3000), customers(1000, seed=1)
    model, report = fit(train, "churn", ignore=["spend"], validation=held_out, n_estimators=20, shard_rows=700)
    truth, chances = np.array(held_out["churn"]) == "yes", predict(model, held_out)
    expected = {
        "auc": metrics.roc_auc_score(truth, chances),
        "logloss": metrics.log_loss(truth, chances),
        "accuracy": metrics.accuracy_score(truth, chances > 0.5),
    }
    evaluated, reported = Scorer(model).evaluate([all_rows(table_of(held_out))]).metrics, report.iterations[-1].metrics
    assert {name: evaluated[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    assert {name: reported.validation[name] for name in expected} == pytest.approx(expected, rel=1e-10)
    shorter, _ = fit(train, "churn", ignore=["spend"], n_estimators=5)
    loss = metrics.log_loss(np.array(train["churn"]) == "yes", predict(shorter, train))
    assert report.iterations[4].metrics.train == pytest.approx({"logloss": loss}, rel=1e-10)


def test_weighted_regression_metrics_hold_far_from_zero():
    rows = customers(2000) | {"w": np.random.default_rng(0).random(2000)}
    rows["spend"] += 1e9
    model, report = fit(rows, "spend", ignore=["churn"], weight="w", n_estimators=20)
    scored = rows["spend"], predict(model, rows)
    oracles = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    expected = {name: oracle(*scored, sample_weight=rows["w"]) for name, oracle in oracles.items()}
    assert report.iterations[-1].metrics.train == pytest.approx(expected, rel=1e-9)
    assert expected["r2"] > 0.6


@pytest.mark.parametrize("label", ["churn", "spend"])
def test_shard_size_changes_no_byte_even_when_rows_are_sampled(label, monkeypatch):
    monkeypatch.setattr(label_stats, "_SAMPLE_ROWS", 500)
    rows = customers(1500) | {"w": np.random.default_rng(0).lognormal(0, 3, 1500)}
    files = {fit(rows, label, weight="w", shard_rows=size, n_estimators=5)[0].to_bytes() for size in (7, 499, 1500)}
    assert len(files) == 1


def test_a_level_that_takes_several_rounds_gives_the_same_predictions(monkeypatch):
    rows = customers(3000)
    whole = predict(fit(rows, "spend", n_estimators=3, max_depth=9)[0], rows)
    monkeypatch.setattr(node_queue, "_ROUND_BYTES", 30_000)
    assert predict(fit(rows, "spend", n_estimators=3, max_depth=9)[0], rows).tolist() == whole.tolist()


def test_rows_sorted_by_label_give_the_same_model():
    rows = {name: customers(1000)[name] for name in ("age", "income", "spend")}
    rows["y"] = (rows.pop("spend") > 0) * 1.0
    order = np.argsort(rows["y"])
    models = [fit(one, shard_rows=100, n_estimators=5)[0] for one in (rows, {k: v[order] for k, v in rows.items()})]
    assert models[0].to_bytes() == models[1].to_bytes()


@pytest.mark.parametrize(
    "values", [(20180130, 20180131), (1.0, np.nextafter(1, 2)), (5, np.inf), (-np.inf, -1e308), (3, np.nan)]
)
def test_neighbouring_values_are_split_exactly_after_saving(values):
    rows = {"x": np.tile(np.array(values, float), 50), "y": np.tile([0.0, 1.0], 50)}
    model = load_model(fit(rows, n_estimators=10)[0].to_bytes())
    assert ((predict(model, rows) > 0.5) == rows["y"]).all()


@pytest.mark.parametrize("like", [0.0, 9.0])
def test_missing_values_go_the_way_that_fits_them(like):
    x = np.tile([*range(10), np.nan], 30)
    model, _ = fit({"x": x, "y": (np.nan_to_num(x, nan=like) > 4) * 1.0}, n_estimators=1, max_depth=1)
    assert len(set(predict(model, {"x": np.array([like, np.nan])}))) == 1


def test_one_split_parts_any_set_of_categories_and_unseen_ones_count_as_missing():
    letters = [*"abcdef", None] * 30
    rows = {"x": letters, "y": np.array([letter in ("a", "d", "f") for letter in letters], float)}
    model, _ = fit(rows, n_estimators=1, max_depth=1, learning_rate=1)
    assert ((predict(model, rows) > 0.5) == rows["y"]).all()
    assert len(set(predict(model, {"x": ["zebra", None, "b"]}))) == 1


def test_rows_of_weight_zero_or_without_a_label_have_no_influence():
    rows = {name: customers(900)[name] for name in ("age", "income", "noise", "spend")} | {"w": np.ones(900)}
    extra = {name: values * 3 for name, values in rows.items()}
    extra["w"][:500], extra["spend"][500:] = 0, np.nan
    more, report = fit({name: np.append(extra[name], rows[name]) for name in rows}, "spend", weight="w", n_estimators=5)
    assert more.to_bytes() == fit(rows, "spend", ignore=["w"], n_estimators=5)[0].to_bytes()
    assert (report.rows, report.notes) == (900, ["Left out for lack of a label: 400 training rows."])


def test_constant_and_empty_columns_are_mentioned_once():
    rows = customers(200) | {"same": np.ones(200), "none": np.full(200, np.nan), "word": ["a"] * 200}
    assert fit(rows, "churn", n_estimators=3)[1].notes == ["Not used, being constant or empty: 'same', 'none', 'word'."]


def test_one_huge_label_costs_no_more_accuracy_than_in_xgboost():
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 4))
    y = 1 + 0.1 * x[:, 0] + 0.05 * x[:, 1] * x[:, 2]
    x[0], y[0] = x[1], 1e9
    model, _ = fit(columns_of(x[:10_000], y[:10_000]), n_estimators=300)
    peer = xgboost.train({"max_depth": 6, "learning_rate": 0.1}, xgboost.DMatrix(x[:10_000], y[:10_000]), 300)
    ours, theirs = predict(model, columns_of(x[10_000:])), peer.inplace_predict(x[10_000:])
    assert np.median(abs(ours - y[10_000:])) <= 1.25 * np.median(abs(theirs - y[10_000:]))


@pytest.mark.parametrize("scale", [1e-100, 1e90])
def test_the_labels_scale_does_not_matter(scale):
    rows = customers(500)
    plain, scaled = (fit(rows | {"spend": rows["spend"] * by}, "spend", n_estimators=10)[0] for by in (1, scale))
    np.testing.assert_allclose(predict(scaled, rows) / scale, predict(plain, rows), atol=1e-9)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_perfect_fit_stays_finite_when_gradients_vanish(task):
    rows = {"x": np.arange(40.0), "y": (np.arange(40) > 19) * 1.0}
    model, _ = fit(rows, task=task, n_estimators=1000, learning_rate=1, reg_lambda=0, min_child_weight=0, max_depth=2)
    np.testing.assert_allclose(predict(load_model(model.to_bytes()), rows), rows["y"], atol=1e-9)


@pytest.mark.parametrize(
    ("columns", "arguments", "complaint"),
    [
        ({}, {"label": "yy"}, "label 'yy' is not a column: did you mean 'y'"),
        ({}, {"max_dept": 3}, "unknown setting 'max_dept': did you mean 'max_depth'"),
        ({}, {"lambda_l1": 1}, "unknown setting 'lambda_l1': use reg_alpha"),
        ({}, {"feature_fraction": 0.5}, "use colsample_bytree"),
        ({}, {"max_depth": -1}, "sets no limit, so give max_leaves too"),
        ({}, {"class_weight": {"1": -2}}, "^class_weight: use balanced, or JSON"),
        ({}, {"loss": "squared", "scale_pos_weight": 2}, "and the task is regression"),
        ({"y": list("abab")}, {"loss": "poisson"}, "loss='poisson' needs a numeric label"),
        ({}, {"n_estimators": 0}, "n_estimators=0: input should be greater than or equal to 1"),
        ({}, {"ignore": ["x"]}, "no column is left"),
        ({"x": np.ones(4)}, {}, "no feature has two different values"),
        ({"y": ["a"] * 4}, {}, "one class only, 'a'"),
        ({"y": np.ones(4)}, {}, "one class only, '1'"),
        ({"y": [None] * 4}, {}, "missing in every row"),
        ({"y": list("abab")}, {"task": "regression"}, "needs a numeric label"),
        ({"y": np.array([1, 2, np.inf, 3])}, {}, "row 3: column 'y' is inf"),
        ({"w": np.array([1, -2, 1, 1])}, {"weight": "w"}, "row 2: column 'w' is -2: a weight cannot be negative"),
        ({"w": np.array([1, np.nan, 1, 1])}, {"weight": "w"}, "row 2: column 'w' is missing"),
        ({"w": np.array([1, 0, 1, 0])}, {"weight": "w"}, "every row of class '1' has weight 0"),
        ({"w": np.zeros(4)}, {"weight": "w"}, "no training row has both"),
        ({}, {"validation": {"y": np.ones(2)}}, "validation data has no column 'x'"),
        ({}, {"validation": {"x": np.ones(1), "y": np.array([2])}}, "holds '2', which the model does not know"),
        ({}, {"validation": {"x": ["a"], "y": np.ones(1)}}, "'x' is numeric in the training data but categorical"),
    ],
)
def test_what_cannot_be_learned_is_named(columns, arguments, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        fit({"x": np.arange(4), "y": np.array([0, 1, 0, 1])} | columns, **arguments)
