import re
import unicodedata

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import shardfit
from shardfit.formats.cells.words import split_words
from shardfit.learners.exporting import export_model
from shardfit.learners.trees.model.features import TreeFeature, read_features
from shardfit.messages.rows import NumberColumn, Rows
from shardfit.sklearn import BoostingClassifier, BoostingRegressor, ForestClassifier
from tests.support.data import fit, plain, read_table, reviews, write_csv

SCRIPTS = {
    "English": (["good", "bad", "film", "plot", "actor", "long", "very", "not"], " "),
    "Russian": (["хороший", "плохой", "фильм", "сюжет", "актёр", "долгий", "очень", "не"], " "),
    "Hindi": (["अच्छा", "बुरा", "फ़िल्म", "कहानी", "अभिनेता", "लंबा", "बहुत", "नहीं"], " "),
    "Chinese": ("好坏电影故事演员很不长", ""),
    "Thai": ("ดมากหนงเรอแสล", ""),
}


def frame_of(*arguments, **keywords):
    x = pd.DataFrame(reviews(*arguments, **keywords))
    return x, x.pop("y")


def test_words_are_runs_of_letters_single_signs_and_single_letters_of_unspaced_scripts():
    words = split_words([" \uff26ull-WIDTH\u00a0café's #2 ", "", unicodedata.normalize("NFD", "Café東京😀")])
    assert "|".join(words.spellings.take(words.codes).to_pylist()) == "full|-|width|café|'|s|#|2|café|東|京|😀"
    assert words.texts.tolist() == [0] * 8 + [2] * 4


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_phrase_is_learned_in_any_script_and_is_credited_to_its_column(script):
    (x, y), (new, truth) = (frame_of(600, seed, *SCRIPTS[script], length=10) for seed in (0, 1))
    new.loc[0, "review"] = None
    model = BoostingClassifier(n_estimators=10).fit(x, y).model_
    assert (model.predict(new) == truth)[1:].all()
    assert model.importances == {"review": 1.0}
    contributions, bias = model.explain(new)
    assert list(contributions) == ["x", "review"]
    np.testing.assert_allclose(contributions["review"] + bias, model.decision_function(new))


def test_a_forest_learns_from_text_alone():
    (x, y), (new, truth) = frame_of(600), frame_of(300, 1)
    forest = ForestClassifier(n_estimators=20, max_features=0.5).fit(x[["review"]], y)
    assert forest.score(new[["review"]], truth) > 0.99
    assert forest.feature_importances_.tolist() == [1.0]


def test_text_leaks_no_label_and_no_shard_changes_a_byte(tmp_path):
    rows = reviews(1500, words=[f"w{n}" for n in range(900)]) | {"y": np.random.default_rng(5).integers(0, 2, 1500)}
    rows["shop"] = [f"shop {row % 400}" for row in range(1500)]  # whose entries are sparse, as the terms' are
    table = read_table(write_csv(tmp_path / "rows.csv", rows))
    (model, report), (other, _) = (fit(table, cv=3, n_estimators=10, shard_rows=size) for size in (2000, 170))
    assert report.metrics.cross_validation["auc"] == pytest.approx(0.5, abs=0.04)
    assert model.to_bytes() == other.to_bytes()


def test_an_export_takes_the_terms_that_its_coding_lists():
    x, y = frame_of(400)
    model = BoostingRegressor(n_estimators=5).fit(x, y + x.x + x.review.str.contains("c")).model_
    cells = {
        None: lambda column: x.review.str.len() if column.get("part") else x.x,
        "term": lambda column: x.review.str.contains(rf"\b{re.escape(column['term'])}\b"),
    }
    matrix = np.column_stack([cells["term" if "term" in one else None](one) for one in model.coding["columns"]])
    export = export_model(model._model, "onnx")
    found = onnxruntime.InferenceSession(export.content).run(None, {"features": matrix.astype(float)})[0]
    np.testing.assert_allclose(found[:, 0], model.predict(x), atol=1e-12)
    assert "cannot read the text of 'review'" in export.notes[0]
    assert "'review' has 'a b'?" in export_model(model._model, "text").content.decode()


def test_calendar_parts_are_pandas_on_each_rows_own_clock():
    times = pd.to_datetime(np.random.default_rng(0).integers(-3e9, 4e9, 2000), unit="s", utc=True)
    seconds = np.append(times.as_unit("s").astype("int64"), [np.nan, np.inf])
    rows = Rows(count=2002, columns={"t": NumberColumn(values=seconds, utc_offsets=np.full(2002, -8 * 3600.0))})
    local = times.tz_convert("-08:00")
    expected = {
        "day": local.day,
        "month": local.month,
        "yearday": local.dayofyear,
        "calendarday": local.strftime("%m-%d"),
    }
    features = [TreeFeature(column="t", kind="timestamp", part=part) for part in expected]
    found = plain(Rows(count=2002, columns=dict(zip(expected, read_features(rows, features), strict=True))))
    assert found == {part: [*values, None, None] for part, values in expected.items()}


@pytest.mark.parametrize(
    ("days", "parts"),
    [(40, []), (200, ["day"]), (366, ["day", "month", "yearday"]), (800, ["day", "month", "yearday", "calendarday"])],
)
def test_a_part_needs_a_span_in_which_it_repeats(days, parts):
    x = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=days)})
    model = BoostingRegressor(n_estimators=1).fit(x, np.arange(days) % 7).model_
    assert [column.get("part") for column in model.coding["columns"]] == [None, "hour", "weekday", *parts]


def test_next_years_holidays_are_foreseen_in_the_columns_own_zone():
    x = pd.DataFrame({"when": pd.date_range("2012-01-01 23:30", "2020-12-31 23:30", freq="D", tz="America/Chicago")})
    y = 10.0 * x.when.dt.strftime("%m-%d").isin(["01-01", "07-04", "12-25"]) + x.when.dt.month / 6
    fitted = BoostingRegressor().fit(x[:-366], y[:-366])
    model = shardfit.Model(fitted.model_.to_bytes())
    assert abs(model.predict(x[-366:].assign(when=x.when.dt.tz_convert("UTC"))) - y[-366:]).max() < 0.1
    assert fitted.feature_importances_ == pytest.approx([1])
