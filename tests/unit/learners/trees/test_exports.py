"""Exports in the programs that they are for, and contributions beside XGBoost's and Shapley's definition."""

import itertools
import json
import math
import re
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost

from shardfit.learners.exporting import export_model
from shardfit.learners.scorer import Scorer
from tests.support.commands import ROOT
from tests.support.data import all_rows, customers_for, fit, predict, read_table, table_of, write_libsvm

MODELS = {
    "two classes": ("churn", {}),
    "three classes": ("tier", {}),
    "regression": ("spend", {"max_leaves": 40}),
    "quantile": ("spend", {"loss": "quantile", "quantile_alpha": 0.8}),
    "tweedie": ("visits", {"loss": "tweedie"}),
    "stumps of one leaf": ("churn", {"gamma": 1e9}),
    "forest of two classes": ("churn", {"learner": "forest"}),
    "forest of three classes": ("tier", {"learner": "forest", "max_depth": 7}),
    "forest for regression": ("spend", {"learner": "forest", "max_depth": 7}),
}
every_model = pytest.mark.parametrize("name", MODELS)


def rows_for(label, count, seed):
    """With hundreds of shops, and finite numbers that float32 can hold."""
    rows, random = customers_for(label, count, seed), np.random.default_rng(seed)
    shop = random.integers(0, 100, count) * 3 + np.digitize(customers_for("spend", count, seed)["y"], [-1, 1])
    rows["shop"] = [f"shop {code}" if code > 9 else None for code in shop]
    rows["income"] = np.where(np.isinf(rows["income"]), np.nan, rows["income"]).astype(np.float32)
    return rows


@cache
def trained(name):
    """A model, and new rows with gaps in every column and categories that it has not seen."""
    label, settings = MODELS[name]
    rows = rows_for(label, 400, seed=1)
    rows["age"][:20], rows["noise"][10:30], rows["city"][20:40], rows["shop"][30:50] = (
        np.nan,
        np.nan,
        *[["new"] * 20] * 2,
    )
    return fit(rows_for(label, 3000, seed=0), n_estimators=6, **settings)[0], rows


def exported(model, to):
    return export_model(model, to).content


def matrix_of(model, rows):
    """As the coding says."""
    columns = []
    for column in json.loads(exported(model, "coding"))["columns"]:
        values, levels = rows[column["name"]], column.get("categories")
        columns.append(values if levels is None else [levels.index(one) if one in levels else np.nan for one in values])
    return np.column_stack(columns).astype(float)


def in_xgboost(model, matrix, **options):
    booster = xgboost.Booster(model_file=bytearray(exported(model, "xgboost")))
    return booster.predict(
        xgboost.DMatrix(matrix, feature_types=booster.feature_types, enable_categorical=True), **options
    )


def in_onnx(model, matrix):
    """The predictions, and the margins."""
    onnx.checker.check_model(content := exported(model, "onnx"), full_check=True)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    scores, margins = session.run(None, {"features": matrix})
    return scores if scores.shape[1] > 2 else scores[:, -1], margins


@every_model
def test_xgboost_and_onnxruntime_predict_the_same(name):
    model, rows = trained(name)
    expected, matrix = predict(model, rows), matrix_of(model, rows)
    np.testing.assert_allclose(in_xgboost(model, matrix), expected, atol=1e-5)
    np.testing.assert_allclose(in_onnx(model, matrix)[0], expected, atol=1e-12)


@every_model
def test_contributions_are_xgboosts_and_add_up_to_the_margin(name):
    model, rows = trained(name)
    contributions, matrix = Scorer(model).explain(all_rows(table_of(rows))), matrix_of(model, rows)
    np.testing.assert_allclose(
        contributions, in_xgboost(model, matrix, pred_contribs=True, strict_shape=True), atol=1e-5
    )
    np.testing.assert_allclose(contributions.sum(axis=2), in_onnx(model, matrix)[1], atol=1e-12)


def test_an_onnx_export_with_categories_names_the_onnxruntime_that_it_needs():
    rows = customers_for("spend", 300)
    with_city, without_city = (fit(rows, n_estimators=2, ignore=ignored)[0] for ignored in ([], ["city"]))
    (note,) = export_model(with_city, "onnx").notes
    needed = re.search(r"onnxruntime [\d.]+ or later", note)[0]
    assert needed in (ROOT / "docs/models.md").read_text()
    assert export_model(without_city, "onnx").notes == []


def test_contributions_are_shapley_values():
    rows = {name: customers_for("spend", 500)[name] for name in ("age", "income", "noise", "y")}
    model, _ = fit(rows, n_estimators=1, max_depth=8)
    trees, scorer = model.parameters, Scorer(model)

    def expectation(row, known, at=0):
        if trees.feature[at] < 0:
            return trees.value[at]
        name, children = trees.features[trees.feature[at]].name, trees.left[at] + np.arange(2)
        if name not in known:
            return np.average([expectation(row, known, child) for child in children], weights=trees.cover[children])
        left = trees.missing_left[at] if np.isnan(rows[name][row]) else rows[name][row] <= trees.threshold[at]
        return expectation(row, known, children[int(not left)])

    for row, (contributions,) in enumerate(scorer.explain(all_rows(table_of(rows)))[:15]):
        shares = dict.fromkeys(scorer.explained, 0.0)
        for order, at in itertools.product(itertools.permutations(shares), range(3)):
            shares[order[at]] += (expectation(row, order[: at + 1]) - expectation(row, order[:at])) / math.factorial(3)
        assert contributions[:-1] == pytest.approx(list(shares.values()), abs=1e-12)


def test_importances_are_xgboosts_for_the_export():
    model, _ = trained("regression")
    assert np.diff(model.parameters.category_offsets).max() > 64  # more than the bits of one word
    booster = xgboost.Booster(model_file=bytearray(exported(model, "xgboost")))
    gains, splits = (booster.get_score(importance_type=kind) for kind in ("total_gain", "weight"))
    for at, name in enumerate(Scorer(model).explained):
        own = model.parameters.importances()[name]
        assert (own.gain, own.splits) == pytest.approx((gains[f"f{at}"] / sum(gains.values()), splits[f"f{at}"]), 1e-5)


def test_a_model_of_libsvm_rows_takes_their_dense_matrix(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(-3, 4, (500, 6)) * (random.random((500, 6)) < 0.2) * 1.0
    table = read_table(write_libsvm(tmp_path / "rows.libsvm", x[:, 1] - x[:, 5] ** 2, x))
    model, _ = fit(table, "label", n_estimators=5)
    np.testing.assert_allclose(in_xgboost(model, x), predict(model, table), atol=1e-5)
    np.testing.assert_allclose(in_onnx(model, x)[0], predict(model, table), atol=1e-12)


@pytest.mark.parametrize(
    ("values", "too_fine"),
    [
        ((20180128, 20180129), True),
        ((0.1, 0.2), False),
        ((1, 1 + 2.0**-23), False),
        ((3, np.nan), False),
        ((1e300, np.inf), True),
    ],
)
def test_the_export_says_where_float32_cannot_hold_a_threshold(values, too_fine):
    rows = {"x": np.tile(np.array(values, float), 20), "y": np.tile([0.0, 1.0], 20)}
    model, _ = fit(rows, n_estimators=2)
    notes, matrix = export_model(model, "xgboost").notes, rows["x"][:, None]
    assert ["cannot hold 2 threshold(s) of 'x'" in note for note in notes] == [True] * too_fine
    np.testing.assert_allclose(in_onnx(model, matrix)[0], predict(model, rows), atol=1e-12)
    if not too_fine:
        np.testing.assert_allclose(in_xgboost(model, matrix), predict(model, rows), atol=1e-5)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_xgboost_agrees_on_values_midway_between_training_values(kind):
    x = np.arange(-99, 100, 2) / 10
    model, _ = fit({"x": x, "y": np.sin(7 * x)}, n_estimators=20)
    midway = (np.arange(-98, 100, 2) / 10).astype(kind)
    near = np.concatenate([midway, np.nextafter(midway, kind(99)), np.nextafter(midway, kind(-99))]).astype(float)
    np.testing.assert_allclose(in_xgboost(model, near[:, None]), predict(model, {"x": near}), atol=1e-5)


def test_the_manuals_example_codes_every_kind_of_column(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    times = pd.to_datetime(random.integers(470_000, 472_000, 600), unit="h")
    pets, x, flags = (
        random.choice(["cat", "dog", None], 600),
        random.normal(size=600).round(2),
        random.random(600) < 0.5,
    )
    y = times.hour / 9 + times.day_of_week / 3 + times.day / 9 + (pets == "cat") + x + flags
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"when": times.where(x < 1.5), "pet": pets, "x": x, "flag": flags, "y": y}).to_csv(
        "a.csv", index=False
    )
    model, _ = fit(table := read_table(tmp_path / "a.csv"), n_estimators=10)
    assert len(model.parameters.features) == 7
    for to, name in {"xgboost": "xgboost.json", "coding": "xgboost.json.coding.json", "onnx": "model.onnx"}.items():
        Path(name).write_bytes(exported(model, to))

    names = {"json": json, "Path": Path, "np": np, "pd": pd, "xgboost": xgboost, "onnxruntime": onnxruntime}
    manual = (ROOT / "docs/models.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names := names | {"frame": pd.read_csv("a.csv")})
    np.testing.assert_allclose(names["from_xgboost"], predict(model, table), atol=1e-5)
    np.testing.assert_allclose(names["from_onnx"][:, 0], predict(model, table), atol=1e-12)


def test_the_dump_reads_as_questions():
    rows = {"x": np.tile([1.0, 2.0], 20), "pet": ["cat", "cat", "dog", "dog", None, None, None, None] * 5}
    rows["y"] = np.array([8.0 * (pet == "cat") for pet in rows["pet"]]) + rows["x"]
    model, _ = fit(rows, n_estimators=1, learning_rate=1, reg_lambda=0, max_leaves=3)
    assert exported(model, "text").decode().splitlines() == [
        "The prediction is 3.5 plus the sum of one leaf in each tree.",
        "",
        "tree 0",
        "  pet is one of 'cat'?  (gain 480, cover 40)",
        "    yes: leaf 6  (cover 10)",
        "    no: x <= 1.5 or missing?  (gain 7.5, cover 30)",
        "      yes: leaf -2.5  (cover 15)",
        "      no: leaf -1.5  (cover 15)",
    ]
