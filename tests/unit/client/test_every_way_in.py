"""A drawn table of every kind of column gives the same predictions by every way in, for every learner."""

import csv
import json
from decimal import Decimal

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardfit
from shardfit.formats.cells.python_values import plain_cell
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import Layout
from shardfit_cli.commands.predict import PredictArgs, predict_here
from shardfit_cli.commands.serve import create_app
from shardfit_service.settings import ServeSettings

LEARNERS = {
    "gbt": {"n_estimators": 12, "colsample_bytree": 0.3, "min_child_weight": 0},
    "forest": {"learner": "forest", "n_estimators": 6},
    "lbfgs": {"learner": "linear", "max_iter": 9},
    "sgd": {"learner": "linear", "solver": "sgd"},
    "svm": {"learner": "svm", "rank": 16},
    "gbt with no split": {"n_estimators": 2, "gamma": 1e9},
    "forest with no split": {"learner": "forest", "n_estimators": 2, "min_samples_leaf": 1000},
    "linear with no weight": {"learner": "linear", "l1_ratio": 1, "C": 1e-30},
}
ZONES = ["America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu", "UTC"]
WORDS = ["NA", "null", "é", "a,b", 'say "no"', "two\nlines", "=1+1", "1", "1.5", "True", "?", "-"]


def draw_table(random, rows, zone, is_new=False):
    """New rows also have categories that training lacks."""

    def pick(values, dtype, unseen=()):
        values = [*values, *(unseen if is_new else ()), None]
        return pd.Series([values[at] for at in random.integers(len(values), size=rows)], dtype=dtype)

    moments = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(random.integers(0, 6000, 30) * 3601, "s")
    days = pd.date_range("2023-12-25", periods=20, freq="9D")
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "amount": pick([0.0, -0.0, 2.9, 1.125, -1250.5, 1e-7, 123456789.25], float),
            "single": pick([0.5, 0.25, -3], "float32"),
            "count": pick([0, -1, 7, 20240131], "Int64"),
            "price": pick([Decimal("1.50"), Decimal("1250.00")], object),
            "flag": pick([True, False], "boolean"),
            "word": pick(WORDS, "str", ["unseen", "2.0"]),
            "shop": pick([1, 2, 30], "Int64", [9000]).astype("category"),
            "zip": pick(["00501", "02134", "10001"], "str", ["00999"]),
            "code": pick([1234567890123456789, 1234567890123456788, 5], "Int64", [1234567890123456787]),
            "moment": pick(moments, "datetime64[us, UTC]").dt.tz_convert(zone),
            "day": pick(days.date, object),
            "review": pick([f"the {random.integers(5)}th thing, said {row} times" for row in range(9 * rows)], "str"),
            "empty": pick([], float),
            "constant": 1,
            "y": np.resize(["yes", "no", "no"], rows),
        }
    )


def as_json(frame):
    return [{name: plain_cell(value) for name, value in row.items()} for row in frame.to_dict("records")]


def as_text(frame):
    """What a person would type into the dashboard's form."""
    return [{name: None if cell is None else str(cell) for name, cell in row.items()} for row in as_json(frame)]


def as_pandas_reads_it_back(frame):
    """Codes become floats once they have a gap, and times lose their zone's name."""
    return frame.assign(
        shop=frame["shop"].astype(float), zip=frame["zip"].astype(float), moment=frame["moment"].dt.tz_convert("UTC")
    )


def write_files(frame, folder):
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / "rows.parquet")
    frame.to_feather(folder / "rows.arrow")
    frame.to_csv(folder / "rows.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    as_pandas_reads_it_back(frame).to_csv(folder / "floats.csv", index=False)
    german = frame.astype({"price": float}).assign(day=pd.to_datetime(frame["day"]).dt.strftime("%d.%m.%Y"))
    german.to_csv(folder / "german.csv", index=False, sep=";", decimal=",")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in as_json(frame)))
    return sorted(folder.iterdir())


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.system) for seed in range(1, 6))])
@pytest.mark.parametrize("learner", LEARNERS)
async def test_every_way_in_gives_one_prediction_for_each_row_and_the_same(shared_cluster, tmp_path, learner, seed):
    random = np.random.default_rng([seed, list(LEARNERS).index(learner)])
    zone = ZONES[random.integers(len(ZONES))]
    train, new = draw_table(random, 90, zone), draw_table(random, int(random.integers(12, 30)), zone, is_new=True)
    files = write_files(new, tmp_path / "new")
    source = train if random.integers(2) else write_files(train, tmp_path / "train")[-1]
    with shardfit.Client(shared_cluster.url) as client:
        job = client.train(
            source, "y", ignore=["row"], validation=files[random.integers(len(files))], **LEARNERS[learner]
        )
        model = job.wait(progress=False)
        model.save(saved := tmp_path / "model.json")
        expected = model.decision_function(new).tolist()
        assert len(expected) == len(new)
        assert (len(set(expected)) == 1) == (" no " in learner)

        found = {path.name: model.decision_function(path) for path in files}
        for name, rows in {
            "Polars": pl.from_pandas(new),
            "Arrow": pa.table(new),
            "dicts": new.to_dict("records"),
            "columns in another order": new[new.columns[::-1]],
            "read back": as_pandas_reads_it_back(new),
            "array": new[model.features].to_numpy(),
            "lists": new[model.features].to_numpy().tolist(),
        }.items():
            found[name] = model.decision_function(rows)
        found["one row at a time"] = [model.decision_function(new[row : row + 1])[0] for row in range(len(new))]

        app = create_app(saved, ServeSettings())
        served = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
        async with (
            app.router.lifespan_context(app),
            served,
            httpx.AsyncClient(base_url=client.url, trust_env=False, timeout=120) as cluster,
        ):
            for name, rows in {"JSON": as_json(new), "the form": as_text(new)}.items():
                for place, http in {"cluster": cluster, "serve": served}.items():
                    reply = await http.post(f"/v1/models/{model.id}/predict", json={"rows": rows, "decision": True})
                    found[f"{name} to {place}"] = [one["decision"][0] for one in reply.json()["predictions"]]
        answers = client.predict(model, new.to_dict("records"), decision=True).predictions
        found["Client.predict"] = [one.decision[0] for one in answers]

        predict_here(
            PredictArgs(saved, str(files[0]), ReadOptions(), None), Layout(decision=True), str(tmp_path / "out.csv")
        )
        found["the command"] = pl.read_csv(tmp_path / "out.csv")["decision"]
        for name, rows in {"frame": new, "file": files[random.integers(len(files))]}.items():
            out = shared_cluster.results / f"{model.id}-{name}"
            client.score(model, rows, str(out), format="parquet", decision=True).wait(progress=False)
            found[f"a job on a {name}"] = pd.read_parquet(out)["decision"]

        assert [name for name, margins in found.items() if list(margins) != expected] == []
        metrics = model.evaluate(new)
        assert {name: job.info.metrics.validation[name] for name in metrics} == pytest.approx(metrics, rel=1e-9)

    if learner == "sgd":
        with shardfit.Sender(f"every-way-{seed}", url=shared_cluster.url, init_model=saved) as sender:
            for rows in (new.to_dict("records"), as_text(new), as_pandas_reads_it_back(new).to_dict("records")):
                assert [one.prediction for one in sender.answers(rows, learn=False)] == pytest.approx(
                    expected, rel=1e-5
                )
            sender.delete()
