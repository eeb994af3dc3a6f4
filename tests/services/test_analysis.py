"""Segments, drift, curves, names, imports and remedies, each through every way in."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import confusion_matrix, roc_auc_score

import shardfit
from shardfit.errors import ShardfitError
from tests.support.commands import fail, succeed
from tests.support.data import customers_for

TRAINING = pd.DataFrame(customers_for("churn", 3000, finite=True))
NEW = pd.DataFrame(customers_for("churn", 2000, seed=1, finite=True))
NEW = NEW.assign(age=NEW["age"] + 25, region=np.resize(["north", "south", "south", None], len(NEW)))
NEW.loc[:599, "city"] = "a new city"


@pytest.fixture(scope="module")
def client(shared_cluster):
    with shardfit.Client(shared_cluster.url) as client:
        yield client


@pytest.fixture(scope="module")
def job(client):
    settings = {"n_estimators": 10, "validation_fraction": 0.25, "held_out_predictions": True}
    job = client.train(TRAINING.assign(note="same"), "y", name="First try", ignore=["note"], **settings)
    job.wait()
    return job


@pytest.fixture
def files(client, job, tmp_path):
    client.model(job.info.model).save(tmp_path / "model.json")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "model.json", tmp_path / "new.csv"


def score(client, job, **keywords):
    scoring = client.score(job.info.model, NEW, **keywords)
    scoring.wait()
    return scoring.info.output


def test_metrics_by_segment(client, job, files):
    model = shardfit.load(files[0])
    by_region = model.evaluate(NEW, by="region")
    assert list(by_region) == ["south", None, "north"]
    for region, rows in NEW.groupby(NEW["region"].fillna("")):
        expected = roc_auc_score(rows["y"], model.predict_proba(rows)[:, 1])
        assert by_region[region or None]["auc"] == pytest.approx(expected, abs=1e-3)
    printed = json.loads(succeed("evaluate", *files, "--by", "region", "--json"))["segments"]
    scored = score(client, job, analyze={"by": "region"}).analysis.segments
    for segments in (printed, [one.model_dump() for one in scored]):
        assert {one["value"]: {"rows": one["rows"], **one["metrics"]} for one in segments} == by_region
    assert "(missing)" in succeed("evaluate", *files, "--by", "region")
    assert "regoin" in fail("evaluate", *files, "--by", "regoin")


def test_drift_finds_the_columns_that_moved(client, job, files):
    printed = json.loads(succeed("drift", *files, "--json"))
    shifts = {column["name"]: column["shift"] for column in printed["columns"]}
    assert list(shifts.values()) == sorted(shifts.values(), reverse=True)
    assert min(shifts["age"], shifts["city"]) > 0.25 > 0.05 > max(shifts["income"], shifts["noise"])
    assert shardfit.load(files[0]).drift(NEW) == printed == score(client, job).drift.model_dump()
    assert shardfit.load(files[0]).drift(TRAINING)["columns"][0]["shift"] < 1e-3


def test_curves_count_the_held_out_rows(shared_cluster, job):
    assert (job.info.held_out_rows, job.info.left_out) == (750, ["note"])
    curves = shared_cluster.http.get(f"/v1/jobs/{job.id}/curves").raise_for_status().json()
    held_out = job.held_out_predictions().to_pandas()
    is_positive, chances = held_out["label"] == "yes", held_out.iloc[:, -1]
    assert curves["confusion"] == confusion_matrix(is_positive, chances >= 0.5).tolist()
    for cut in curves["cuts"]:
        called = chances >= cut["threshold"]
        assert [cut["true_positives"], cut["false_positives"]] == [
            sum(called & is_positive),
            sum(called & ~is_positive),
        ]


def test_partial_dependence_is_the_mean_prediction(client, job):
    rows = NEW[:150]  # so few that all are sampled
    scoring = client.score(job.info.model, rows, analyze={})
    scoring.wait()
    analysis, model = scoring.info.output.analysis, client.model(job.info.model)
    assert analysis.effects[0].mean_size == pytest.approx(
        max(abs(own).mean() for own in model.explain(rows)[0].values())
    )
    assert {"age", "city"} <= {one.name for one in analysis.dependences}
    for one in analysis.dependences:
        expected = [model.predict_proba(rows.assign(**{one.name: value}))[:, 1].mean() for value in one.values]
        np.testing.assert_allclose(np.ravel(one.predictions), expected, rtol=1e-6)


def test_names_can_change_and_outlast_a_restart(own_cluster):
    own_cluster.start(workers=1)
    with shardfit.Client(own_cluster.url) as client:
        job = client.train(TRAINING, "y", name="First try", n_estimators=1)
        job.wait()
    paths = f"/v1/jobs/{job.id}", f"/v1/models/{job.info.model}"
    assert [own_cluster.http.get(path).json()["name"] for path in paths] == ["First try"] * 2
    for path in paths:
        own_cluster.http.patch(path, json={"name": f"<{path}>"}).raise_for_status()
    own_cluster.aggregator.terminate()
    own_cluster.aggregator.wait()
    own_cluster.start_aggregator()
    own_cluster.await_workers()
    assert [own_cluster.http.get(path).json()["name"] for path in paths] == [f"<{path}>" for path in paths]


def test_an_import_is_the_same_model_by_every_way_in(shared_cluster, client, tmp_path):
    rows = TRAINING.drop(columns="y").astype({"city": "category"})
    maker = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(rows, TRAINING["y"] == "yes")
    maker.save_model(theirs := tmp_path / "theirs.ubj")
    succeed("import", theirs, "--out", ours := tmp_path / "ours.json", "--label", "y", "--classes", "no,yes")
    query = {"label": "y", "classes": ["no", "yes"]}
    stored = shared_cluster.http.post("/v1/models", params=query, content=theirs.read_bytes()).raise_for_status().json()
    assert client.model(stored["id"]).to_bytes() == ours.read_bytes() == shardfit.load(theirs, **query).to_bytes()
    records = json.loads(rows[:50].to_json(orient="records", double_precision=15))
    served = [one.probabilities["yes"] for one in client.predict(stored["id"], records, explain=True).predictions]
    np.testing.assert_allclose(served, maker.predict_proba(rows[:50])[:, 1], atol=1e-6)
    further = [
        client.train(TRAINING, "y", init_model=stored["id"], n_estimators=3, placement=placement).wait().to_bytes()
        for placement in ("single", "spread")
    ]
    assert further[0] == further[1] != ours.read_bytes()
    TRAINING.to_csv(csv := tmp_path / "rows.csv", index=False)
    assert "keeps no summaries" in fail("drift", ours, csv)


def test_an_error_has_its_option_as_data_and_as_a_keyword(shared_cluster, client, tmp_path):
    (path := tmp_path / "days.csv").write_text("day,y\n01/02/2024,1\n03/04/2024,2\n")
    reply = shared_cluster.http.post("/v1/datasets", content=path.read_bytes())
    assert reply.json()["remedies"] == [{"option": "date_order", "choices": ["dmy", "mdy"]}]
    with pytest.raises(ShardfitError, match=re.escape("In Python, give options={'date_order': 'dmy'}")):
        client.upload(path)
    assert client.upload(path, options={"date_order": "dmy"}).rows == 2
