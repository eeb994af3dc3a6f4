import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import faulty as faulty
from tests.support.data import fit, payments, write_csv
from tests.support.processes import kill, succeed, wait_for

PARTS, PART_ROWS = 5, 200_000


@pytest.fixture(scope="module")
def model():
    return fit(payments(20_000), "outcome", positive="fraud", n_estimators=5)[0]


@pytest.fixture(scope="module")
def table(tmp_path_factory, model):
    """A folder of rows, and what `shardfit predict` makes of it."""
    (rows := tmp_path_factory.mktemp("scoring") / "rows").mkdir()
    for day in range(PARTS):
        pq.write_table(pa.table(payments(PART_ROWS, day)), rows / f"{day}.parquet")
    (path := rows.with_name("model.json")).write_bytes(model.to_bytes())
    return rows, succeed("predict", path, rows, "--keep=payment_id")


@pytest.fixture
def halfway(processes, monkeypatch, table, model):
    """A job whose first two parts are written, and whose workers each hold another."""
    monkeypatch.setenv("FAULTY_FOLDER", str(processes.folder))
    processes.worker_module = "tests.support.faulty"
    processes.gate = processes.folder / faulty.GATE
    processes.allowed.append(table[0])
    processes.gate.write_text("2")
    processes.start(workers=2)
    request = {"sources": [str(table[0])], "keep": ["payment_id"], "out": str(processes.results / "tonight")}
    job = processes.score(model=processes.add_model(model), **request)
    wait_for((processes.folder / f"{faulty.REACHED} 3").exists, "two workers at the gate")
    assert sorted(path.name for path in (processes.results / "tonight").iterdir()) == [
        "part-00000.csv",
        "part-00001.csv",
    ]
    return job


def check_whole(cluster, job, expected):
    ended, folder = cluster.finish(job), cluster.results / "tonight"
    assert (ended["state"], ended["detail"], ended["rows"]) == ("succeeded", None, PARTS * PART_ROWS)
    assert sorted(path.name for path in folder.iterdir()) == ["_SUCCESS", *ended["output"]["parts"]]
    headers, _, bodies = zip(
        *((folder / name).read_text().partition("\n") for name in ended["output"]["parts"]), strict=True
    )
    (header,) = set(headers)
    is_equal = f"{header}\n{''.join(bodies)}" == expected  # pytest would take minutes to show a difference
    assert is_equal
    assert cluster.http.get("/v1/datasets").json()["items"] == []


def test_workers_that_die_before_or_after_writing_lose_and_double_no_row(processes, halfway, table):
    kill(processes.workers[0])
    (fatal := processes.folder / f"{faulty.FATAL} 4").touch()
    processes.gate.unlink()
    processes.workers[1].wait(120)
    wait_for(lambda: processes.job(halfway)["detail"] == "waiting for a worker", "the loss")
    assert not (processes.results / "tonight/_SUCCESS").exists()
    fatal.unlink()
    processes.add_workers(1)
    check_whole(processes, halfway, table[1])
    assert len(processes.events(halfway, "worker_lost")) == 2


@pytest.mark.system
def test_it_goes_on_after_both_other_services_restart(processes, halfway, table):
    kill(processes.aggregator)
    kill(processes.datasplit)
    processes.start_aggregator()
    processes.gate.unlink()
    processes.start_datasplit()
    check_whole(processes, halfway, table[1])
    assert len(processes.events(halfway, "part")) == PARTS


@pytest.mark.system
def test_a_running_job_holds_its_model_and_folder_and_a_cancelled_one_leaves_nothing(processes, halfway):
    job = processes.job(halfway)
    assert processes.http.delete(f"/v1/models/{job['model']}").status_code == 409
    assert "is writing to" in processes.http.post("/v1/jobs/scoring", json=job["request"]).json()["detail"]
    assert processes.http.post(f"/v1/jobs/{halfway}/cancel").json()["state"] == "cancelled"
    processes.gate.unlink()
    assert list((processes.results / "tonight").iterdir()) == []
    assert processes.finish(processes.score(**job["request"]))["state"] == "succeeded"


def test_parts_of_a_data_set_can_be_downloaded_until_the_job_is_deleted(shared_cluster, model, tmp_path):
    cluster, rows = shared_cluster, payments(50)
    rows["shop"][:3] = ["new", "new", None]
    dataset = cluster.upload(write_csv(tmp_path / "rows.csv", rows), where="payment_id < 20")
    request = {"dataset": dataset, "where": "payment_id != 19", "keep": ["payment_id"], "format": "parquet"}
    job = cluster.finish(cluster.score(model=cluster.add_model(model), **request))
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
