"""What earlier releases stored. These files are never rewritten: a new format version adds new ones."""

import json
import shutil
from pathlib import Path

import pytest

import shardfit

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected.json").read_text())
THIRD_STEP = [-2 - 3 - 3.5] * 2  # of SGD from 0, with rate 1, momentum 0.5 and gradients of 2


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_a_stored_model_predicts_as_it_did(name):
    model, rows = shardfit.load(HERE / name), EXPECTED["rows"]
    has_chances = "yes" in model.classes
    values = model.predict_proba(rows)[:, model.classes.index("yes")] if has_chances else model.predict(rows).tolist()
    assert values == pytest.approx(EXPECTED["predictions"][name], rel=1e-12)


@pytest.mark.parametrize("state", sorted(path.name for path in HERE.glob("state-*")))
def test_a_stored_state_folder_opens_whole(processes, state):
    shutil.copytree(HERE / state, processes.folder, dirs_exist_ok=True)
    processes.start(workers=1)
    (dataset,), (unfinished, job) = (processes.http.get(f"/v1/{kind}").json()["items"] for kind in ("datasets", "jobs"))
    assert (dataset["rows"], job["state"]) == (60, "succeeded")
    assert processes.events(job["id"], "state")[-1]["message"] == "succeeded"
    assert processes.http.post(f"/v1/models/{job['model']}/predict", json={"rows": EXPECTED["rows"]}).is_success
    chances = shardfit.Model(processes.model_of(unfinished["id"])).predict_proba(EXPECTED["rows"])[:, 1]
    assert chances == pytest.approx(json.loads((HERE / f"expected-{state}.json").read_text())["unfinished"], rel=1e-12)
    with shardfit.Store("dist_sync", name="weights", url=processes.url, rank=1) as store:
        assert store.pushpull({"w": [1, 1]})["w"].tolist() == THIRD_STEP  # rank 0 has pushed already


@pytest.mark.parametrize("snapshot", sorted(HERE.glob("store-*")), ids=lambda path: path.name)
def test_a_stored_snapshot_goes_on_with_its_momentum(snapshot):
    store = shardfit.Store("local")
    store.load(snapshot)
    assert store.pushpull({"w": [2, 2]})["w"].tolist() == THIRD_STEP


def test_a_stored_store_keeps_its_compression_and_its_clocks(own_cluster):
    """Each has a threshold of 2, and rank 0 is two pushes ahead. The folder's log holds the second of them."""
    shutil.copytree(HERE / "clocks-4", own_cluster.folder, dirs_exist_ok=True)
    own_cluster.start_aggregator()
    own_cluster.http.put("/v1/stores/restored/snapshot", content=(HERE / "store-2.snapshot").read_bytes())
    for name in ("logged", "restored"):
        refusal = own_cluster.http.post(f"/v1/stores/{name}/pull", json={"keys": ["w"], "parts": [0], "timeout": 0})
        assert refusal.json()["wanted"] == [1]
        with shardfit.Store("dist_async", name=name, url=own_cluster.url, rank=1) as store:
            assert store.pushpull({"w": [3, 3]})["w"].tolist() == THIRD_STEP


@pytest.mark.parametrize("state", sorted(path.name for path in HERE.glob("stream-*")))
def test_a_stored_stream_knows_its_batches_and_goes_on(processes, state):
    """It has learned two batches, with a snapshot between them."""
    shutil.copytree(HERE / state, processes.folder, dirs_exist_ok=True)
    processes.start(workers=1)
    for sequence, (line, expected) in enumerate([("1 | a", 0), ("0 | a b:2", 0.506931), ("1 2 | a", 0.339590)]):
        answers = processes.http.post(f"/v1/streams/live/examples?sender=me&sequence={sequence}", content=line).json()
        assert answers["predictions"] == pytest.approx([expected], abs=1e-6)
    assert processes.http.get("/v1/streams/live").json()["examples"] == 3


@pytest.mark.parametrize("state", sorted(path.name for path in HERE.glob("registry-*")))
def test_stored_aliases_conditions_and_scores_open_whole(processes, state):
    """An alias has had two models, each with a threshold of 0.3, and the second has scored three rows."""
    shutil.copytree(HERE / state, processes.folder, dirs_exist_ok=True)
    processes.start(workers=1)
    scoring, second, first = processes.http.get("/v1/jobs").json()["items"]
    info = processes.http.get("/v1/models/current").json()
    assert (info["id"], info["dataset"]["where"], info["metrics"]) == (second["model"], "age > 20", second["metrics"])
    for job in (scoring, processes.finish(processes.score(**scoring["request"]))):
        lines = processes.http.get(f"/v1/jobs/{job['id']}/parts/part-00000.csv").text.splitlines()
        assert [line[:12] for line in lines] == ["id,predictio", "000,no,0.623", "001,yes,0.72", "002,yes,0.72"]
    assert processes.http.post("/v1/aliases/current/rollback").json()["model"] == first["model"]
