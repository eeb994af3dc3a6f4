"""Workers, and how they stay known to the aggregator."""

from pydantic import Field

from shardfit.messages.codec import Message
from shardfit.messages.common import Id


class WorkerInfo(Message):
    id: Id
    url: str = Field(pattern=r"^https?://[^\s]{1,255}$")
    release: str = Field(max_length=64)
    cpu: str = Field(max_length=255)
    memory_bytes: int = Field(0, ge=0, le=2**53)
    """Its budget for shards."""
    threads: int = Field(1, ge=1, le=4096)
    """For a job that it runs alone."""


class Cluster(Message):
    workers: list[WorkerInfo]


class Heartbeat(Message):
    worker: WorkerInfo
    jobs: list[str]
    """The jobs that the worker knows of. The reply waits briefly for this list to change."""
    streams: list[str] = []
    """The leases of those that it hosts."""


class Assignments(Message):
    jobs: list[str]
    datasplit: str
    """Where the aggregator reaches datasplit."""
    fenced: list[str] = []
    """Leases of streams that the worker no longer hosts."""


class Pins(Message):
    datasets: list[str]
    """Those of unfinished jobs, whose cached rows must not be evicted."""
