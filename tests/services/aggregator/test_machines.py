"""Workers on one machine divide its cores and its memory."""

from shardfit._version import __version__
from shardfit.messages.cluster import Machine, WorkerInfo
from shardfit_aggregator.cluster.workers import Workers

SHARED = Machine(id="shared", cores=16, memory_bytes=900)


def join(workers, name, machine, threads=16, memory_bytes=900):
    about = {"url": "http://w", "release": __version__, "cpu": "", "threads": threads, "memory_bytes": memory_bytes}
    workers.on_heartbeat(WorkerInfo(id=name, **about), machine)


def shares_of(workers):
    return {name: (share.spread_threads, share.memory_bytes) for name, share in workers.shares().items()}


def test_workers_divide_a_machine_for_as_long_as_they_share_it():
    workers = Workers(lease_seconds=5, clock=lambda: 0.0)
    join(workers, "alone", SHARED.model_copy(update={"id": "other"}))
    join(workers, "first", SHARED)
    join(workers, "limited", SHARED, threads=2, memory_bytes=100)  # by its container
    join(workers, "fixed", Machine(id="shared", cores=None, memory_bytes=None), threads=12, memory_bytes=700)
    assert shares_of(workers) == {"alone": (16, 900), "first": (5, 300), "limited": (2, 100), "fixed": (12, 700)}
    assert [(one.threads, one.memory_bytes) for one in workers.live() if one.id == "first"] == [(16, 300)]
    workers.on_leave("fixed")
    workers.on_hang_up("limited")
    assert shares_of(workers)["first"] == (16, 900)
