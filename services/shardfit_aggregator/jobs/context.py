"""What the jobs of one aggregator share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from prometheus_client import Histogram

from shardfit.transport.retry import retry_async
from shardfit_aggregator.cluster.datasplits import Datasplits
from shardfit_aggregator.cluster.memory import WorkerMemory
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.models.registry import Models
from shardfit_service.storage.documents import Records

T = TypeVar("T")


@dataclass
class JobContext:
    """The services that jobs use, and what is known of the cluster."""

    records: Records
    datasplit: Datasplits
    workers: Workers
    memory: WorkerMemory
    models: Models
    checkpoint_seconds: float
    queue_wait: Histogram
    datasplit_fault: str | None = None
    """Why the aggregator cannot reach datasplit, while it cannot."""
    hosts: dict[str, str] = field(default_factory=dict)
    """The worker of each training job that runs inside a single one."""
    assignments_changed: Signal = field(default_factory=Signal)
    """Notified when a training job starts, ends or moves, so that waiting heartbeats are answered at once."""


async def wait_for_datasplit(journal: Journal, call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call to datasplit until it is answered, telling the job's users why it waits."""
    return await retry_async(
        call, timeout=None, on_retry=lambda error: journal.set_wait_reason(f"waiting for datasplit: {error}")
    )
