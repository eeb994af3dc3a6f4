"""Calls one of several datasplits, and finds the one that serves some rows. Workers and datasplits both use it."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

import numpy as np

from shardfit.errors import ShardfitError, UnavailableError, error_for_status
from shardfit.messages.codec import M, Message
from shardfit.messages.datasets import BatchRequest
from shardfit.messages.datasplits import Roster, RowMap
from shardfit.messages.rows import SampleBatch
from shardfit.scoring.protocol import ScoringChunk
from shardfit.transport.keepalive import KeepAliveClient

T = TypeVar("T")

UPLOAD_IS_AWAY = (
    "an uploaded file is on a datasplit that is away: "
    "start those that /v1/cluster lists as not live, or upload it again"
)

_POLL_SECONDS = 0.1


class DatasplitClient:
    """Connections to the datasplits of a roster that changes. Several threads may call it at once.

    Each call is one attempt. It raises UnavailableError if its datasplit is lost, and a repeat then goes to another.
    """

    def __init__(
        self, token: str | None, media_type: str, get_roster: Callable[[], Roster | None], timeout: float = 300
    ) -> None:
        """`timeout` is the seconds for which a datasplit that stays in the roster may be silent."""
        self._connect = partial(KeepAliveClient, token=token, media_type=media_type, timeout=timeout)
        self._get_roster = get_roster
        self._clients: dict[str, KeepAliveClient] = {}  # by URL

    @property
    def roster(self) -> Roster:
        return self._get_roster() or Roster(urls={})

    def choose(self, owner: str, turn: int, is_upload: bool) -> str:
        """Return the owner of some files if it is alive, or else the datasplit whose `turn` it is to stand in."""
        live = sorted(self.roster.urls)
        if owner in live:
            return owner
        if not live:
            raise UnavailableError("no datasplit is there")
        if is_upload:
            raise UnavailableError(UPLOAD_IS_AWAY)
        return live[turn % len(live)]

    def choose_for_run(self, row_map: RowMap, number: int) -> str:
        """Return the datasplit that serves a run. The survivors take a lost one's runs in turn."""
        run = row_map.runs[number]
        turn = sum(earlier.owner == run.owner for earlier in row_map.runs[:number])
        return self.choose(run.owner, turn, run.is_upload)

    def fetch_row_map(self, dataset: str) -> RowMap:
        return self.call(self.roster.lead, RowMap, "GET", f"/internal/datasets/{dataset}/row-map")

    def fetch_rows(self, dataset: str, row_map: RowMap, run: int, rows: BatchRequest) -> SampleBatch:
        """Return rows of one run, from the datasplit that serves it."""
        path = f"/internal/datasets/{dataset}/rows?digest={row_map.digest}"
        return self.call(self.choose_for_run(row_map, run), SampleBatch, "POST", path, rows)

    def fetch_chunk(self, dataset: str, row_map: RowMap, chunk: int) -> ScoringChunk:
        """Return a whole chunk, from the datasplit that serves it."""
        run = bisect_right(row_map.runs, chunk, key=lambda run: run.first_chunk) - 1
        path = f"/internal/datasets/{dataset}/chunks/{chunk}?digest={row_map.digest}"
        return self.call(self.choose_for_run(row_map, run), ScoringChunk, "GET", path)

    def call(
        self,
        datasplit: str | None,
        reply: type[M],
        method: str,
        path: str,
        message: Message | None = None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> M:
        """Call the datasplit with this id. An error that it answers with is raised with its URL added."""

        def send(url: str) -> M:
            client = self._clients.get(url) or self._clients.setdefault(url, self._connect(url))
            try:
                return client.call(reply, method, path, message)
            except ShardfitError as error:
                if url in str(error):
                    raise
                raise error_for_status(error.status)(f"{error} (on the datasplit at {url})") from None

        return self.while_alive(datasplit, send, on_wait)

    def while_alive(
        self, datasplit: str | None, call: Callable[[str], T], on_wait: Callable[[], None] = lambda: None
    ) -> T:
        """Return `call(url)`, unless the datasplit leaves the roster first. A frozen one would never answer.

        `on_wait` is called now and then, and may raise to give the call up.
        """
        url = self.roster.urls.get(datasplit or "")
        if url is None:
            raise UnavailableError("no datasplit is there")
        answer: Future[T] = Future()

        def run() -> None:
            try:
                answer.set_result(call(url))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=run, name="datasplit-call", daemon=True).start()
        while not wait([answer], _POLL_SECONDS).done:
            on_wait()
            if url not in self.roster.urls.values():
                raise UnavailableError(f"the datasplit at {url} was lost")
        return answer.result()

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()


def split_by_run(row_map: RowMap, rows: BatchRequest) -> Iterator[tuple[int, BatchRequest]]:
    """Yield the number of each run that holds requested rows, and the request for those rows."""
    for number, run in enumerate(row_map.runs):
        start = max(rows.start, run.start)
        stop = min(rows.stop, run.stop)
        row_ids = rows.row_ids
        if row_ids is not None:
            row_ids = row_ids[slice(*np.searchsorted(row_ids, [start, stop]))]
        if start < stop and (row_ids is None or len(row_ids)):
            yield number, rows.model_copy(update={"start": start, "stop": stop, "row_ids": row_ids})
