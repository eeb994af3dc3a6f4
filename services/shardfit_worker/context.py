"""What all the jobs of one worker share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from shardfit.errors import ShardfitError
from shardfit.messages.datasplits import Roster
from shardfit.transport.address import is_loopback, parse_url
from shardfit_service.settings import WorkerSettings
from shardfit_service.storage.documents import new_id
from shardfit_worker.combining import Peers
from shardfit_worker.shard_storage import SpillBuffer


@dataclass(frozen=True)
class DatasplitAddresses:
    """Where a worker fetches rows."""

    url: str = ""
    """Of the only datasplit, of the lead, or of the aggregator that passes calls on. Empty while none is known."""
    roster: Roster | None = None
    """Set if there are several datasplits, and the worker can call each of them."""


@dataclass
class WorkerContext:
    """A worker's identity and resources, and what its heartbeats have told it."""

    settings: WorkerSettings
    shards: SpillBuffer
    fail: Callable[[ShardfitError], None]
    """Stops the worker with this error."""
    id: str = field(default_factory=lambda: new_id("worker"))
    peers: Peers = field(default_factory=Peers)
    spread_threads: int = 1
    datasplit: DatasplitAddresses = DatasplitAddresses()

    def is_hidden(self, url: str) -> bool:
        """Return whether a URL from the aggregator is on the loopback of what may be another machine."""
        return _is_on_loopback(url) and not _is_on_loopback(self.settings.aggregator)


@lru_cache(256)  # a parent's URL is looked at in every round
def _is_on_loopback(url: str) -> bool:
    return is_loopback(parse_url(url).host)
