"""Calls are doubled, delayed, reordered and dropped, and the host restarts from its folder, also in mid-call."""

import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pytest

from shardfit.errors import ConflictError
from shardfit.messages.stores import InitRequest, Optimizer, PushRequest, StoreSettings
from shardfit.store.sequences import WINDOW, Sequences
from shardfit.store.tensor_store import TensorStore
from shardfit_aggregator.stores import log as store_log
from shardfit_aggregator.stores.service import Stores
from shardfit_service.storage.documents import Records
from shardfit_service.storage.snapshot_log import LogFolder

RANKS, PUSHES = 3, 12


class CrashError(Exception):
    pass


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self):
        self.records = Records(self.folder, "aggregator")
        self.stores = Stores(LogFolder("store", self.folder, self.records), 1 << 20)

    def restart(self):
        self.records.close()
        self.start()


@dataclass
class Client:
    rank: int
    synchronous: bool
    unacknowledged: set = field(default_factory=lambda: set(range(PUSHES)))

    def next_call(self, draw):
        """Each push has a cell of its own, so the table shows how often each was applied."""
        number = min(self.unacknowledged) if self.synchronous else draw.choice(sorted(self.unacknowledged))
        cell = np.eye(RANKS)[[self.rank]]
        fields = {"values": {"sparse": cell, "dense": np.eye(PUSHES)[:, [number]] * cell}, "rows": {"sparse": [number]}}
        fields["parts"] = [self.rank]
        if self.synchronous:
            return self, number, PushRequest(**fields, version=number)
        return self, number, PushRequest(**fields, client=str(self.rank), sequence=number)


def crash(*arguments):
    raise CrashError


@pytest.mark.parametrize(
    ("type", "settings", "seed"),
    [(type, {}, seed) for type in ("dist_sync", "dist_async") for seed in range(15)]
    + [("dist_async", {"staleness_mode": "wait", "max_staleness": seed}, seed) for seed in range(3)],
)
async def test_no_update_is_lost_or_doubled(tmp_path, monkeypatch, type, settings, seed):
    monkeypatch.setattr(store_log, "_LEAST_LOG_BYTES", 20_000)
    draw, host = random.Random(seed), Host(tmp_path)
    store = await host.stores.create("s", StoreSettings(type=type, parts=RANKS, **settings))
    await store.put(InitRequest(values=dict.fromkeys(["sparse", "dense"], np.zeros((PUSHES, RANKS)))))
    await store.change(Optimizer(name="sgd", learning_rate=1, rescale_grad=-1))
    clients, in_flight = [Client(rank, type == "dist_sync") for rank in range(RANKS)], []

    while (busy := [client for client in clients if client.unacknowledged]) or in_flight:
        if busy and (not in_flight or draw.random() < 0.5):
            in_flight += [draw.choice(busy).next_call(draw)] * draw.choice([0, 1, 1, 2])
            continue
        client, number, request = in_flight.pop(draw.randrange(len(in_flight)))
        with monkeypatch.context() as patch:
            if draw.random() < 0.1:
                patch.setattr(*draw.choice([(Records, "put"), (Records, "delete"), (TensorStore, "apply")]), crash)
            try:
                await host.stores.find("s").put(request)
                crashed = False
                if draw.random() < 0.7:  # or else the answer is dropped
                    client.unacknowledged.discard(number)
            except ConflictError:  # it is too far ahead
                crashed = False
            except CrashError:
                crashed = True
        if crashed or draw.random() < 0.03:
            host.restart()
        if settings:
            store = host.stores.find("s").store
            counted = store.read(["dense"], {}).values["dense"].sum(axis=0)
            assert [store.clocks.of("dense").get(rank, 0) for rank in range(RANKS)] == counted.tolist()
            assert np.ptp(counted) <= settings["max_staleness"] + 1

    host.restart()
    pulled = host.stores.find("s").store.read(["sparse", "dense"], {})
    assert all((table == 1).all() for table in pulled.values.values())
    assert set(pulled.versions.values()) == {PUSHES if type == "dist_sync" else PUSHES * RANKS}
    assert len(list((tmp_path / "stores").iterdir())) == 1
    host.records.close()


async def test_a_state_folder_gets_a_new_version_only_for_a_store_that_needs_it(tmp_path):
    versions = []
    for name, compression in (("a", None), ("b", "2bit"), ("c", None)):
        host = Host(tmp_path)
        await host.stores.create(name, StoreSettings(type="dist_sync", compression=compression))
        host.records.close()
        with closing(sqlite3.connect(tmp_path / "aggregator.sqlite")) as database:
            versions += database.execute("PRAGMA user_version").fetchone()
    assert versions == [3, 4, 4]


def test_a_retry_that_is_too_old_to_know_is_refused():
    sequences = Sequences()
    for number in (0, 2, WINDOW):
        sequences.add("a", number)
    assert [sequences.has("a", number) for number in (1, 2, WINDOW, WINDOW + 1)] == [False, True, True, False]
    with pytest.raises(ConflictError, match="too far on"):
        sequences.has("a", 0)
