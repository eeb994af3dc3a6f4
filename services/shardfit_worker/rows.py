"""Fetches a training job's rows from datasplit."""

from collections.abc import Callable

from shardfit.errors import NotFoundError, ShardfitError, UnauthorizedError
from shardfit.messages.datasets import BatchRequest
from shardfit.messages.rows import SampleBatch
from shardfit.transport.keepalive import KeepAliveClient
from shardfit.transport.retry import retry
from shardfit_service.settings import WorkerSettings

_RETRY_SECONDS = 120
_TIMEOUT_SECONDS = 300


class RowSource:
    """One job's connections to datasplit. Several threads may fetch at once."""

    def __init__(self, settings: WorkerSettings, locate: Callable[[], str], sleep: Callable[[float], None]) -> None:
        """`locate` returns datasplit's present URL. `sleep` pauses between attempts, and raises to end them."""
        self._settings = settings
        self._locate = locate
        self._sleep = sleep
        self._clients: dict[str, KeepAliveClient] = {}  # by URL

    def fetch(self, datasets: dict[str, str], role: str, rows: BatchRequest) -> SampleBatch:
        """Return rows of the data set that has this role. Raise UnavailableError if datasplit stays away."""
        path = f"/v1/datasets/{datasets[role]}/rows"
        try:
            return retry(
                lambda: self._client().call(SampleBatch, "POST", path, rows), _RETRY_SECONDS, sleep=self._sleep
            )
        except (NotFoundError, UnauthorizedError) as error:
            raise ShardfitError(str(error)) from None  # which fails the job, unlike the same from the aggregator

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _client(self) -> KeepAliveClient:
        url, settings = self._locate(), self._settings
        if url not in self._clients:
            self._clients.setdefault(url, KeepAliveClient(url, settings.bearer, settings.media_type, _TIMEOUT_SECONDS))
        return self._clients[url]
