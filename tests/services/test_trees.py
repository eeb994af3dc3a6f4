"""The tree learners' modes on a cluster, through REST."""

import json

import numpy as np
import pytest

from shardfit.learners.exporting import export_model
from shardfit.learners.registry import load_model
from tests.support.data import customers_for, fit, write_csv

RECORD = {"age": 30, "income": None, "city": "city 3", "noise": 0.5}


def train(cluster, folder, label, **request):
    dataset = cluster.upload(write_csv(folder / "rows.csv", customers_for(label, 1500)))
    return cluster.submit(dataset, label="y", shard_rows=400, **request)


@pytest.mark.parametrize(
    ("label", "learner", "params"),
    [
        ("tier", "forest", {"n_estimators": 30, "max_depth": 6, "cv": 2}),
        (
            "tier",
            "gbt",
            {"n_estimators": 50, "learning_rate": 0.5, "validation_fraction": 0.2, "early_stopping_rounds": 2},
        ),
        ("spend", "gbt", {"n_estimators": 4, "loss": "huber", "max_leaves": 8, "subsample": 0.8}),
        ("churn", "gbt", {"n_estimators": 4, "sampling_method": "gradient_based", "subsample": 0.3}),
    ],
)
def test_a_job_has_the_model_and_metrics_of_one_process(shared_cluster, tmp_path, label, learner, params):
    job = train(shared_cluster, tmp_path, label, learner=learner, params=params)
    model, report = fit(customers_for(label, 1500), learner=learner, **params)
    assert shared_cluster.model_of(job) == model.to_bytes()
    ended = shared_cluster.job(job)
    assert (ended["metrics"], ended["best_iteration"]) == (report.metrics.model_dump(), report.best_iteration)
    assert ended["folds"] == [fold.model_dump() for fold in report.folds]


@pytest.mark.parametrize("placement", ["spread", "single"])
def test_the_job_and_the_registry_warn_of_a_model_without_a_split(shared_cluster, tmp_path, placement):
    params = {"n_estimators": 2, "gamma": 1e6, "cv": 2}
    ended = shared_cluster.finish(train(shared_cluster, tmp_path, "churn", params=params, placement=placement))
    (warning,) = ended["warnings"]
    assert "ruled out by gamma=1000000." in warning
    assert shared_cluster.http.get(f"/v1/models/{ended['model']}").json()["warnings"] == [warning]


def test_a_model_goes_on_explains_and_exports(shared_cluster, tmp_path):
    http = shared_cluster.http
    first = shared_cluster.finish(train(shared_cluster, tmp_path, "churn", params={"n_estimators": 3, "max_depth": 2}))
    job = train(shared_cluster, tmp_path, "churn", init_model=first["model"], params={"n_estimators": 2})
    model = load_model(content := shared_cluster.model_of(job))
    assert content == fit(customers_for("churn", 1500), n_estimators=5, max_depth=2)[0].to_bytes()

    url = f"/v1/models/{shared_cluster.job(job)['model']}"
    assert sum(http.get(url).json()["splits"].values()) == 5 * 3
    (answer,) = http.post(f"{url}/predict", json={"rows": [RECORD], "explain": True}).json()["predictions"]
    (shares,), chances = answer["contributions"], answer["probabilities"]
    assert (shares["of_class"], list(shares["features"])) == ("yes", list(RECORD))
    assert shares["bias"] + sum(shares["features"].values()) == pytest.approx(np.log(chances["yes"] / chances["no"]))
    for to in ("xgboost", "onnx", "coding", "text"):
        assert http.get(f"{url}/export", params={"to": to}).content == export_model(model, to).content


def test_an_export_that_loses_precision_says_so_in_a_header(shared_cluster):
    model, _ = fit({"día\r\nx: y": np.tile([20180128, 20180129], 20), "y": np.tile([0, 1], 20)}, n_estimators=1)
    uploaded = shared_cluster.http.post("/v1/models", content=model.to_bytes()).json()["id"]
    reply = shared_cluster.http.get(f"/v1/models/{uploaded}/export?to=xgboost")
    assert json.loads(reply.headers["Shardfit-Notes"]) == export_model(model, "xgboost").notes != []
