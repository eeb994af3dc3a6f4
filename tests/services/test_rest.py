"""The public routes of a running cluster."""

import json

import pytest

from shardfit.learners.registry import load_model
from shardfit.messages.codec import ARROW, decode
from shardfit.messages.rows import SampleBatch
from tests.support.cluster import wait_for
from tests.support.data import all_rows, customers, plain, predict, read_table, write_csv

SHORT = {"label": "churn", "ignore": ["spend"], "params": {"n_estimators": 3}}


@pytest.fixture(scope="module")
def source(shared_cluster):
    return write_csv(shared_cluster.data / "customers.csv", customers(1000))


@pytest.fixture(scope="module")
def dataset(shared_cluster, source):
    return shared_cluster.upload(source, shard_rows=300)


@pytest.fixture
def http(shared_cluster):
    return shared_cluster.http


def assert_problem(response, status, complaint):
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.status_code, response.json()["status"]) == (status, status)
    assert complaint in response.json()["detail"]


@pytest.mark.parametrize("media_type", ["application/json", ARROW])
def test_shards_are_consecutive_rows_in_either_encoding(http, source, dataset, media_type):
    response = http.get(f"/v1/datasets/{dataset}/shards/3", headers={"Accept": media_type})
    assert response.headers["content-type"] == media_type
    shard = decode(SampleBatch, response.content, media_type)
    assert shard.row_ids.tolist() == list(range(900, 1000))
    assert plain(shard) == plain(all_rows(read_table(source)).take(slice(900, None)))
    assert_problem(http.get(f"/v1/datasets/{dataset}/shards/4"), 404, "shards 0 to 3")


def test_a_job_reports_its_events_and_its_model_scores_rows(shared_cluster, http, dataset):
    job = shared_cluster.submit(dataset, validation=dataset, **SHORT)
    followed = [json.loads(line) for line in http.get(f"/v1/jobs/{job}/follow").iter_lines()]
    assert [event["number"] for event in followed] == list(range(len(followed)))
    assert [event["message"] for event in followed if event["kind"] == "state"] == ["queued", "running", "succeeded"]
    measured = [event["metrics"] for event in followed if "iteration" in event]
    assert [[role for role, values in one.items() if values] for one in measured] == [["train", "validation"]] * 3
    page = http.get(f"/v1/jobs/{job}/events", params={"offset": 1, "limit": 2}).json()
    assert ([event["number"] for event in page["items"]], page["next_offset"]) == ([1, 2], 3)

    content = shared_cluster.model_of(job)
    copy = http.post("/v1/models", content=content).json()
    assert copy["sha256"] == http.get(f"/v1/models/{shared_cluster.job(job)['model']}").json()["sha256"]
    rows = customers(3, seed=5)
    records = [{name: str(values[n]) for name, values in rows.items()} for n in range(3)]
    scored = http.post(f"/v1/models/{copy['id']}/predict", json={"rows": records}).json()["predictions"]
    assert [one["probabilities"]["yes"] for one in scored] == predict(load_model(content), rows).tolist()
    by_a_worker = http.post(f"/v1/models/{copy['id']}/predict", json={"rows": records * 200}).json()["predictions"]
    assert by_a_worker == scored * 200
    numbers = [record | {"age": float(record["age"])} for record in records]
    assert http.post(f"/v1/models/{copy['id']}/predict", json={"rows": numbers}).json()["predictions"] == scored
    assert_problem(http.post(f"/v1/models/{copy['id']}/predict", json={"rows": [{}]}), 422, "'age' is absent")
    assert http.delete(f"/v1/models/{copy['id']}").status_code == 204
    assert_problem(http.post(f"/v1/models/{copy['id']}/predict", json={"rows": records}), 404, "no such model")


def test_a_running_job_keeps_its_data_until_it_is_cancelled(shared_cluster, http, source):
    dataset = shared_cluster.upload(source)
    job = shared_cluster.submit(dataset, label="churn", params={"n_estimators": 100_000})
    wait_for(lambda: shared_cluster.job(job)["progress"], "training")
    assert_problem(http.delete(f"/v1/datasets/{dataset}"), 409, job)
    assert http.post(f"/v1/jobs/{job}/cancel").json()["state"] == "cancelled"
    assert shared_cluster.model_of(shared_cluster.submit(dataset, **SHORT))
    for path in (f"/v1/jobs/{job}", f"/v1/datasets/{dataset}"):
        assert (http.delete(path).status_code, http.get(path).status_code) == (204, 404)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"a,b\n", "no rows"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "line 3: 3 field(s)"),
        (b"PAR1\x15", "cannot be read"),
    ],
)
def test_a_bad_upload_is_refused_and_leaves_nothing(shared_cluster, http, content, complaint):
    uploads = shared_cluster.folder / "datasplit" / "uploads"
    before = http.get("/v1/datasets").json(), set(uploads.iterdir())
    assert_problem(http.post("/v1/datasets", content=content), 422, complaint)
    assert (http.get("/v1/datasets").json(), set(uploads.iterdir())) == before


@pytest.mark.parametrize(
    ("change", "status", "complaint"),
    [
        ({"label": "chrun"}, 422, "did you mean 'churn'?"),
        ({"params": {"max_dept": 2}}, 422, "did you mean 'max_depth'?"),
        ({"parms": {}}, 422, "did you mean 'params'?"),
        ({"learner": "gbm"}, 422, "did you mean 'gbt'?"),
        ({"dataset": "data-0"}, 404, "no such data set"),
        ({"dataset": "../uploads"}, 422, "dataset='../uploads'"),
    ],
)
def test_a_bad_job_is_refused_when_it_is_submitted(http, dataset, change, status, complaint):
    assert_problem(http.post("/v1/jobs", json={"dataset": dataset} | SHORT | change), status, complaint)


def test_a_job_that_fails_in_a_worker_says_why_and_the_next_one_runs(shared_cluster, dataset):
    failed = shared_cluster.finish(shared_cluster.submit(dataset, label="churn", weight="noise"))
    assert failed["state"] == "failed"
    assert "a weight cannot be negative" in failed["detail"]
    assert shared_cluster.model_of(shared_cluster.submit(dataset, **SHORT))


def test_other_mistakes_are_problem_documents_too(http):
    assert_problem(http.post("/v1/jobs", content=b"{"), 422, "not valid JSON")
    assert_problem(http.get("/v1/jobs", params={"limit": 0}), 422, "limit='0'")
    assert_problem(http.get("/v2/jobs"), 404, "GET /v2/jobs")
    assert_problem(http.post("/v1/models", content=b"{}"), 422, "not a shardfit model")
    assert_problem(http.post("/v1/datasets", files={"file": b"a\n1\n"}), 422, "--data-binary")
    assert_problem(http.post("/v1/datasets", params={"seperator": ";"}, content=b"a\n1\n"), 422, "separator")


def test_files_are_registered_only_from_allowed_folders(shared_cluster, http, source, tmp_path):
    registered = http.post("/v1/datasets", json={"sources": [str(source)]}).json()
    assert shared_cluster.model_of(shared_cluster.submit(registered["id"], **SHORT))  # without waiting for it
    secret = write_csv(tmp_path / "secret.csv", {"a": [1]})
    (shared_cluster.data / "linked").mkdir()
    (shared_cluster.data / "linked" / "link.csv").symlink_to(secret)
    for outside in (
        secret,
        tmp_path / "absent",
        tmp_path / "*",
        shared_cluster.data / "linked",
        shared_cluster.data / "..",
    ):
        assert_problem(http.post("/v1/datasets", json={"sources": [str(outside)]}), 403, "--allow")
