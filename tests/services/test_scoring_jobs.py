import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import faulty as faulty
from tests.support.data import fit, payments, write_csv


@pytest.fixture(scope="module")
def model():
    return fit(payments(20_000), "outcome", positive="fraud", n_estimators=5)[0]


def test_parts_of_a_data_set_can_be_downloaded_until_the_job_is_deleted(shared_cluster, model, tmp_path):
    cluster, rows = shared_cluster, payments(50)
    rows["shop"][:3] = ["new", "new", None]
    dataset = cluster.upload(write_csv(tmp_path / "rows.csv", rows), where="payment_id < 20")
    request = {"dataset": dataset, "where": "payment_id != 19", "keep": ["payment_id"], "format": "parquet"}
    job = cluster.finish(cluster.score(model=cluster.add_model(model), **request))
    assert job["output"].pop("drift")["rows"] == 19
    assert job["output"] == {"parts": ["part-00000.parquet"], "unseen": {"shop": 2}, "missing": {"shop": 1}}
    url = f"/v1/jobs/{job['id']}/parts/part-00000.parquet"
    assert (
        pq.read_table(pa.py_buffer(cluster.http.get(url).content))["payment_id"].to_pylist() == rows["payment_id"][:19]
    )
    assert cluster.http.delete(f"/v1/jobs/{job['id']}").is_success
    assert cluster.http.get(url).status_code == 404
    assert not (cluster.folder / "datasplit/results" / job["id"]).exists()
    assert cluster.http.get(f"/v1/datasets/{dataset}/rows/0").is_success


def test_nothing_is_written_outside_the_allowed_place_or_over_a_file(shared_cluster, model):
    cluster, results = shared_cluster, shared_cluster.results
    request = {"model": cluster.add_model(model), "sources": [str(write_csv(cluster.data / "score.csv", payments(5)))]}
    (results / "taken").mkdir(parents=True)
    (results / "taken/part-00000.csv").write_text("mine")
    (results / "link").symlink_to(cluster.data)
    for out, status in {
        "../data/new": 403,
        "link/new": 403,
        "../results-2": 403,
        "taken": 409,
        "taken/part-00000.csv": 422,
    }.items():
        assert cluster.http.post("/v1/jobs/scoring", json=request | {"out": f"{results}/{out}"}).status_code == status
    assert (results / "taken/part-00000.csv").read_text() == "mine"
    assert not (cluster.data / "new").exists()
    failed = cluster.finish(cluster.score(**request, keep=["id"], out=str(results / "failed")))
    assert "has no column 'id', which is to be kept" in failed["detail"]
