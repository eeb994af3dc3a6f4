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
    """The checksum of the model that it went on from."""


class _Snapshot(Message):
    version: Literal[1] = 1
    model: UInt8s
    ledger: SavedDedupLog


class _Learned(Message):
    """Its content follows that of the batch before it."""

    form: Form
    partial: bool
    size: int
    checksum: int
    receipt: Receipt


@dataclass(frozen=True)
class History:
    model: bytes
    batches: list[Batch]
    dedup: DedupLog


class StreamLog(SnapshotLog[StreamRecord]):
    _snapshot_bytes = _content_bytes = 0

    def load(self) -> History:
        snapshot, changes = self._read(_Learned)
        saved, batches = decode(_Snapshot, snapshot, ARROW), []
        dedup, start = DedupLog(saved.ledger), 0
        contents = self._contents.read_bytes() if changes else b""
        for change in changes:
            content, start = contents[start : start + change.size], start + change.size
            if zlib.crc32(content) != change.checksum:
                raise ShardfitError(f"the log of stream {quoted(self.record.name)} is damaged")
            batches.append(Batch(form=change.form, content=content, partial=change.partial))
            dedup.add(change.receipt)
        self._snapshot_bytes, self._content_bytes = len(snapshot), start  # in one step, since `prepare` may be running
        self._resume([change.size for change in changes])
        return History(saved.model.tobytes(), batches, dedup)

    def begin(self, model: bytes, dedup: DedupLog) -> None:
        snapshot = encode(_Snapshot(model=np.frombuffer(model, np.uint8), ledger=dedup.save()), ARROW)
        self._begin(snapshot)
        self._snapshot_bytes, self._content_bytes = len(snapshot), 0

    def prepare(self, batch: Batch) -> None:
        """Puts its content on disk. Until `commit`, it is no part of the log."""
        self._contents.touch()
        with self._contents.open("r+b") as file:
            file.seek(self._content_bytes)
            file.write(batch.content)
            file.flush()
            sync_file(file.fileno())
        if not self._content_bytes:
            sync_name(self._contents)

    def commit(self, batch: Batch, receipt: Receipt) -> None:
        size = len(batch.content)
        checksum = receipt.ticket.checksum if receipt.ticket else zlib.crc32(batch.content)
        self._append(
            _Learned(form=batch.form, partial=batch.partial, size=size, checksum=checksum, receipt=receipt), size
        )
        self._content_bytes += size

    def is_longer_than(self, least_bytes: int) -> bool:
        return self._bytes > max(least_bytes, 2 * self._snapshot_bytes)

    @property
    def _contents(self) -> Path:
        return self._place.folder / f"{self.record.generation}.batches"
