"""Columns mean what the model learned, whichever way the rows come in."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardfit
from shardfit.sklearn import BoostingRegressor, LinearRegressor
from tests.support.commands import run

EXACT = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0}  # one tree that gives each group its mean
SETTINGS = {"gbt": EXACT, "forest": {"n_estimators": 2, "bootstrap": False}, "linear": {"C": 1e6}}
each_regressor = pytest.mark.parametrize("learner", SETTINGS)


@pytest.fixture(scope="module")
def client(shared_cluster):
    with shardfit.Client(shared_cluster.url) as client:
        yield client


@pytest.fixture
def write(tmp_path):
    def write(text, name="new.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def train(client, data, learner="gbt", **asked):
    settings = SETTINGS[learner] | {"task": "regression"} | asked
    return client.train(data, "y", learner=learner, **settings).wait(progress=False)


def online(client, model, rows):
    return [one.prediction for one in client.predict(model, rows).predictions]


def near(values):
    return pytest.approx(values, abs=1e-3)


def groups(levels, labels=(10, -5, 20, 3)):
    return pd.DataFrame({"shop": pd.Categorical(list(levels) * 25), "y": list(labels[: len(levels)]) * 25})


def test_a_category_of_numbers_is_no_amount(client, tmp_path):
    frame, new = groups([1, 2, 3, 4]), pd.DataFrame({"shop": [1, 2, 3, 4, 9000]})
    frame.to_parquet(tmp_path / "rows.parquet")
    estimator = LinearRegressor(C=1e6).fit(frame[["shop"]], frame["y"])
    for model in (estimator, train(client, frame, "linear"), train(client, tmp_path / "rows.parquet", "linear")):
        assert model.predict(new) == pytest.approx([10, -5, 20, 3, 7], abs=0.01)
    as_amount = train(client, frame, "linear", options={"kinds": {"shop": "numeric"}})
    assert as_amount.predict(new)[:4] == pytest.approx([6.4, 6.8, 7.2, 7.6], abs=0.01)


def test_a_category_of_strings_is_neither_dates_nor_free_text(client):
    for levels in (["2024-01-01", "2024-01-02"], [f"a long name of shop {number}" for number in range(30)]):
        frame = pd.DataFrame({"shop": pd.Categorical(levels), "y": range(len(levels))})
        assert client.upload(frame).columns[0].kind == "categorical"


def test_a_label_that_is_a_category_of_numbers_means_classes_of_that_type(client):
    frame = pd.DataFrame({"x": np.arange(90) % 3, "y": pd.Categorical([10, 2, 1] * 30)})
    plain = frame.astype({"y": float})
    job = client.train(frame, "y", validation=plain, n_estimators=5)
    model = job.wait(progress=False)
    assert (model.classes, model.predict(frame[:3]).tolist()) == ([1, 2, 10], [10, 2, 1])
    assert job.info.metrics.validation == job.info.metrics.train
    assert model.evaluate(frame) == model.evaluate(plain) == pytest.approx(job.info.metrics.train)
    assert model.to_bytes() == client.train(plain, "y", n_estimators=5, task="classification").wait().to_bytes()
    assert train(client, frame, weight=pd.Series(pd.Categorical([1, 2, 3] * 30))).predict(frame[:3]) == near([10, 2, 1])


def test_a_label_of_a_few_whole_numbers_is_an_amount_with_a_note(client):
    rows = {"x": np.arange(80) % 7, "y": np.arange(80) % 4}
    with pytest.warns(shardfit.ShardfitWarning, match=r"0, 1, 2, 3.*task=classification"):
        assert client.train(rows, "y", n_estimators=1).wait(progress=False).task == "regression"
    assert train(client, rows).info.notes == []


@each_regressor
def test_a_category_is_matched_by_its_value(client, learner, write):
    model = train(client, groups(["1", "2", "3"]), learner)
    assert model.predict(write("shop,other\n1.0,a\n,a\n3.0,a\n"))[[0, 2]] == near([10, 20])
    assert online(client, model, [{"shop": 2.0}, {"shop": "2.0"}, {"shop": 2}, {"shop": "02"}]) == near([-5] * 4)

    model = train(client, groups(["00501", "02134", "1.50", "True"]), learner)
    assert model.predict(pd.DataFrame({"shop": [501, 2134, 1.5]})) == near([10, -5, 20])
    assert online(client, model, [{"shop": 501}, {"shop": True}]) == near([10, 3])
    validated = train(client, groups(["00501", "02134"]), learner, validation=groups([501.0, 2134.0]))
    assert validated.metrics.validation["mae"] == near(0)


@each_regressor
def test_an_exact_spelling_wins_and_a_number_that_fits_two_is_an_error(client, learner):
    model = train(client, groups(["007", "7", "01", "001"]), learner)
    assert model.predict({"shop": ["007", "7", "01", "001"]}) == near([10, -5, 20, 3])
    assert model.predict({"shop": [7]}) == near([-5])
    with pytest.raises(shardfit.InvalidInputError, match=r"row 2: column 'shop': '1' could be any of .*'001', '01'"):
        model.predict({"shop": [7, 1]})
    with pytest.raises(shardfit.InvalidInputError, match=r"rows\.0: column 'shop': '7.0' could be any"):
        client.predict(model, [{"shop": "7.0"}])


def test_going_on_from_a_model_keeps_its_categories_and_its_marks(client, write):
    first = train(client, write("shop;size;y\n" + "1;2,5;10\n2;2,5;0\n1;1.000;30\n2;1.000;20\n" * 9), learning_rate=0.5,
                  options={"kinds": {"shop": "categorical"}})  # fmt: skip
    more = write("shop;size;y\n" + "1.0;1.000;30\n2.0;1.000;20\n1.0;2;10\n2.0;2;0\n" * 9)
    second = train(client, more, init_model=first)
    assert second.predict({"shop": [1, 2, 1], "size": [1000, 1000, 2]}) == near([30, 20, 10])


def test_the_training_file_is_predicted_as_it_was_read(client, write, tmp_path):
    path = write("size\ty\n" + "2.900\t29,5\n1.200\t0,5\n" * 20)
    model = train(client, path)
    assert model.predict(path)[:2] == near([29.5, 0.5])
    assert model.predict(write("size\tversion\n2.900\t1.5\n")) == near([29.5])
    model.save(tmp_path / "model.json")
    printed = run("predict", tmp_path / "model.json", tmp_path / "new.csv")
    assert printed.stdout.split() == ["prediction", "29.5"]
    assert "note: Read with ',' as the decimal mark, although column 'version' holds '1.5'" in printed.stderr


GERMAN = "day;amount;y\n" + "25/03/2024;1.250,5;0\n25/03/2024;1,3;1\n25/06/2024;1.250,5;10\n25/06/2024;1,3;11\n" * 9


def test_new_rows_are_read_as_in_training(client, write):
    model = train(client, write(GERMAN))
    assert model.predict(write("day;amount\n03/07/2024;1,250\n07/03/2024;1.250\n")) == near([11, 0])
    typed = [{"day": "03/07/2024", "amount": "1,250"}, {"day": "2024-03-07", "amount": 1.125}]
    for predictions in (
        online(client, model, typed),
        model.predict(typed),
        model.predict(write("".join(json.dumps(row) + "\n" for row in typed), "new.jsonl")),
    ):
        assert predictions == near([11, 1])
    validated = train(client, write(GERMAN), validation=write("day\tamount\ty\n07/03/2024\t1.250\t0\n", "held.csv"))
    assert validated.metrics.validation["mae"] == near(0)


def test_a_flag_or_a_files_own_evidence_overrides_the_model(client, write):
    model, ambiguous = train(client, write(GERMAN)), "day;amount;y\n03/07/2024;1.250;0\n"
    assert model.predict(write(ambiguous), {"decimal": ".", "date_order": "mdy"}) == near([1])
    with pytest.warns(shardfit.ShardfitWarning) as caught:
        assert model.predict(write(ambiguous + "03/25/2024;7;0.5\n")) == near([1, 1])
    assert [str(one.message)[:35] for one in caught] == [
        "Read with '.' as the decimal mark, ",
        "Read with the month first, unlike t",
    ]
    with pytest.raises(shardfit.InvalidInputError, match=r"line 3002.*with the day first; give --date-order mdy"):
        model.predict(write("day;amount\n" + "03/07/2024;1\n" * 3000 + "03/25/2024;1\n"))


def test_a_number_that_nothing_settles_is_not_taken_otherwise_than_its_neighbours(client, write, tmp_path):
    dataset, alone = client.upload(write(GERMAN)), client.upload(write("day\tamount\ty\n2024-03-07\t1.250\t0\n"))
    with pytest.raises(shardfit.InvalidInputError, match=r"validation data, column 'amount' holds '1.250'"):
        train(client, dataset, validation=alone)
    (tmp_path / "days").mkdir()
    write("size\ty\n2.900\t29,5\n", "days/1.csv"), write("size\ty\n1.200\t3\n", "days/2.csv")
    with pytest.raises(shardfit.InvalidInputError, match=r"2.csv.*'1.200'.*1.csv' has decimal commas"):
        client.upload(tmp_path / "days")


def test_a_model_keeps_its_markers_of_missing_values(client, write):
    rows = "x,country,y\n" + "-,NA,1\n-999.0,NA,1\n5,NA,2\n5,-,4\n5,DE,8\n" * 9
    model = train(client, write(rows), options={"missing": ["-", "-999"]})
    assert model.predict(write(rows))[:5] == near([1, 1, 2, 4, 8])
    assert online(client, model, [{"x": "-", "country": "NA"}, {"x": 5, "country": "-"}]) == near([1, 4])
    frame = pd.DataFrame({"x": np.float32([-999.9, np.nan, -2000, 0] * 9), "y": [1, 1, 5, 5] * 9})
    assert train(client, frame, options={"missing": ["-999.9"]}, max_depth=1).predict(frame[:4]) == near([1, 1, 5, 5])


@each_regressor
def test_long_codes_are_kept_apart(client, learner, write):
    codes = [1234567890123456789, 1234567890123456788, 2234567890123456789]
    frame = pd.DataFrame({"code": codes * 20, "y": [1, 5, 9] * 20})
    path, lines = write(frame.to_csv(index=False)), write(frame.to_json(orient="records", lines=True), "rows.jsonl")
    model = train(client, frame, learner)
    assert model.to_bytes() == train(client, path, learner).to_bytes() == train(client, lines, learner).to_bytes()
    assert "all the digits of 1234567890123456789" in model.info.notes[0]
    for predictions in (model.predict(path), model.predict(lines), online(client, model, frame.to_dict("records"))):
        assert predictions[:3] == near([1, 5, 9])
    assert model.predict({"code": [float(codes[2])]}) == near([9])
    with pytest.raises(shardfit.InvalidInputError, match="could be any of the categories"):
        model.predict({"code": [float(codes[0])]})


def test_a_long_code_far_down_a_column_of_numbers_is_an_error(client, write):
    path = write("code,y\n" + "1,0\n" * 3000 + "1234567890123456789,1\n")
    with pytest.raises(shardfit.InvalidInputError, match=r"line 3002: column 'code'.*'code=categorical'"):
        client.upload(path)
    assert client.upload(path, options={"kinds": {"code": "numeric"}}).rows == 3001


def hours(first, days):
    times = pd.date_range(first, periods=24 * days, freq="h", tz="America/New_York")
    return pd.DataFrame({"time": times, "y": 1.0 * (times.hour == 9)})


def test_an_hour_is_that_of_the_columns_own_zone(client, write):
    winter, summer = hours("2024-01-01", 30), hours("2041-03-05", 14)
    model, estimator = train(client, winter), BoostingRegressor(**EXACT).fit(winter[["time"]], winter["y"])
    for rows in (
        summer,
        summer.assign(time=summer["time"].dt.tz_convert("Asia/Tokyo")),
        summer.assign(time=summer["time"].dt.tz_localize(None)),
        pl.from_pandas(summer),
        summer.to_dict("records"),
        write(summer.to_csv(index=False)),
    ):
        assert model.predict(rows) == near(summer["y"])
    assert estimator.predict(summer[["time"]]) == near(summer["y"])
    assert online(client, model, [{"time": "2024-07-01T13:30Z"}, {"time": "2024-07-01 09:30"}]) == near([1, 1])
    assert train(client, winter, validation=summer).metrics.validation["mae"] == near(0)
    assert model.coding["time_zones"] == {"time": "America/New_York"}


def test_an_hour_is_as_written_where_a_file_has_only_offsets(client, write):
    model, summer = train(client, write(hours("2024-01-01", 30).to_csv(index=False))), hours("2024-03-05", 14)
    with warnings.catch_warnings(action="error"):
        for rows in (
            summer,
            write(summer.to_csv(index=False)),
            summer.assign(time=summer["time"].dt.tz_localize(None)),
        ):
            assert model.predict(rows) == near(summer["y"])
    with pytest.warns(shardfit.ShardfitWarning, match="another zone than in training, which are read at UTC-05:00"):
        assert model.predict({"time": ["2024-02-01T14:00Z"]}) == near([1])


def test_a_date_is_not_taken_for_the_number_that_a_model_learned(client):
    days = pd.DataFrame({"day": pd.to_datetime(["2024-01-30", "2024-01-31"] * 9), "y": [0, 1] * 9})
    with pytest.raises(shardfit.InvalidInputError, match=r"column 'day': '2024-01-30.*' is not a number"):
        train(client, days.assign(day=[20240130, 20240131] * 9)).predict(days)
    assert train(client, days, options={"kinds": {"day": "numeric"}}).predict(days[:2]) == near([0, 1])


@pytest.mark.parametrize(
    ("odd", "is_alike"), [("Yes.", True), ("YES", True), ("yse", True), ("maybe", False), ("yes+", False)]
)
def test_classes_that_look_alike_draw_a_warning(client, odd, is_alike):
    job = client.train({"x": np.arange(101) % 9, "y": ["yes", "no"] * 50 + [odd]}, "y", n_estimators=1)
    job.wait(progress=False)
    assert any(f"'yes' (50 rows) and {odd!r} (1 rows)" in warning for warning in job.info.warnings) == is_alike


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (pd.Series([1j, 2j]), "complex128"),
        (pd.Series([[1], [2]]), r"object \(list\)"),
        (pd.Series([b"a", b"b"]), r"object \(bytes\)"),
        (pd.Series([1, "a"]), r"object \(int, str\)"),
        (pl.Series([{"a": 1}, {"a": 2}]), "Struct"),
        (pa.array([[1], [2]]), "list<item: int64>"),
    ],
)
def test_a_type_that_cannot_be_used_is_refused_by_its_name(client, column, name):
    rows = {"x": [1, 2], "odd": column, "y": [0, 1]}
    with pytest.raises(shardfit.InvalidInputError, match=f"column 'odd' has the type {name}"):
        client.train(rows, "y")
    for choice in ({"ignore": ["odd"]}, {"features": ["x"]}):
        assert train(client, rows, **choice).predict(rows) == near([0, 1])


def test_a_model_refuses_a_type_that_it_cannot_use(client):
    model = train(client, {"x": [1, 2], "y": [0, 1]})
    for rows, name in (({"x": [[1], [2]]}, "list"), (np.array([[1j]]), "complex128")):
        with pytest.raises(shardfit.InvalidInputError, match=f"column 'x' has the type {name}"):
            model.predict(rows)


def test_a_model_with_no_split_gives_a_prediction_for_each_row(client, write):
    model = train(client, {"x": range(9), "y": [4.5] * 9})
    for rows in (
        pd.DataFrame({"x": [1, 2]}),
        np.ones((2, 1)),
        [{}, {}],
        pd.DataFrame(index=[0, 1]),
        write("z\n1\n2\n"),
    ):
        assert model.predict(rows).tolist() == [4.5, 4.5]


def test_rows_of_missing_values_are_predicted_or_are_said_to_be_passed_over(client, write):
    model = train(client, {"x": [1, None] * 9, "z": [0] * 18, "y": [0, 1] * 9})
    assert model.predict(write(pd.DataFrame({"x": [1, None, 1]}).to_csv(index=False))) == near([0, 1, 0])
    for text in ("x,z\n1,0\n,\n1,0\n", "x\n1\n\n1\n"):
        with pytest.warns(shardfit.ShardfitWarning, match="every cell is empty"):
            assert model.predict(write(text)) == near([0, 0])
    with warnings.catch_warnings(action="error"):
        assert model.predict(write("x,z\n1,0\n\n,0\n,\n")) == near([0, 1])


def test_a_stream_reads_rows_as_its_table_or_its_model_did(shared_cluster, client, write):
    path = write("zip;amount;y\n" + "00501;1.250,5;3\n02134;1,5;1\n" * 20)
    sent = run("send", path, "--name=german", "--label=y", "--kind=zip=categorical", "--url", shared_cluster.url)
    assert sent.returncode == 0, sent.stderr
    with shardfit.Sender("german", url=shared_cluster.url) as sender:
        rows = [{"zip": "00501", "amount": 1.25}, {"zip": 501.0, "amount": "1,250"}, {"zip": "9", "amount": 1.25}]
        exact, respelled, unseen = (one.prediction for one in sender.answers(rows, learn=False))
        assert exact == respelled != unseen
        sender.delete()
    with shardfit.Sender("shops", url=shared_cluster.url, columns={"shop": "categorical"}) as sender:
        sender.send([{"shop": "1", "label": 5}, {"shop": "01", "label": -5}] * 9)
        answers = [one.prediction for one in sender.answers([{"shop": one} for one in (1, "1.0", "01")], learn=False)]
        assert answers[0] == answers[1] > 0 > answers[2]
        sender.delete()


def test_a_condition_matches_categories_as_the_model_does(shared_cluster, client, write):
    model, path = train(client, groups([1, 2, 3, 10])), write("shop,n\n1.0,1\n2.0,1\n10.0,1\n")
    assert model.predict(path, where="shop != 2") == near([10, 3])
    assert model.predict(path, where="shop > 2") == near([3])
    client.score(model, path, str(out := shared_cluster.results / "not-2"), where="shop != 2").wait(progress=False)
    assert pd.read_csv(out / "part-00000.csv")["prediction"].tolist() == near([10, 3])
    model = train(client, groups(["00501", "02134"]))
    for where in ("shop != '00501'", "shop != 501", "shop in (2134)"):
        assert model.predict({"shop": [501, 2134]}, where=where) == near([-5])


def test_dates_in_a_column_that_is_not_used_show_the_files_order(client, write):
    model = train(client, write(GERMAN))
    with pytest.warns(shardfit.ShardfitWarning, match="month first.*'sent'"):
        assert model.predict(write("sent;day;amount\n03/25/2024;03/07/2024;1\n")) == near([1])
    assert model.predict(write("sent;day;amount\n25/03/2024;03/07/2024;1\n")) == near([11])


def test_a_streams_rows_do_not_change_how_their_neighbours_are_read(shared_cluster, client, write, tmp_path):
    model = client.train(
        write("x;y\n" + "1,5;1\n2.900;5\n" * 20), "y", learner="linear", solver="sgd", task="regression"
    )
    with shardfit.Sender("commas", url=shared_cluster.url, init_model=model.wait(progress=False)) as sender:
        answers = sender.answers([{"x": "2.900"}, {"x": 2900}, {"x": "2.5"}], learn=False)
        assert next(answers).prediction == next(answers).prediction
        with pytest.raises(shardfit.InvalidInputError, match=r"'2\.5' is not a number with ',' as the decimal mark"):
            next(answers)
        sender.delete()


@pytest.mark.parametrize(
    "levels", [pd.date_range("2024-01-01", periods=4, tz="Europe/Berlin", unit="s"), np.float32([0.1, 0.2, 0.3, 1.1])]
)
def test_categories_of_times_and_of_float32_match_their_own_values(client, write, levels):
    frame = pd.DataFrame({"shop": pd.Categorical(levels).take([0, 1, 2, 3] * 25), "y": [10, -5, 20, 3] * 25})
    model = train(client, frame)
    for rows in (frame, frame.to_dict("records"), write(frame.to_csv(index=False))):
        assert model.predict(rows)[:4] == near([10, -5, 20, 3])
    here, there = (BoostingRegressor(**EXACT, url=url).fit(frame[["shop"]], frame["y"]) for url in (None, client.url))
    assert here.model_.to_bytes() == there.model_.to_bytes()


@pytest.mark.parametrize("dtype", ["float32", "category"])
def test_classes_of_float32_match_their_own_values(client, write, dtype):
    frame = pd.DataFrame({"x": [0, 1] * 20, "y": pd.Series(np.float32([0.1, 0.2] * 20)).astype(dtype)})
    model = client.train(frame, "y", n_estimators=3).wait(progress=False)
    assert model.evaluate(frame)["accuracy"] == model.evaluate(write(frame.to_csv(index=False)))["accuracy"] == 1


def test_times_in_nanoseconds_stay_amounts():
    times = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(0, 10**17, 200)
    estimator = BoostingRegressor(**EXACT).fit(pd.DataFrame({"t": times}), times > 1.75e18)
    assert estimator.predict(pd.DataFrame({"t": [171 * 10**16 + 1, 179 * 10**16 + 1]})) == near([0, 1])


def test_an_arrow_file_of_a_type_that_cannot_be_read_is_refused(client, tmp_path):
    frame = pd.DataFrame({"band": pd.cut(np.arange(40), 2), "y": np.arange(40) // 20})
    frame.to_feather(tmp_path / "rows.feather")
    with pytest.raises(shardfit.InvalidInputError, match="a column whose type cannot be read"):
        train(client, frame).predict(tmp_path / "rows.feather")
