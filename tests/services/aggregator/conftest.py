import asyncio
from datetime import UTC, datetime

import pytest

from shardfit._version import __version__
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.jobs import Job, JobRequest
from shardfit_aggregator.cluster.workers import Workers
from shardfit_aggregator.jobs.journal import Journal
from shardfit_service.storage.documents import Records

REQUEST = JobRequest(dataset="data-1")


@pytest.fixture
def records(tmp_path):
    records = Records(tmp_path, "aggregator")
    yield records
    records.close()


@pytest.fixture
def journal(records):
    return Journal(Job(id="job-1", created_at=datetime.now(UTC), request=REQUEST), records)


@pytest.fixture
def workers():
    """A cluster whose clock stands still, so that no lease runs out."""
    return Workers(lease_seconds=5, clock=lambda: 0.0)


def join(workers, *names, memory_bytes=0):
    for name in names:
        url = f"http://{name}.invalid"
        workers.on_heartbeat(WorkerInfo(id=name, url=url, release=__version__, cpu="", memory_bytes=memory_bytes))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)
