"""A stream on disk: its model at the last snapshot, and each batch that it has learned since, in order.

The batches' contents lie in a file of their own, which is written while the host learns them.
"""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from shardfit.compute.arrays import UInt8s
from shardfit.errors import ShardfitError, quoted
from shardfit.messages.codec import ARROW, Message, decode, encode
from shardfit.messages.streams import Batch, Form, StreamInfo
from shardfit.streams.dedup import DedupLog, Receipt, SavedDedupLog
from shardfit.util.files import sync_file, sync_name
from shardfit_service.storage.snapshot_log import LogRecord, SnapshotLog


class StreamRecord(LogRecord):
    info: StreamInfo
    origin: str | None
    """The SHA-256 of the model that the stream started from, if any."""


class _StreamSnapshot(Message):
    version: Literal[1] = 1
    model: UInt8s
    ledger: SavedDedupLog
    """The dedup log, under its stored name."""


class _LearnedBatch(Message):
    """One entry of the log. In the file of contents, the batch follows the one before it."""

    form: Form
    partial: bool
    size: int
    checksum: int
    receipt: Receipt


@dataclass(frozen=True)
class StreamHistory:
    """What a host is rebuilt from: a model file, and the batches learned after it."""

    model: bytes
    batches: list[Batch]
    dedup: DedupLog


class StreamLog(SnapshotLog[StreamRecord]):
    _snapshot_bytes = 0
    _content_bytes = 0  # of the committed batches

    def load(self) -> StreamHistory:
        """Read the snapshot and the batches since, checking each batch against its checksum."""
        snapshot, changes = self._read(_LearnedBatch)
        saved = decode(_StreamSnapshot, snapshot, ARROW)
        dedup = DedupLog(saved.ledger)
        contents = self._contents.read_bytes() if changes else b""
        batches = []
        start = 0
        for change in changes:
            content = contents[start : start + change.size]
            start += change.size
            if zlib.crc32(content) != change.checksum:
                raise ShardfitError(f"the log of stream {quoted(self.record.name)} is damaged")
            batches.append(Batch(form=change.form, content=content, partial=change.partial, is_replayed=True))
            dedup.add(change.receipt)
        self._snapshot_bytes = len(snapshot)
        self._content_bytes = start  # set once and not counted up, since `prepare` may be running
        self._resume([change.size for change in changes])
        return StreamHistory(saved.model.tobytes(), batches, dedup)

    def begin(self, model: bytes, dedup: DedupLog) -> None:
        """Replace the log with a snapshot of this model file and dedup log."""
        snapshot = encode(_StreamSnapshot(model=np.frombuffer(model, np.uint8), ledger=dedup.save()), ARROW)
        self._begin(snapshot)
        self._snapshot_bytes = len(snapshot)
        self._content_bytes = 0

    def prepare(self, batch: Batch) -> None:
        """Write the batch's content to disk. Until `commit`, it is no part of the log."""
        self._contents.touch()
        with self._contents.open("r+b") as file:
            file.seek(self._content_bytes)
            file.write(batch.content)
            file.flush()
            sync_file(file.fileno())
        if not self._content_bytes:
            sync_name(self._contents)

    def commit(self, batch: Batch, receipt: Receipt) -> None:
        """Add the prepared batch to the log, with the answers that it got."""
        size = len(batch.content)
        checksum = receipt.ticket.checksum if receipt.ticket else zlib.crc32(batch.content)
        self._append(
            _LearnedBatch(form=batch.form, partial=batch.partial, size=size, checksum=checksum, receipt=receipt), size
        )
        self._content_bytes += size

    def is_longer_than(self, least_bytes: int) -> bool:
        """Return whether a snapshot is due: the log exceeds both `least_bytes` and twice the last snapshot."""
        return self._bytes > max(least_bytes, 2 * self._snapshot_bytes)

    @property
    def _contents(self) -> Path:
        return self._place.folder / f"{self.record.generation}.batches"
