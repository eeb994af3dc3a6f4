import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shardfit.learners.scorer import Scorer
from tests.support.cluster import wait_for
from tests.support.commands import fail, succeed
from tests.support.data import customers_for, fit, write_csv

ROW = {"age": 30, "income": None, "city": "Atlantis", "noise": 0}


@pytest.fixture(scope="module")
def models():
    return [fit(customers_for("churn", 500, seed), n_estimators=3, threshold=0.3)[0] for seed in range(2)]


def point(cluster, name, model):
    return cluster.http.put(f"/v1/aliases/{name}", json={"model": model}).raise_for_status().json()


@pytest.mark.system
def test_repointing_under_load_fails_no_call_even_if_the_old_model_is_deleted_at_once(shared_cluster, models):
    cluster, done, answers = shared_cluster, threading.Event(), []
    expected = {
        hashlib.sha256(one.to_bytes()).hexdigest(): Scorer(one).score_records([ROW])[0][0].probabilities
        for one in models
    }

    def call(explain):  # with which a worker answers
        with httpx.Client(base_url=cluster.url, timeout=120, trust_env=False) as http:
            while not done.is_set():
                reply = http.post("/v1/models/busy/predict", json={"rows": [ROW], "explain": explain})
                answers.append((reply.status_code, reply.json()))

    targets = [point(cluster, "busy", cluster.add_model(models[0]))["model"]]
    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(call, number % 2 == 1) for number in range(6)]
        try:
            for turn in range(1, 13):
                wait_for(lambda: answers and answers[-1][1].get("model") == targets[-1], "the new model")
                targets.append(point(cluster, "busy", cluster.add_model(models[turn % 2]))["model"])
                assert cluster.http.post("/v1/models/busy/predict", json={"rows": [ROW]}).json()["model"] == targets[-1]
                cluster.http.delete(f"/v1/models/{targets[-2]}").raise_for_status()
        finally:
            done.set()
    assert [caller.exception() for caller in callers] == [None] * 6
    assert {status for status, _ in answers} == {200}
    assert all(reply["predictions"][0]["probabilities"] == expected[reply["sha256"]] for _, reply in answers)


def test_an_alias_works_wherever_an_id_does(shared_cluster, models, tmp_path):
    cluster, source = shared_cluster, write_csv(tmp_path / "rows.csv", customers_for("churn", 500))
    model = point(cluster, "everywhere", cluster.add_model(models[0]))["model"]
    for route in ("", "/file", "/schema", "/export?to=xgboost"):
        by_alias, by_id = (
            cluster.http.get(f"/v1/models/{name}{route}").raise_for_status() for name in ("everywhere", model)
        )
        assert by_alias.content == by_id.content
    job = cluster.finish(
        cluster.submit(cluster.upload(source), label="y", init_model="everywhere", params={"n_estimators": 1})
    )
    assert (job["state"], job["init_model"]) == ("succeeded", model)
    (tmp_path / "model.json").write_bytes(models[0].to_bytes())
    for command in ("predict", "evaluate"):
        by_file = succeed(command, tmp_path / "model.json", source)
        assert succeed(command, "everywhere", source, env={"SHARDFIT_URL": cluster.url}) == by_file
    assert "not a file, nor a model or an alias" in fail("describe", "nowhere", "--url", cluster.url)


def test_the_registry_outlasts_the_job_and_its_data(shared_cluster):
    cluster, source = shared_cluster, write_csv(shared_cluster.data / "registry.csv", customers_for("churn", 500))
    young, old = (cluster.register(source, where=where) for where in ("age < 60", "age >= 60"))
    job = cluster.finish(cluster.submit(young["id"], label="y", validation=old["id"], params={"n_estimators": 2}))
    for path in (f"jobs/{job['id']}", f"datasets/{young['id']}", f"datasets/{old['id']}"):
        cluster.http.delete(f"/v1/{path}").raise_for_status()
    info = cluster.http.get(f"/v1/models/{job['model']}").json()
    assert (info["dataset"]["sources"], info["dataset"]["rows"] + info["validation"]["rows"]) == ([str(source)], 500)
    assert (info["validation"]["where"], info["metrics"], info["request"]) == (
        "age >= 60",
        job["metrics"],
        job["request"],
    )
    assert b"registry.csv" not in cluster.http.get(f"/v1/models/{job['model']}/file").content
