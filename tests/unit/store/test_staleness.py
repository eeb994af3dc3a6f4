"""Stores in which a fast rank waits for the slowest."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardfit import InvalidInputError, RoundTimeoutError

WAITING = {"type": "dist_async", "staleness_mode": "wait"}


def counting(store, keys="w"):
    """Make each key a list of the ranks' numbers of pushes, if each pushes its `one_more`."""
    store.init(dict.fromkeys(keys, np.zeros(store.parts)))
    store.set_optimizer("sgd", learning_rate=1, rescale_grad=-1)
    return store


def one_more(store, keys="w"):
    return dict.fromkeys(keys, np.eye(store.parts)[store.rank])


def test_a_fast_rank_waits_and_names_only_the_ranks_that_are_too_slow(join):
    fast = counting(join(**WAITING, max_staleness=1, parts=3, timeout=0.05))
    middle, slow = (join("dist_async", rank=rank) for rank in (1, 2))
    middle.push(one_more(middle))
    assert fast.pushpull(one_more(fast))["w"].tolist() == [1, 1, 0]
    with pytest.raises(RoundTimeoutError, match=r"waiting for part\(s\) 2; this push is counted") as timeout:
        fast.pushpull(one_more(fast))
    assert timeout.value.wanted == [2]
    restarted = join("dist_async", timeout=0.05)
    for wait in (lambda: fast.pull("w"), lambda: fast.push(one_more(fast)), lambda: restarted.pushpull(one_more(fast))):
        with pytest.raises(RoundTimeoutError, match=r"waiting for part\(s\) 2$"):
            wait()
    pulled = join("dist_async").pull("w", wait=False)
    slow.push(one_more(slow))
    assert pulled.result(60).tolist() == [2, 1, 1]


@pytest.mark.parametrize("bound", [0, 2])
def test_no_rank_ever_reads_values_that_are_staler_than_the_bound(join, bound):
    ranks = [counting(join(**WAITING, max_staleness=bound, parts=3, rank=rank, durable=False)) for rank in range(3)]

    def work(store):
        return max(step - store.pushpull(one_more(store))["w"].min() for step in range(1, 16))

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(work, ranks)) <= bound
    assert ranks[0].pull("w").tolist() == [15] * 3


def test_queued_calls_in_different_orders_do_not_wait_for_each_other_forever(join):
    first, second = (counting(join(**WAITING, max_staleness=0, parts=2, rank=rank), "ab") for rank in range(2))
    calls = [first.push(one_more(first, key), wait=False) for key in "aaabbb"]
    for key in "bbbaaa":  # so the first rank has to send its b's while its a's wait
        second.pushpull(one_more(second, key))
    assert [call.result(60) for call in calls] == [None] * 6
    assert first.pull("a").tolist() == first.pull("b").tolist() == [3, 3]


def test_a_push_that_is_sent_again_advances_its_rank_once(join, relay):
    first = counting(join(**WAITING, max_staleness=0, parts=2, url=relay.url))
    second = join("dist_async", rank=1)
    relay.losses = ["reply"]
    first.push(one_more(first))
    second.push(one_more(second))
    assert (relay.losses, first.pull("w").tolist()) == ([], [1, 1])


def test_a_snapshot_keeps_how_far_each_rank_has_come(join, call, tmp_path):
    fast = counting(join(**WAITING, max_staleness=0, parts=2, timeout=0.05))
    fast.push(one_more(fast))
    fast.save(tmp_path / "snapshot")
    fast.delete()
    fast.load(tmp_path / "snapshot")
    with pytest.raises(RoundTimeoutError, match=r"part\(s\) 1$"):
        fast.pull("w")
    fast.delete()
    with_more_ranks = join(**WAITING, max_staleness=0, parts=3)
    with_more_ranks.load(tmp_path / "snapshot")
    assert with_more_ranks.pull("w").tolist() == [1, 0]


def test_waiting_in_json(call):
    call("", WAITING | {"max_staleness": 0, "parts": 2, "timeout": 0.1}, "PUT").raise_for_status()
    call("/init", {"values": {"w": 0}})
    push = {"values": {"w": 1}, "parts": [0], "client": "a", "sequence": 0}
    assert call("/pushpull", push | {"wait": 0}).status_code == 202
    while (reply := call("/pushpull", push | {"wait": 0.03})).status_code == 202:
        assert reply.json() == {"values": {}, "versions": {"w": 1}}
    assert (reply.status_code, reply.json()["wanted"]) == (408, [1])
    refusal = call("/push", push | {"sequence": 1})
    assert (refusal.status_code, refusal.json()["wanted"]) == (409, [1])
    assert call("/pull", {"keys": ["w"], "parts": [0], "wait": 0, "timeout": 9}).status_code == 202
    assert call("/pull", {"keys": ["w"]}).json()["values"] == {"w": 1}
    call("/push", {"values": {"w": 2}, "parts": [1], "client": "b", "sequence": 0}).raise_for_status()
    assert call("/pushpull", push).json() == {"values": {"w": 2}, "versions": {"w": 2}}
    for parts in (None, [0, 1], [2], [-1]):
        assert "name the one rank" in call("/push", push | {"parts": parts}).json()["detail"]
    assert "a client and a sequence" in call("/push", {"values": {"w": 1}, "parts": [0]}).json()["detail"]


def test_waiting_needs_a_bound(join):
    with pytest.raises(InvalidInputError, match="needs max_staleness"):
        join(**WAITING)


def test_released_clients_meet_no_new_field_in_a_plain_store_or_in_the_list(call, shared_cluster, store_name):
    released = {
        "type",
        "parts",
        "durable",
        "max_staleness",
        "timeout",
        "update_on_kvstore",
        "name",
        "state",
        "optimizer",
    }
    assert call("", {"type": "dist_async"}, "PUT").json().keys() == released | {"keys", "barrier_version"}
    call("", None, "DELETE")
    call("", WAITING | {"max_staleness": 1, "compression": "2bit", "compression_threshold": 1}, "PUT")
    (listed,) = (one for one in shared_cluster.http.get("/v1/stores").json()["items"] if one["name"] == store_name)
    assert listed.keys() == released
