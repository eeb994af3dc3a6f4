"""Real processes die during a scoring job. A gate holds the workers at a part, so that each fault lands there."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import faulty as faulty
from tests.support.cluster import wait_for
from tests.support.commands import succeed
from tests.support.data import fit, payments
from tests.support.processes import kill

pytestmark = pytest.mark.system

PARTS = 5
PART_ROWS = 200_000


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


def test_it_goes_on_after_both_other_services_restart(processes, halfway, table):
    kill(processes.aggregator)
    kill(processes.datasplit)
    processes.start_aggregator()
    processes.gate.unlink()
    processes.start_datasplit()
    check_whole(processes, halfway, table[1])
    assert len(processes.events(halfway, "part")) == PARTS


def test_a_running_job_holds_its_model_and_folder_and_a_cancelled_one_leaves_nothing(processes, halfway):
    job = processes.job(halfway)
    assert processes.http.delete(f"/v1/models/{job['model']}").status_code == 409
    assert "is writing to" in processes.http.post("/v1/jobs/scoring", json=job["request"]).json()["detail"]
    assert processes.http.post(f"/v1/jobs/{halfway}/cancel").json()["state"] == "cancelled"
    processes.gate.unlink()
    assert list((processes.results / "tonight").iterdir()) == []
    assert processes.finish(processes.score(**job["request"]))["state"] == "succeeded"
