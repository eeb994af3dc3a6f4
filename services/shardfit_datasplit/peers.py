"""Shares the work on a data set with the other datasplits: reading its files, and fetching its rows."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from itertools import pairwise
from typing import TypeVar

from pydantic import NonNegativeInt

from shardfit.compute.arrays import Array
from shardfit.errors import ConflictError, ShardfitError, UnavailableError
from shardfit.formats.chunks import Chunk
from shardfit.formats.table import Table
from shardfit.messages.codec import ARROW, Message
from shardfit.messages.datasets import BatchRequest, Dataset, Overlap
from shardfit.messages.datasplits import Roster, RowMap
from shardfit.messages.rows import Rows
from shardfit.transport.retry import retry
from shardfit_datasplit.ingest import Contents, FileReport, FileReports, Holdings, Ingester, Progress
from shardfit_datasplit.placement import Placement, assign_files
from shardfit_datasplit.uploads import SCHEME
from shardfit_service.datasplit_client import DatasplitClient, split_by_run

T = TypeVar("T")

_RETRY_SECONDS = 60  # far longer than the aggregator takes to notice a loss
_TIMEOUT_SECONDS = 24 * 3600  # parsing may take hours: the roster says whether the datasplit is still there
_STOP_SECONDS = 0.2  # between chances to stop while waiting


class FilesRequest(Message):
    """Some of a data set's files, by their positions."""

    positions: list[NonNegativeInt]
    refresh: bool = False


class _AbandonedError(Exception):
    """Ends the reading of a block once another block has failed."""


class Peers:
    """The other datasplits. Until the aggregator sends a roster, there are none."""

    def __init__(self, own_id: str, token: str | None, ingester: Ingester) -> None:
        self.roster: Roster | None = None
        self.is_alone = False  # whether the aggregator has said that there are no others
        self._id = own_id
        self._ingester = ingester
        self._client = DatasplitClient(token, ARROW, lambda: self.roster, _TIMEOUT_SECONDS)

    @property
    def is_lead(self) -> bool:
        return self.roster is not None and self.roster.lead == self._id

    def refuse_early_call(self, detail: str) -> ShardfitError:
        """Return the error for a call that needs news of the others. It is worth repeating only if there are any."""
        return ConflictError("this datasplit works alone") if self.is_alone else UnavailableError(detail)

    def close(self) -> None:
        self.roster = Roster(urls={})  # which ends the calls that still wait
        self._client.close()

    def read(
        self, dataset: str, contents: Contents, progress: Progress, refresh: bool, may_move: bool
    ) -> tuple[list[str], FileReports]:
        """Have each datasplit read its share of the files. Return each file's owner, and the reports in order."""
        has_failed = threading.Event()
        bytes_read: dict[int, float] = {}  # by each block's first file
        owners: dict[int, str] = {}
        reports: dict[int, FileReport] = {}

        def pause(seconds: float) -> None:
            if has_failed.wait(seconds):
                raise _AbandonedError

        def read_block(owner: str, turn: int, block: list[int]) -> int:
            files = [contents.files[position] for position in block]

            def note(share: float) -> None:
                pause(0)
                bytes_read[block[0]] = share * sum(file.size for file in files)

            reader = self._client.choose(owner, turn, any(file.location.startswith(SCHEME) for file in files))
            if reader == self._id:
                read = self._ingester.report(contents.subset(block), note, refresh)
            else:
                request = FilesRequest(positions=block, refresh=refresh)
                path = f"/internal/datasets/{dataset}/files"
                read = self._client.call(reader, FileReports, "POST", path, request, on_wait=lambda: pause(0))
            note(1.0)
            owners.update(dict.fromkeys(block, reader))
            reports.update(zip(block, read.files, strict=True))
            return read.parsed_files

        def read_share(owner: str, blocks: list[list[int]]) -> int:
            attempts = [partial(read_block, owner, turn, block) for turn, block in enumerate(blocks)]
            return sum(retry(attempt, _RETRY_SECONDS, sleep=pause) for attempt in attempts)

        assign = partial(self._assign, dataset, contents, may_move)
        shares = retry(assign, _RETRY_SECONDS, on_retry=lambda error: progress(0.0))
        total_bytes = sum(file.size for file in contents.files)
        with ThreadPoolExecutor(len(shares), "share") as pool:
            reading = [pool.submit(read_share, owner, blocks) for owner, blocks in shares.items()]
            try:
                while not all(share.done() for share in reading):
                    for share in wait(reading, _STOP_SECONDS, FIRST_EXCEPTION).done:
                        share.result()
                    progress(min(1.0, sum(list(bytes_read.values())) / total_bytes))
            finally:
                has_failed.set()
        parsed_files = sum(share.result() for share in reading)
        positions = range(len(contents.files))
        in_order = FileReports(files=[reports[position] for position in positions], parsed_files=parsed_files)
        return [owners[position] for position in positions], in_order

    def count_shared_rows(self, dataset: str, contents: Contents, placement: Placement, other: str) -> int:
        """Have each owner count the rows of its files that the data set `other` also selects."""

        def count(owner: str, positions: list[int]) -> int:
            is_upload = any(contents.files[position].location.startswith(SCHEME) for position in positions)
            counter = self._client.choose(owner, 0, is_upload)
            path = f"/internal/datasets/{dataset}/overlap?other={other}"
            return self._client.call(counter, Overlap, "POST", path, FilesRequest(positions=positions)).rows

        by_owner: dict[str, list[int]] = {}
        last_positions = {(file.location, file.stamp): position for position, file in enumerate(contents.files)}
        for position in last_positions.values():  # a file that is listed twice counts once
            by_owner.setdefault(placement.owners[position], []).append(position)
        return sum(_retry(partial(count, owner, positions)) for owner, positions in by_owner.items())

    def fetch_chunk(self, dataset: str, row_map: RowMap, number: int) -> Chunk:
        return _retry(partial(self._client.fetch_chunk, dataset, row_map, number)).chunk.unpack({})

    def fetch_rows(self, dataset: str, row_map: RowMap, own: Table, rows: BatchRequest) -> Iterator[Rows]:
        """Yield the requested rows, a run at a time. Those that this datasplit serves come from the table `own`."""

        def fetch(run: int, piece: BatchRequest) -> Rows:
            if self._client.choose_for_run(row_map, run) == self._id:
                return own.read(piece)
            return self._client.fetch_rows(dataset, row_map, run, piece)

        for run, piece in split_by_run(row_map, rows):
            yield _retry(partial(fetch, run, piece))

    def check_reachable(self, row_map: RowMap) -> None:
        """Raise UnavailableError if no live datasplit can serve some of these rows."""
        for run in row_map.runs:
            self._client.choose(run.owner, 0, run.is_upload)

    def _assign(self, dataset: str, contents: Contents, may_move: bool) -> dict[str, list[list[int]]]:
        """Ask the live datasplits which files they have, and return the blocks that each should read."""
        path = f"/internal/datasets/{dataset}/holdings"
        others = self._client.roster.urls.keys() - {self._id}
        holdings = {other: self._client.call(other, Holdings, "GET", path) for other in others}
        return assign_files(contents, holdings | {self._id: self._ingester.find_holdings(contents)}, may_move)


class SharedTable(Table):
    """A data set's rows, fetched from the datasplits that serve them. Only the columns that are asked for travel."""

    def __init__(self, peers: Peers, dataset: Dataset, row_map: RowMap, own: Table, chunk_rows: Sequence[int]) -> None:
        super().__init__(dataset, chunk_rows, lambda number: peers.fetch_chunk(dataset.id, row_map, number).rows)
        self._fetch = partial(peers.fetch_rows, dataset.id, row_map, own)

    def chunks(self, columns: list[str]) -> Iterator[tuple[int, Rows]]:
        for start, stop in pairwise(self._starts):
            for rows in self._fetch(BatchRequest(start=start, stop=stop, columns=columns)):
                yield start, rows

    def _locate(self, request: BatchRequest) -> Iterator[tuple[Rows, Array | slice | None]]:
        return ((rows, None) for rows in self._fetch(request))


def _retry(call: Callable[[], T]) -> T:
    return retry(call, _RETRY_SECONDS)
