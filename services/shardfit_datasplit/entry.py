"""One data set in the catalog: its record, the reading of its files, and its rows."""

import asyncio
import logging
import math
import threading
from contextlib import suppress
from functools import partial

from shardfit.errors import ConflictError, DiskFullError, ShardfitError, UnavailableError, as_user_error
from shardfit.formats.remedies import find_remedies
from shardfit.formats.table import Table, default_shard_rows
from shardfit.messages.codec import Message, omitted
from shardfit.messages.datasets import Dataset, DatasetRequest
from shardfit.messages.datasplits import RowMap
from shardfit_datasplit.ingest import Chunks, Contents, FileReports, Ingester, check_row_count
from shardfit_datasplit.ledger import Ledger, Stage
from shardfit_datasplit.peers import FilesRequest, Peers, SharedTable
from shardfit_datasplit.placement import Placement

_log = logging.getLogger("shardfit.datasplit")


class DatasetRecord(Message):
    """What is stored of a data set."""

    dataset: Dataset
    request: DatasetRequest
    contents: Contents
    is_shared: bool = omitted(False)
    """Whether it was made among several datasplits, so that another may have finished reading it."""
    placement: Placement | None = omitted(None)
    """Set once several datasplits have shared out its files."""


class CatalogEntry:
    """A data set's record, and what is kept of it only in memory. Its methods block, and any thread may call them."""

    def __init__(self, record: DatasetRecord, ledger: Ledger, ingester: Ingester, peers: Peers) -> None:
        self.record = record
        self.reading: asyncio.Future[None] | None = None
        self.stopped = False
        self.error: ShardfitError | None = None
        self._id = record.dataset.id
        self._ledger = ledger
        self._ingester = ingester
        self._peers = peers
        self._placing = threading.Lock()
        self._own_rows: tuple[Chunks, Table] | None = None
        self._row_map: RowMap | None = None

    def read(self) -> None:
        """Parse the files, and store the data set as ready or failed."""
        record = self.record
        try:
            reports, placement = self._read_files()
            schema = record.contents.unify(reports)
            shard_rows = record.request.shard_rows or default_shard_rows(schema)
            shards = math.ceil(schema.rows / shard_rows)
            outcome = dict(schema) | {"state": "ready", "progress": 1.0, "shard_rows": shard_rows, "shards": shards}
            outcome["parsed_files"] = reports.parsed_files
            stage = Stage.PLACED if placement else Stage.COMPLETED
        except Exception as error:
            if self.stopped:
                return
            if (known := as_user_error(error)) is None:
                _log.exception("reading failed", extra={"dataset": self._id})
            self.error = known or ShardfitError(f"reading failed: {error}")
            outcome = {"state": "failed", "detail": str(self.error), "remedies": find_remedies(str(self.error))}
            placement = None
            stage = Stage.FAILED
        ended = record.model_copy(update={"dataset": record.dataset.model_copy(update=outcome), "placement": placement})
        try:
            with suppress(DiskFullError):  # the next start reads it again
                self._ledger.change("datasets", self._id, ended, stage)
        finally:
            self.record = ended

    def read_share(self, request: FilesRequest) -> FileReports:
        """Read some of the files for the lead. They must be allowed here, even if they are cached."""
        contents = self.record.contents.subset(request.positions)
        self._ingester.check_allowed(contents)
        try:
            return self._ingester.report(contents, lambda share: self._check_wanted(), request.refresh)
        except ConflictError as error:
            raise ConflictError(f"{error}, and check that all datasplits see the same storage") from None

    def ready(self) -> Dataset:
        """Return the data set once it has been read. Raise ConflictError if it has failed or is still being read."""
        found = self.record.dataset
        if found.state != "ready":
            raise ConflictError(
                f"data set {self._id} " + (f"failed: {found.detail}" if found.detail else "is still being read")
            )
        return found

    def table(self) -> Table:
        """Return the rows, wherever they are cached."""
        if self._peers.roster is None:
            return self._load_own_rows()[1]
        row_map = self.row_map()
        chunks, table = self._load_own_rows()
        return SharedTable(self._peers, self.ready(), row_map, table, chunks.counts)

    def chunks(self) -> Chunks:
        """Return the chunks, wherever they are cached."""
        if self._peers.roster is None:
            return self._load_own_rows()[0]
        fetch = partial(self._peers.fetch_chunk, self._id, self.row_map())
        return Chunks(self._load_own_rows()[0].counts, fetch)

    def own_rows(self, digest: str) -> tuple[Chunks, Table]:
        """Return the rows that a row map with this digest describes, from this datasplit's own cache."""
        if not self.record.placement:
            raise self._peers.refuse_early_call(f"data set {self._id} is not ready here yet")
        if self.row_map().digest != digest:
            raise ConflictError(f"two datasplits have read different rows for data set {self._id}: make it again")
        return self._load_own_rows()

    def row_map(self) -> RowMap:
        """Return which datasplit serves which rows."""
        self._row_map = self._row_map or self._place().map_rows(self.record.contents)
        return self._row_map

    def count_shared_rows(self, other: DatasetRecord) -> int:
        """Return how many rows this data set and the other both select from the same files."""
        if self._peers.roster is None:
            return self._ingester.count_shared_rows(self.record.contents, other.contents)
        return self._peers.count_shared_rows(self._id, self.record.contents, self._place(), other.dataset.id)

    def _check_wanted(self) -> None:
        """End the reading of a data set that is deleted or read by another datasplit, or whose service stops."""
        if self.stopped:
            raise UnavailableError(f"the reading of data set {self._id} was stopped")

    def _load_own_rows(self) -> tuple[Chunks, Table]:
        """Return the chunks in this datasplit's cache, and their table. Those that it lacks are parsed into it."""
        if self._own_rows:
            return self._own_rows
        dataset = self.ready()
        record = self.record
        if record.placement:
            chunks = self._ingester.recorded_chunks(record.contents, record.placement.files)
        else:
            chunks = self._ingester.chunks(dataset, record.contents)
        self._own_rows = own_rows = chunks, Table(dataset, chunks.counts, lambda number: chunks.load(number).rows)
        return own_rows

    def _place(self) -> Placement:
        """Return the placement. A data set that one datasplit made alone is given its placement now."""
        dataset = self.ready()
        with self._placing:
            if self.record.placement:
                return self.record.placement
            _, placement = self._read_files()
            if placement is None:
                raise self._peers.refuse_early_call("the datasplit knows of no others yet")
            check_row_count(dataset, sum(sum(file.selected) for file in placement.files))
            self.record = self.record.model_copy(update={"placement": placement})
            self._own_rows = None
            self._ledger.change("datasets", self._id, self.record, Stage.PLACED)
            return placement

    def _read_files(self) -> tuple[FileReports, Placement | None]:
        """Read the files, with the other datasplits if there are any."""
        record = self.record
        is_new = record.dataset.state == "reading"
        refresh = is_new and record.request.refresh

        def progress(share: float) -> None:
            self._check_wanted()
            if is_new:
                record.dataset.progress = share

        if self._peers.roster is None:
            return self._ingester.report(record.contents, progress, refresh), None
        # The cached files of an older data set stay where they are, since their sources may be gone.
        owners, reports = self._peers.read(self._id, record.contents, progress, refresh, may_move=is_new)
        placement = Placement(owners=owners, files=[report.chunks for report in reports.files])
        if refresh:
            self._ingester.drop_outdated(record.contents, placement.files)
        return reports, placement
