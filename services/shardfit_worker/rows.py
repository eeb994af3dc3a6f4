"""Fetches a training job's rows from datasplit."""

from collections.abc import Callable

from shardfit.errors import ConflictError, NotFoundError, ShardfitError, UnauthorizedError
from shardfit.messages.datasets import BatchRequest
from shardfit.messages.datasplits import RowMap
from shardfit.messages.rows import SampleBatch, join_batches
from shardfit.transport.keepalive import KeepAliveClient
from shardfit.transport.retry import retry
from shardfit_service.datasplit_client import DatasplitClient, split_by_run
from shardfit_service.settings import WorkerSettings
from shardfit_worker.context import DatasplitAddresses

_RETRY_SECONDS = 120
_TIMEOUT_SECONDS = 300


class RowSource:
    """One job's connections to the datasplits. Several threads may fetch at once."""

    def __init__(
        self, settings: WorkerSettings, locate: Callable[[], DatasplitAddresses], sleep: Callable[[float], None]
    ) -> None:
        """`locate` returns where the datasplits are now. `sleep` pauses between attempts, and raises to end them."""
        self._settings = settings
        self._locate = locate
        self._sleep = sleep
        self._clients: dict[str, KeepAliveClient] = {}  # by URL
        self._several = DatasplitClient(settings.bearer, settings.media_type, lambda: locate().roster)
        self._row_maps: dict[str, RowMap] = {}  # by data set

    def fetch(self, datasets: dict[str, str], role: str, rows: BatchRequest) -> SampleBatch:
        """Return rows of the data set that has this role. Raise UnavailableError if datasplit stays away."""
        try:
            return retry(lambda: self._fetch_once(datasets[role], rows), _RETRY_SECONDS, sleep=self._sleep)
        except (ConflictError, NotFoundError, UnauthorizedError) as error:
            raise ShardfitError(str(error)) from None  # which fails the job, unlike the same from the aggregator

    def close(self) -> None:
        self._several.close()
        for client in self._clients.values():
            client.close()

    def _fetch_once(self, dataset: str, rows: BatchRequest) -> SampleBatch:
        addresses = self._locate()
        if addresses.roster is None:
            return self._client(addresses.url).call(SampleBatch, "POST", f"/v1/datasets/{dataset}/rows", rows)
        if dataset not in self._row_maps:
            self._row_maps[dataset] = self._several.fetch_row_map(dataset)
        row_map = self._row_maps[dataset]
        pieces = list(split_by_run(row_map, rows)) or [(0, rows)]  # a request for no rows still gets its columns
        batches = [self._several.fetch_rows(dataset, row_map, run, piece) for run, piece in pieces]
        return batches[0] if len(batches) == 1 else join_batches(batches)

    def _client(self, url: str) -> KeepAliveClient:
        settings = self._settings
        if url not in self._clients:
            self._clients.setdefault(url, KeepAliveClient(url, settings.bearer, settings.media_type, _TIMEOUT_SECONDS))
        return self._clients[url]
