"""lbfgs, against scikit-learn, and what the linear learner makes of tables."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from shardfit.errors import InvalidInputError
from shardfit.learners.linear.lbfgs import gradients
from shardfit.learners.registry import load_model
from shardfit.learners.scorer import Scorer
from tests.support.data import (
    all_rows,
    columns_of,
    customers_for,
    fit,
    predict,
    read_table,
    table_of,
    write_csv,
    write_libsvm,
)

EXACT = {"tol": 1e-9, "max_iter": 5000}


def generate(rows=600, seed=0):
    """Columns of very different sizes, and a signal."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 6))
    signal = x @ [1, -2, 0.5, 0, 0, 1] + random.logistic(size=rows)
    return x * [1, 30, 0.1, 1, 1, 2] + [0, 200, 0, 5, 0, 0], signal


def linear(columns, label="y", **options):
    return fit(columns, label, learner="linear", **options)


@pytest.mark.parametrize("settings", [{}, {"C": 0.01}, {"fit_intercept": False}, {"class_weight": "balanced"}])
def test_logistic_regression_reaches_scikit_learns_optimum(settings):
    x, signal = generate()
    model, _ = linear(columns_of(x, signal > 1), shard_rows=77, **settings)
    theirs = LogisticRegression(solver="newton-cholesky", **EXACT, **settings).fit(x, signal > 1)
    assert predict(model, columns_of(x)) == pytest.approx(theirs.predict_proba(x)[:, 1], abs=1e-4)


def test_many_classes_are_one_against_all():
    x, signal = generate()
    y = np.digitize(signal, [-2, 0, 2])
    model, _ = linear(columns_of(x, y), task="classification")
    theirs = OneVsRestClassifier(LogisticRegression(solver="newton-cholesky", **EXACT)).fit(x, y)
    assert predict(model, columns_of(x)) == pytest.approx(theirs.predict_proba(x), abs=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_squared_loss_with_weights_is_ridge_in_any_unit(unit):
    x, y = generate()
    weights = np.arange(len(y)) % 4.0
    model, _ = linear(columns_of(x, y * unit) | {"w": weights}, weight="w", l2=30)
    assert predict(model, columns_of(x)) / unit == pytest.approx(Ridge(30).fit(x, y, weights).predict(x), abs=1e-4)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_gives_the_elastic_nets_weights_with_its_zeros(l1_ratio):
    x, y = generate()
    weights = linear(columns_of(x, y), C=1 / (0.3 * len(y)), l1_ratio=l1_ratio)[0].parameters.top_weights()
    theirs = ElasticNet(0.3, l1_ratio=l1_ratio, **EXACT).fit(x, y)
    expected = {f"x{n}": weight for n, weight in enumerate(theirs.coef_) if weight} | {"Constant": theirs.intercept_}
    assert len(expected) < 7
    assert {name: weight for name, (weight,) in weights.items()} == pytest.approx(expected, abs=1e-4)


def test_neither_format_nor_order_changes_the_scores(tmp_path):
    x, signal = generate()
    x[x < 0], y = 0, (signal > 0) * 1
    table = {f"f{n + 1}": column for n, column in enumerate(x.T)}
    sparse = read_table(write_libsvm(tmp_path / "rows.libsvm", y, x))
    order = np.argsort(y, kind="stable")
    by_label = {name: column[order] for name, column in (table | {"y": y}).items()}
    from_sparse = linear(sparse, None)[0]
    expected = predict(from_sparse, sparse)
    assert predict(from_sparse, table) == pytest.approx(expected, rel=1e-12)
    records = [{name: value for name, value in zip(table, row, strict=True) if value} for row in x.tolist()]
    assert [one.probabilities["1"] for one in Scorer(from_sparse).score_records(records)[0]] == pytest.approx(expected)
    assert predict(linear(by_label, shard_rows=50)[0], table) == pytest.approx(expected, abs=1e-4)


def test_memory_follows_the_features_that_occur(tmp_path):
    (tmp_path / "wide.libsvm").write_text("1 2000000000:1\n0 7:1\n" * 20)
    model, _ = linear(table := read_table(tmp_path / "wide.libsvm"), None)
    assert {name for name in model.parameters.top_weights() if name != "Constant"} == {"f7", "f2000000000"}
    assert Scorer(model).score_records([{"f2000000000": 1}])[0][0].probabilities["1"] == predict(model, table)[0] > 0.8


def test_words_categories_gaps_and_interactions_are_features(tmp_path):
    random = np.random.default_rng(0)
    good, size, shop = random.random(400) < 0.5, random.normal(5, 1, 400), random.choice(["a", "b"], 400)
    review = [f"Order {n}: it's {'GREAT!' if one else 'awful,'} I think" for n, one in enumerate(good)]
    y = 4.0 * good + size * (shop == "a")
    rows = {"review": review, "size": size, "shop": shop, "late": np.where(good, 1, np.nan), "y": y}
    model, _ = linear(read_table(write_csv(tmp_path / "rows.csv", rows)), interactions="size*shop", ignore=["late"])
    weights = {name: weight for name, (weight,) in model.parameters.top_weights().items()}
    assert weights["review^great"] - weights["review^awful"] == pytest.approx(4, abs=0.1)
    assert weights["size*shop:a"] - weights["size*shop:b"] == pytest.approx(1, abs=0.1)
    assert linear({"late": rows["late"], "y": 4.0 * good})[0].parameters.top_weights()["late:missing"][0] < -3.9


def test_a_gap_is_the_mean_and_an_unseen_category_is_a_gap():
    rows = customers_for("spend", 300, finite=True)
    scorer, row = Scorer(linear(rows)[0]), {"age": rows["age"].mean(), "income": 1e4, "city": None, "noise": 0}
    plain, *others = scorer.score_records([row, row | {"age": None}, row | {"city": "Atlantis"}])[0]
    assert [one.prediction for one in others] == pytest.approx([plain.prediction] * 2)


def test_empty_and_constant_columns_are_unused_and_mentioned_once():
    rows = customers_for("churn", 200, finite=True) | {
        "gone": np.full(200, np.nan),
        "one": np.ones(200),
        "s": ["s"] * 200,
    }
    model, report = linear(rows, shard_rows=30)
    assert report.notes == ["Not used, being constant or empty: 'gone', 'one', 's'."]
    assert [column.name for column in model.inputs()] == ["age", "income", "city", "noise"]


def test_timestamps_do_not_stall_it():
    seconds = 1.7e9 + np.arange(500) * 600.0
    model, report = linear({"when": seconds, "y": np.arange(500.0)})
    assert (report.notes, predict(model, {"when": seconds})) == ([], pytest.approx(np.arange(500), abs=1e-3))


def test_stopping_short_says_what_to_change():
    assert "raise max_iter" in linear(customers_for("churn", 200, finite=True), max_iter=2)[1].notes[0]


def test_hinge_ranks_classes_and_gives_no_probabilities():
    rows = customers_for("tier", 2000, finite=True)
    model, report = linear(rows, loss="hinge", passes=3, validation=rows)
    scores = Scorer(model).score(all_rows(table_of(rows)))
    assert (model.params["solver"], scores.probabilities, scores.margins.shape) == ("sgd", None, (3, 2000))
    assert report.metrics.validation["accuracy"] == np.mean(
        np.array(model.task.classes)[scores.predictions] == rows["y"]
    )


def test_infinity_is_a_named_error(tmp_path):
    x, y = generate(50)
    x[7, 2] = -np.inf
    with pytest.raises(InvalidInputError, match="row 8: column 'x2' is -inf"):
        linear(columns_of(x, y), shard_rows=5)
    with pytest.raises(InvalidInputError, match="row 8: feature 'f3' is -inf"):
        linear(read_table(write_libsvm(tmp_path / "rows.libsvm", y, x)), None, solver="sgd")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"passes": 3}, "passes needs solver=sgd or ftrl, not lbfgs, which is the default here"),
        ({"solver": "sgd", "C": 2}, "C needs solver=lbfgs"),
        ({"solver": "lbfgs", "loss": "hinge"}, "needs a smooth loss"),
        ({"C": 1, "l2": 1}, "not both"),
        ({"solver": "sgd", "bits": 29}, "at most 28"),
        ({"interactions": "ab"}, "two or three columns, such as age"),
        ({"interactions": "age*cty"}, "did you mean 'city'"),
        ({"loss_function": "hinge"}, "use loss"),
        ({"solver": "sgd", "replicas": 51}, "only 50 rows"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        linear(customers_for("churn", 50, finite=True), **settings)


@pytest.mark.parametrize(
    ("field", "damage"), [(b'"slots":[', b"-1,"), (b'"values":[', b"1,"), (b'"lanes":[', b"1,"), (b'"bits":', b"-")]
)
def test_a_damaged_model_is_refused(field, damage):
    content = linear(customers_for("churn", 50, finite=True), solver="sgd")[0].to_bytes()
    with pytest.raises(InvalidInputError, match="damaged"):
        load_model(content.replace(field, field + damage))


def test_interactions_in_many_blocks_give_the_optimum_of_the_multiplied_columns(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(700, 2))
    y = (x[:, 0] * x[:, 1] + x[:, 0] > random.logistic(size=700)).astype(float)
    monkeypatch.setattr(gradients, "_BLOCK_TERMS", 1200)  # of 300 rows, which is more than one run
    model, _ = fit({"a": x[:, 0], "b": x[:, 1], "y": y}, learner="linear", interactions="a*b", tol=1e-9)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(np.column_stack([x, x.prod(axis=1)]), y)
    weights = model.parameters.top_weights()
    ours = [weights[name][0] for name in ("a", "b", "a*b", "Constant")]
    np.testing.assert_allclose(ours, [*peer.coef_[0], *peer.intercept_], atol=1e-6)
