import asyncio
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import shardfit
from tests.data import customers_for, fit, predict, read_table, write_csv, write_libsvm
from tests.processes import free_port

ROWS = customers_for("churn", 600)


@pytest.fixture
def client(shared_cluster):
    with shardfit.Client(shared_cluster.url) as client:
        yield client


def test_every_kind_of_table_gives_one_model_and_its_predictions(client, tmp_path):
    expected, datasets = fit(ROWS, n_estimators=4)[0], client.datasets()
    frame = pd.DataFrame(ROWS, index=range(5, 605)).astype({"city": "category"})
    polars = pl.DataFrame(ROWS).with_columns(pl.col("city").cast(pl.Categorical))
    for table in (write_csv(tmp_path / "rows.csv", ROWS), frame, polars, pa.table(ROWS), frame.to_dict("records")):
        model = client.train(table, "y", n_estimators=np.int64(4)).wait(progress=False)
        assert model.to_bytes() == expected.to_bytes()
        assert (model.predict_proba(table)[:, 1] == predict(expected, ROWS)).all()
    apart = client.train(
        frame.drop(columns="y"), frame["y"], validation=(polars.drop("y"), polars["y"]), n_estimators=4
    )
    assert apart.wait().to_bytes() == expected.to_bytes()
    assert apart.info.metrics.validation == apart.info.metrics.train
    assert client.datasets() == datasets


@pytest.mark.parametrize("learner", ["gbt", "linear", "svm"])
def test_a_sparse_matrix_gives_the_model_of_its_libsvm_file(client, tmp_path, learner):
    sparse = scipy.sparse.random_array((300, 12), density=0.3, rng=0)
    dense = sparse.toarray()
    y = (dense[:, :6].sum(axis=1) > dense[:, 6:].sum(axis=1)).astype(int)
    expected = fit(read_table(write_libsvm(tmp_path / "rows.svm", y, dense, first_index=0)), "label", learner=learner)[
        0
    ]
    from_sparse, from_dense = (client.train(x, y, learner=learner).wait(progress=False) for x in (sparse, dense))
    assert from_sparse.to_bytes() == expected.to_bytes()
    for model in (from_sparse, from_dense):
        assert (model.decision_function(sparse) == model.decision_function(dense)).all()
        assert (model.predict(sparse) == y).mean() > 0.9


def test_a_loaded_model_predicts_explains_and_is_measured(tmp_path):
    (tmp_path / "model.json").write_bytes(fit(ROWS, n_estimators=4, positive="no")[0].to_bytes())
    model, frame = pickle.loads(pickle.dumps(shardfit.load(tmp_path / "model.json"))), pd.DataFrame(ROWS)
    chances, (by_feature, bias) = model.predict_proba(frame), model.explain(frame)
    assert (model.classes, list(by_feature)) == (["yes", "no"], model.features)
    assert (model.predict(frame[model.features].to_numpy()) == np.array(model.classes)[chances.argmax(axis=1)]).all()
    assert sum(by_feature.values()) + bias == pytest.approx(model.decision_function(frame))
    auc = roc_auc_score(frame["y"] == "no", chances[:, 1])
    assert model.evaluate(frame)["auc"] == model.evaluate(frame[model.features], ROWS["y"])["auc"] == pytest.approx(auc)
    assert model.predict(frame[:0]).shape == (0,)
    for rows, message in (
        (frame.drop(columns="age"), "no column 'age'"),
        (np.zeros((2, 3)), "has 3 columns"),
        ([1, 2], "shape"),
    ):
        with pytest.raises(shardfit.InvalidInputError, match=message):
            model.predict(rows)


def test_errors_are_typed(client):
    with pytest.raises(shardfit.InvalidInputError, match="did you mean 'max_depth'"):
        client.train(ROWS, "y", max_dept=2)
    with pytest.raises(shardfit.InvalidInputError, match="label has 2 values, and the data 600 rows"):
        client.train(ROWS, [0, 1])
    with pytest.raises(shardfit.JobFailedError, match="a weight cannot be negative"):
        client.train(ROWS, "y", weight=-np.ones(600)).wait()
    with pytest.raises(shardfit.NotFoundError):
        client.model("absent")
    with pytest.raises(shardfit.ForbiddenError):
        client.score(client.upload_model(shardfit.Model(fit(ROWS, n_estimators=1)[0].to_bytes())).id, ROWS, "elsewhere")
    with pytest.raises(shardfit.UnavailableError), shardfit.Client(f"http://127.0.0.1:{free_port()}") as absent:
        absent.workers()


def test_a_job_outlives_a_timeout_and_shows_its_progress(client, capsys):
    job = client.train(ROWS, "y", n_estimators=100_000)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0)
    assert not client.job(job.id).info.ended
    job.cancel()
    with pytest.raises(shardfit.JobFailedError, match="cancelled"):
        job.wait()
    client.train(ROWS, "y", n_estimators=2).wait()
    assert "training 100%" in capsys.readouterr().err


async def test_the_asyncio_client_trains_names_and_scores(shared_cluster):
    async with shardfit.AsyncClient(shared_cluster.url) as client:
        dataset = await client.upload(ROWS)
        jobs = [await client.train(dataset, "y", n_estimators=trees) for trees in (2, 3)]
        models = await asyncio.gather(*(job.wait(progress=False) for job in jobs))
        assert [model.to_bytes() for model in models] == [fit(ROWS, n_estimators=n)[0].to_bytes() for n in (2, 3)]
        await client.set_alias("from-python", models[1])
        row = {"age": np.int64(30), "income": np.nan, "city": "city 1", "noise": 0}
        reply = await client.predict("from-python", [row])
        assert (reply.model, reply.predictions[0].label) == (models[1].id, models[1].predict([row])[0])
        out = shared_cluster.results / "from-python"
        await (await client.score("from-python", dataset, str(out), format="parquet")).wait(progress=False)
        assert pd.read_parquet(out)["prediction"].tolist() == models[1].predict(ROWS).tolist()
        await client.delete(dataset.id)
        assert dataset.id not in [one.id for one in await client.datasets()]


def test_both_clients_have_the_same_calls():
    for blocking, awaited in ((shardfit.Client, shardfit.AsyncClient), (shardfit.Job, shardfit.AsyncJob)):
        assert {name for name in vars(blocking) if name[0] != "_"} <= set(vars(awaited))
