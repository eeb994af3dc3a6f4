"""What the aggregator has acknowledged survives its being killed."""

import json

import numpy as np
import pytest

import shardfit
from tests.support.cluster import wait_for
from tests.support.commands import fail, succeed
from tests.support.data import customers_for, fit
from tests.support.processes import kill

pytestmark = pytest.mark.system


def test_kill_9_loses_no_acknowledged_update_and_a_store_that_opted_out_says_so(processes, tmp_path):
    processes.start(workers=0)
    ranks = [shardfit.Store("dist_sync", name="kept", url=processes.url, rank=rank, parts=2) for rank in range(2)]
    fast = shardfit.Store("dist_sync", name="fast", url=processes.url, durable=False)
    unbroken = shardfit.Store("local")
    for store in (ranks[0], fast, unbroken):
        store.init({"w": np.zeros(200_000)})
        store.set_optimizer("adam")
    fast.save(tmp_path / "snapshot")
    for step, gradients in enumerate(np.random.default_rng(0).normal(size=(12, 2, 200_000))):
        ranks[0].push({"w": gradients[0]})
        if step in (2, 9):  # before and after the log has given way to a snapshot
            processes.aggregator.kill()
            processes.aggregator.wait()
            processes.start_aggregator()
        ranks[1].push({"w": gradients[1]})
        unbroken.push({"w": list(gradients)})
    assert (ranks[0].pull("w") == unbroken.pull("w")).all()

    with pytest.raises(shardfit.LostError, match="not durable"):
        fast.pull("w")
    assert [item["state"] for item in processes.http.get("/v1/stores").json()["items"]] == ["lost", "ready"]
    shardfit.Store("dist_sync", name="fast", url=processes.url).load(tmp_path / "snapshot")
    assert not fast.pull("w").any()
    ranks[0].delete()
    assert not any((processes.folder / "aggregator/stores").iterdir())


def test_a_fast_rank_keeps_waiting_and_keeps_its_residual_through_kill_9(processes):
    processes.start(workers=0)
    settings = {"parts": 2, "max_staleness": 0, "staleness_mode": "wait", "compression": "2bit"}
    fast, slow = (shardfit.Store("dist_async", url=processes.url, rank=rank, **settings) for rank in range(2))
    fast.init({"w": [0, 0]})
    fast.set_optimizer("sgd", learning_rate=1, rescale_grad=-1)
    first, second = (fast.pushpull({"w": [0.75, 0.25]}, wait=False) for _ in range(2))
    wait_for(lambda: slow.pull("w").any(), "the first push")
    kill(processes.aggregator)
    processes.start_aggregator()
    assert slow.pull("w").tolist() == [0.5, 0]
    slow.push({"w": [0, 0]})
    assert first.result(60)["w"].tolist() == [0.5, 0]
    slow.push({"w": [0, 0]})
    assert second.result(60)["w"].tolist() == [1, 0.5]


def test_an_alias_keeps_its_model_and_its_earlier_targets_through_a_restart(processes):
    trained, _ = fit(customers_for("churn", 500), n_estimators=3, threshold=0.3)
    processes.start(workers=0)
    http, (first, second, third) = processes.http, (processes.add_model(trained) for _ in range(3))
    for model in (first, second, second, third):
        http.put("/v1/aliases/fraud.v1", json={"model": model}).raise_for_status()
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
