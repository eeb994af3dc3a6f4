"""The messages by which workers stay known to the aggregator, and learn what to work on."""

from datetime import datetime

from pydantic import Field

from shardfit.messages.codec import Message, omitted
from shardfit.messages.common import Id
from shardfit.messages.datasplits import Roster


class WorkerInfo(Message):
    """A worker that has joined the cluster."""

    id: Id
    url: str = Field(pattern=r"^https?://[^\s]{1,255}$")
    release: str = Field(max_length=64)
    cpu: str = Field(max_length=255)
    memory_bytes: int = Field(0, ge=0, le=2**53)
    """The memory that the worker may use for jobs, streams and cached models."""
    threads: int = Field(1, ge=1, le=4096)
    """The threads that the worker uses for a job that it runs alone."""


class DatasplitInfo(Message):
    """One of several datasplits."""

    url: str
    is_live: bool
    detail: str | None = None
    """Why it is not used."""


class LostWorker(Message):
    """A worker that died, froze or was cut off."""

    id: str
    url: str
    lost_at: datetime


class Cluster(Message):
    """The workers that are alive, and the datasplits."""

    workers: list[WorkerInfo]
    lost: list[LostWorker] = omitted([])
    """The latest 20 that have not come back, newest first."""
    datasplits: list[DatasplitInfo] = omitted([])
    """The lead comes first. Left out if `--datasplit` is a single URL, or if none has been found."""


class Machine(Message):
    """The machine that a worker runs on. Workers on the same one divide what it has."""

    id: str = Field(max_length=255)
    cores: int | None = Field(ge=1)
    """None if the worker's threads were set by hand, and so are not divided. The same goes for `memory_bytes`."""
    memory_bytes: int | None = Field(ge=0, le=2**53)
    """The budget for the shards of all its workers."""


class MachineShare(Message):
    """What a worker may use of its machine."""

    spread_threads: int
    """Its threads in a spread job, in which all the machine's workers compute at once."""
    memory_bytes: int


class Heartbeat(Message):
    """A worker's regular sign of life."""

    worker: WorkerInfo
    machine: Machine | None = None
    jobs: list[str]
    """The jobs that the worker knows of. The reply waits briefly for this list to change."""
    streams: list[str] = []
    """The leases of the streams that the worker hosts."""


class Assignments(Message):
    """The reply to a heartbeat: the jobs that the worker should work on."""

    jobs: list[str]
    share: MachineShare
    resident_bytes: int = 0
    """What its jobs and streams hold that cannot spill."""
    datasplit: str
    """The URL at which the aggregator reaches datasplit, or the lead of several. It is empty if none is alive."""
    roster: Roster | None = None
    """Null if `--datasplit` is a single URL."""
    fenced: list[str] = []
    """The leases of streams that have been taken from the worker, which must stop hosting them."""


class Pins(Message):
    datasets: list[str]
    """The data sets of unfinished jobs, whose cached rows must not be evicted."""
    is_alone: bool = omitted(False)
    """Whether the aggregator uses no other datasplit, so that an earlier roster no longer holds."""
