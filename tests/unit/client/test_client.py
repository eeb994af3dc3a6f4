import asyncio
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import shardfit
from tests.support.cluster import free_port
from tests.support.data import customers_for, fit, predict, read_table, write_csv, write_libsvm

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


def model_of(columns, label="y"):
    return shardfit.Model(fit(columns, label, n_estimators=5)[0].to_bytes())


def test_a_matrix_is_matched_by_position_and_must_have_the_models_width(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 3))
    y = (x[:, 0] > 0).astype(int)
    by_names = [
        model_of(dict(zip(names, x.T, strict=True)) | {"y": y}) for names in (["f0", "f1", "f2"], ["f3", "f2", "f1"])
    ]
    sparse = model_of(read_table(write_libsvm(tmp_path / "rows.svm", y, x, first_index=0)), "label")
    for model in (*by_names, sparse):
        assert (model.predict(x) == y).all()
        with pytest.raises(shardfit.InvalidInputError, match="has 2 columns"):
            model.predict(scipy.sparse.csr_array(x[:, 1:]))
    with pytest.raises(shardfit.InvalidInputError, match="has 200 columns"):
        by_names[0].predict(x.T)
    with pytest.warns(UserWarning, match="has 200 columns"):
        sparse.predict(x.T)
    assert (sparse.predict_proba(np.ma.masked_all((1, 3))) == sparse.predict_proba(np.full((1, 3), np.nan))).all()


def test_what_pandas_makes_is_read_for_its_values(client):
    frame = pd.DataFrame(ROWS).assign(
        band=lambda rows: pd.cut(rows["age"], 3), rare=pd.arrays.SparseArray(np.arange(600) % 2)
    )
    model = client.train(frame.drop(columns="y"), frame[["y"]], n_estimators=9, colsample_bytree=0.3).wait()
    expected, as_text = model.predict_proba(frame.assign(unused=[1, "a"] * 300)), frame.astype({"band": str})
    assert (model.classes, "band" in model.importances) == (["no", "yes"], True)
    assert (model.predict_proba(as_text.to_dict()) == expected).all()
    assert (model.predict_proba(as_text.iloc[0].to_dict()) == expected[:1]).all()
    client.delete(model)


def test_a_model_warns_of_new_categories_and_takes_na_for_missing(tmp_path):
    model = model_of({"zip": ["01234", "02345"] * 20, "y": np.arange(40) % 2})
    with pytest.warns(UserWarning, match="does not know: 20 in 'zip'"):
        model.predict(pd.DataFrame({"zip": [1234, 9999] * 20}))
    with warnings.catch_warnings(action="error"):
        model.predict(write_csv(tmp_path / "rows.csv", {"n": range(40), "zip": ["NA"] * 40}))
