import asyncio
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest

import shardfit
from shardfit import ConflictError, InvalidInputError, NotFoundError, RoundTimeoutError, RowSparse
from shardfit.store import tensor_store
from tests.support.commands import ROOT
from tests.support.relay import clear_proxies


@pytest.mark.parametrize(
    ("bad", "error", "complaint"),
    [
        ({"b": np.ones(3)}, InvalidInputError, r"shape \[2\], not \[3\]"),
        ({"b": np.ones(2, np.float32)}, InvalidInputError, "float64, not float32"),
        ({"b": np.array([1, np.nan])}, InvalidInputError, "NaN"),
        ({"b": RowSparse([2], [1])}, InvalidInputError, "rows 0 to 1"),
        ({"b": [np.ones(2), np.ones(1)]}, InvalidInputError, "differ in shape"),
        ({"n": [0.5]}, InvalidInputError, "whole numbers"),
        ({"z": np.ones(2)}, NotFoundError, "no key 'z'"),
    ],
)
def test_a_refused_push_changes_no_key(store, bad, error, complaint):
    store.init({"a": [0, 0], "b": [0, 0], "n": np.array([2**60 + 1])})
    with pytest.raises(error, match=complaint):
        store.push({"a": [1, 1]} | bad)
    assert store.pull("a").tolist() == [0, 0]
    assert store.pushpull({"a": [2, 2], "n": [2**60 + 3]})["n"].tolist() == [2**60 + 3]


@pytest.mark.parametrize(
    ("fail", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: [1, 2, 3], ValueError), (sys.exit, SystemExit)]
)
def test_an_updater_that_fails_changes_no_key(fail, error, tmp_path):
    def add(key, pushed, stored):
        stored += pushed
        return fail() if key == "last" else None

    store, pushes = shardfit.Store("local"), {"dense": [1, 1], "sparse": RowSparse([1, 1], [1, 2])}
    store.init({key: [0, 0] for key in ("dense", "sparse", "last")})
    store.set_updater(add)
    store.push(pushes)  # after which the table's rows are updated in place
    store.save(tmp_path / "before")
    with pytest.raises(error):
        store.push(pushes | {"last": [1, 1]})
    store.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
    store.push(pushes)
    assert [store.pull(key).tolist() for key in ("dense", "sparse", "last")] == [[2, 2], [0, 6], [0, 0]]


def test_a_pushpull_whose_pull_is_refused_changes_no_key(store, monkeypatch):
    monkeypatch.setattr(tensor_store, "_MAX_REPEATED_BYTES", 0)
    store.init({"w": [0]})
    with pytest.raises(shardfit.TooLargeError, match="pull each once"):
        store.pushpull({"w": RowSparse([0, 0], [1, 1])})
    assert store.pull("w").tolist() == [0]


def test_only_a_conflicting_init_is_refused(store):
    store.init({"w": [1, 2]})
    store.push({"w": [5, 5]})
    store.init({"w": [1, 2]})
    with pytest.raises(ConflictError, match="another value"):
        store.init({"new": [0], "w": [5, 5]})
    assert store.pull("w").tolist() == [5, 5]
    with pytest.raises(NotFoundError):
        store.pull("new")


def test_the_store_shares_no_array_with_its_caller(store):
    store.init({"w": (mine := np.zeros(2))})
    mine += 1
    store.pull("w")[0] = 9
    assert store.pull("w").tolist() == [0, 0]


def test_arrival_order_changes_no_bit(join):
    ranks, terms = [join(rank=rank, parts=3) for rank in range(3)], [1e16, 1.0, -1e16]
    ranks[0].init({"w": 5})
    for order in itertools.permutations(range(3)):
        for rank in order:
            ranks[rank].push({"w": terms[rank]})
        assert [store.pull("w") for store in ranks] == [(1e16 + 1.0) - 1e16] * 3


def test_a_rank_that_stops_is_named_and_can_come_back(join):
    first, third = (join(rank=rank, parts=3, timeout=0.2) for rank in (0, 2))
    first.init({"w": 0})
    third.push({"w": 4})
    with pytest.raises(RoundTimeoutError, match=r"waiting for part\(s\) 1; this push is counted") as timeout:
        first.pushpull({"w": 1})
    assert timeout.value.wanted == [1]
    with pytest.raises(RoundTimeoutError, match=r"barrier.* 1, 2$"):
        first.barrier()
    with pytest.raises(RoundTimeoutError):
        first.pull("w")
    second = join(rank=1)
    assert second.pushpull({"w": 2}) == {"w": 7}
    for store in (first, second, third):
        store.push({"w": 100})
    assert first.pull("w") == 300


def test_a_push_that_would_be_dropped_is_refused(join):
    one, other = join(), join()
    one.broadcast({"w": 0})
    other.push({"w": 1})
    with pytest.raises(ConflictError, match="moved on to version 1"):
        one.pushpull({"w": 2})
    assert one.pushpull({"w": 2}) == {"w": 2}


def test_every_call_goes_through_a_users_proxy(join, relay, monkeypatch, tmp_path):
    clear_proxies(monkeypatch)
    monkeypatch.setenv("HTTP_PROXY", relay.url)
    url = f"http://127.1:{relay.server_port}"  # the relay itself, in a spelling that is not known as loopback
    store = join(url=url)
    store.init({"w": 0})
    store.save(tmp_path / "snapshot")
    assert store.pushpull({"w": 1}) == {"w": 1}
    store.load(tmp_path / "snapshot")
    assert store.pull("w") == 0
    assert {target.partition("/v1/")[0] for target, _ in relay.seen} == {url}  # only a proxy is sent the whole URL


def test_a_closed_client_sends_nothing(join):
    store = join()
    store.close()
    with pytest.raises(ConflictError, match="is closed"):
        store.init({"w": 0})


def test_a_client_is_refused_after_a_fork(join, monkeypatch):
    store = join("dist_async")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(ConflictError, match="in each process"):
        store.init({"w": 0})


def test_ranks_can_wait_at_a_barrier_for_a_snapshot_to_load(join, tmp_path):
    earlier = shardfit.Store("local")
    earlier.init({"w": 5})
    earlier.barrier()
    earlier.save(tmp_path / "snapshot")
    first, second = (join(rank=rank, parts=2) for rank in range(2))
    second.barrier(wait=False)
    pulled = second.pull("w", wait=False)
    first.load(tmp_path / "snapshot")
    first.barrier()
    assert pulled.result() == 5


def test_a_callback_may_call_the_store(store):
    store.init({"a": 0, "b": 0})
    pulled = Future()
    store.push({"a": 1}, wait=False).add_done_callback(lambda _: pulled.set_result(store.pull("a")))
    store.push({"b": 1}, wait=False).result(60)
    assert pulled.result(60) == 1


def test_a_barrier_holds_until_all_have_come(join):
    first, second = (join("dist_async", rank=rank, parts=2) for rank in range(2))
    first.init({"w": 0})
    for value in (1, 2):
        first.barrier(wait=False)
        after = first.pull("w", wait=False)
        second.push({"w": value})
        second.barrier()
        assert after.result() == value


def test_a_push_that_is_too_stale_is_refused(join):
    slow, fast = join("dist_async", max_staleness=1), join("dist_async")
    slow.broadcast({"w": 0})
    fast.pushpull({"w": 1})
    fast.pushpull({"w": 2})
    with pytest.raises(ConflictError, match="2 versions stale"):
        slow.push({"w": 3})
    assert slow.pull("w") == 2
    fast.pushpull({"w": 4})
    assert slow.pushpull({"w": 3})["w"] == 3


def test_a_higher_priority_overtakes_queued_calls_but_not_those_on_its_key():
    store, order, sending, release = shardfit.Store("local"), [], threading.Event(), threading.Event()

    def hold_up(key, pushed, stored):
        order.append(key)
        sending.set()
        release.wait()

    store.init(dict.fromkeys("abcd", 0))
    store.set_updater(hold_up)
    store.push({"a": 1}, wait=False)
    sending.wait()
    for keys, priority in (("b", 0), ("c", -1), ("d", 5), ("ca", 9)):
        store.push(dict.fromkeys(keys, 1), priority=priority, wait=False)
    release.set()
    store.close()
    assert "".join(order) == "adbcca"


async def test_asyncio_ranks_may_send_their_keys_in_different_orders(shared_cluster, store_name):
    async def work(rank, keys):
        settings = {"name": store_name, "url": shared_cluster.url, "rank": rank, "parts": 2}
        async with await shardfit.AsyncStore.open("dist_sync", **settings) as store:
            await store.broadcast(dict.fromkeys(keys, 0))
            await store.set_optimizer("sgd", learning_rate=1)
            await asyncio.gather(*(store.pushpull({key: rank + 1}) for key in keys * 2))
            await store.barrier()
            return await store.pull(list(keys))

    assert await asyncio.gather(work(0, "abc"), work(1, "cba")) == [dict.fromkeys("abc", -6)] * 2


@pytest.mark.system
def test_the_example_matches_one_process_on_the_joined_batches(shared_cluster):
    env = os.environ | {"SHARDFIT_URL": shared_cluster.url}
    printed = subprocess.check_output([sys.executable, ROOT / "examples/digits.py"], env=env, text=True, timeout=200)
    accuracy, difference = (float(line.split()[-1]) for line in printed.splitlines())
    assert accuracy > 0.95
    assert difference < 1e-10  # the halves of a batch are added in another order
