import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shardfit.learners.scorer import Scorer
from tests.support.data import customers_for, fit, write_csv
from tests.support.processes import code_under, fail, free_port, kill, succeed, wait_for

ROW = {"age": 30, "income": None, "city": "Atlantis", "noise": 0}


@pytest.fixture(scope="module")
def models():
    return [fit(customers_for("churn", 500, seed), n_estimators=3, threshold=0.3)[0] for seed in range(2)]


def point(cluster, name, model):
    return cluster.http.put(f"/v1/aliases/{name}", json={"model": model}).raise_for_status().json()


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


def test_an_alias_keeps_its_model_and_its_earlier_targets_through_a_restart(processes, models):
    processes.start(workers=0)
    http, (first, second, third) = processes.http, (processes.add_model(models[0]) for _ in range(3))
    for model in (first, second, second, third):
        point(processes, "fraud.v1", model)
    kill(processes.aggregator)
    processes.start_aggregator()
    alias = wait_for(lambda: http.get("/v1/aliases/fraud.v1").json(), "the aggregator")
    assert [alias["model"], *(one["model"] for one in alias["earlier"])] == [third, second, first]
    assert [http.delete(f"/v1/models/{name}").status_code for name in (third, "fraud.v1", second)] == [409, 409, 204]
    assert json.loads(succeed("alias", "fraud.v1", "--rollback", "--json", "--url", processes.url))["model"] == first
    assert "no earlier model" in fail("alias", "fraud.v1", "--rollback", "--url", processes.url)
    for name, model, status in (("new", "model-0", 404), (third, first, 422), ("a b", first, 422)):
        assert http.put(f"/v1/aliases/{name}", json={"model": model}).status_code == status
    assert [http.delete(path).status_code for path in ("/v1/aliases/fraud.v1", f"/v1/models/{first}")] == [204, 204]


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


def test_serve_answers_as_a_cluster_does(shared_cluster, processes, models, tmp_path):
    (tmp_path / "churn.json").write_bytes(models[0].to_bytes())
    env, url = {"SHARDFIT_PREDICT_TOKEN": "score"}, f"http://127.0.0.1:{(port := free_port())}/v1/models/any"
    _, *words = code_under("docs/scoring.md", "Without a cluster").split()
    ours = {"model.json": tmp_path / "churn.json", "8700": port}
    processes.start_command(*(ours.get(word, word) for word in words), env=env)
    call, headers = {"json": {"rows": [ROW], "explain": True}}, {"Authorization": "Bearer score"}
    served = wait_for(lambda: processes.http.post(f"{url}/predict", headers=headers, **call).json(), "serve")
    model = shared_cluster.add_model(models[0])
    assert served == shared_cluster.http.post(f"/v1/models/{model}/predict", **call).json() | {"model": "churn"}
    assert (served["unseen"], served["missing"]) == ({"city": 1}, {"income": 1})
    schema = processes.http.get(f"{url}/schema", headers=headers).json()
    assert schema == shared_cluster.http.get(f"/v1/models/{model}/schema").json() | {"model": "churn"}
    assert ([one["name"] for one in schema["inputs"]], schema["positive"], schema["threshold"]) == (
        list(ROW),
        "yes",
        0.3,
    )
    assert processes.http.post(f"{url}/predict", **call).status_code == 401
