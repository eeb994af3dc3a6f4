"""A stream on disk: its model at the last snapshot, and each batch that it has learned since, in order."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardfit.messages._arrays import UInt8s
from shardfit.messages._codec import ARROW, Message, decode, encode
from shardfit.messages._streams import Batch, StreamInfo
from shardfit.streams._ledger import Ledger, Receipt, SavedLedger
from shardfit_aggregator._snapshot_log import LogRecord, SnapshotLog


class StreamRecord(LogRecord):
    info: StreamInfo
    origin: str | None
    """The checksum of the model that it went on from."""


class _Snapshot(Message):
    version: Literal[1] = 1
    model: UInt8s
    ledger: SavedLedger


class _Learned(Message):
    batch: Batch
    receipt: Receipt


@dataclass(frozen=True)
class History:
    model: UInt8s
    batches: list[Batch]
    ledger: Ledger


class StreamLog(SnapshotLog[StreamRecord]):
    _snapshot_bytes = 0

    def load(self) -> History:
        content, changes = self._read(_Learned)
        snapshot, self._snapshot_bytes = decode(_Snapshot, content, ARROW), len(content)
        ledger = Ledger(snapshot.ledger)
        for change in changes:
            ledger.add(change.receipt)
            self._count(change.batch.content.nbytes)
        return History(snapshot.model, [change.batch for change in changes], ledger)

    def begin(self, model: bytes, ledger: Ledger) -> None:
        content = encode(_Snapshot(model=np.frombuffer(model, np.uint8), ledger=ledger.save()), ARROW)
        self._begin(content)
        self._snapshot_bytes = len(content)

    def append(self, batch: Batch, receipt: Receipt) -> None:
        self._append(_Learned(batch=batch, receipt=receipt), batch.content.nbytes)

    def is_longer_than(self, least_bytes: int) -> bool:
        return self._bytes > max(least_bytes, 2 * self._snapshot_bytes)
