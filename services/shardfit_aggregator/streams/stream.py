"""One stream: its batches go to its host one at a time, and each is logged before it is acknowledged.

So the log is the truth. Whenever a host might differ from it, the host is given up and another is built from it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from shardfit.errors import (
    InvalidInputError,
    NotFoundError,
    RoundTimeoutError,
    ShardfitError,
    TooLargeError,
    UnavailableError,
    as_user_error,
    error_for_status,
    quoted,
)
from shardfit.messages.streams import MAX_STAGED, Answers, Batch, StreamInfo
from shardfit.streams.dedup import BatchId, DedupLog, Receipt
from shardfit_aggregator.cluster.crash_counter import MAX_CRASHES, CrashCounter
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.streams.hosts import StreamHosts, StreamLease
from shardfit_aggregator.streams.log import StreamLog

_log = logging.getLogger("shardfit.aggregator")

Reply = TypeVar("Reply")

_TURN_SECONDS = 10
_STAGED_BYTES = 1 << 16  # parsing a smaller batch takes less time than the extra call that stages it


class LiveStream:
    def __init__(self, log: StreamLog, dedup: DedupLog, hosts: StreamHosts, log_bytes: int) -> None:
        self.record = log.record
        self._log = log
        self._dedup = dedup
        self._hosts = hosts
        self._log_bytes = log_bytes
        self._lease: StreamLease | None = None
        self._lock = asyncio.Lock()
        self._learned = Signal()
        self._in_flight = 0  # calls of `send` in progress
        self._is_erased = False

    def describe(self) -> StreamInfo:
        worker = self._lease.worker.id if self._lease and self._hosts.is_live(self._lease) else None
        now = {"examples": self._dedup.examples, "average_loss": self._dedup.average_loss, "worker": worker}
        return self.record.info.model_copy(update=now)

    async def send(self, batch: Batch, batch_id: BatchId | None) -> Answers:
        """Predict the batch, and learn it if it asks for that.

        A batch with an id waits for its sender's earlier ones. A repeated one gets the same answers again.
        """
        self._in_flight += 1
        try:
            is_worth_staging = 1 < self._in_flight <= MAX_STAGED and len(batch.content) > _STAGED_BYTES
            staged = await self._hosts.stage(self._lease, batch) if self._lease and is_worth_staging else None
            if batch_id:
                await self._await_turn(batch_id)
            async with self._lock:
                earlier = self._dedup.earlier_answers(batch_id) if batch_id else None
                with _saying_nothing_was_learned():
                    return earlier or await self._learn(batch, batch_id, staged)
        finally:
            self._in_flight -= 1

    async def snapshot(self) -> bytes:
        """Return a model file that has learned every acknowledged example."""
        async with self._lock:
            return await self._snapshot()

    async def erase(self) -> None:
        async with self._lock:
            await asyncio.to_thread(self._log.erase)
            self._is_erased = True
            self._release_host()

    async def _await_turn(self, batch_id: BatchId) -> None:
        await self._learned.wait(lambda: not self._dedup.is_early(batch_id), _TURN_SECONDS)
        if self._dedup.is_early(batch_id):
            raise RoundTimeoutError(
                f"sequence={batch_id.sequence} was not learned, since batch {self._dedup.expected(batch_id.sender)} of "
                f"sender {quoted(batch_id.sender)} has to come first"
            )

    async def _learn(self, batch: Batch, batch_id: BatchId | None, staged: str | None) -> Answers:
        """Have the host answer the batch while its content is written to disk, and then commit it to the log."""
        if self._is_erased or not batch.learn:
            return await self._answer(batch, staged)
        if self._log.is_longer_than(self._log_bytes):
            await self._snapshot()
        preparing = asyncio.ensure_future(asyncio.to_thread(self._log.prepare, batch))
        try:
            receipt = Receipt(ticket=batch_id, answers=await self._answer(batch, staged))
        finally:
            await asyncio.gather(preparing, return_exceptions=True)
        try:
            preparing.result()
            await asyncio.to_thread(self._log.commit, batch, receipt)
        except BaseException:
            self._release_host()  # it has learned a batch that the log lacks
            raise
        self._dedup.add(receipt)
        self._learned.notify()
        return receipt.answers

    async def _answer(self, batch: Batch, staged: str | None) -> Answers:
        return await self._call_host(lambda lease: self._hosts.answer(lease, batch, staged))

    async def _snapshot(self) -> bytes:
        model = await self._call_host(self._hosts.fetch_model)
        await asyncio.to_thread(self._log.begin, model, self._dedup)
        return model

    async def _call_host(self, call: Callable[[StreamLease], Awaitable[Reply]]) -> Reply:
        """Make a call to the stream's host. If there is none, or it is lost, build another and call that."""
        if self._is_erased:
            raise NotFoundError(f"stream {quoted(self.record.name)} was deleted")
        if self._lease and not self._hosts.is_live(self._lease):
            self._release_host()
        lost: list[str] = []
        crashes = CrashCounter()
        while True:
            lease = self._lease or await self._hosts.lease(self.record.info, lost)
            try:
                if self._lease is None:
                    await self._rebuild_host(lease)
                with suppress(NotFoundError):  # the worker has dropped it
                    return await call(lease)
            except (InvalidInputError, TooLargeError):  # a refused batch leaves the host as it was
                raise
            except UnavailableError as error:
                _log.warning("stream %s has lost its host: %s", self.record.name, error)
                lost.append(lease.worker.id)
            except BaseException:
                self._release_host()
                raise
            self._release_host()
            crashes.note_crash()
            crashes.check(f"{MAX_CRASHES} hosts in a row were lost", culprit="the stream")

    async def _rebuild_host(self, lease: StreamLease) -> None:
        """Make this lease the stream's host, by replaying the log on its worker."""
        self._lease = lease
        try:
            history = await asyncio.to_thread(self._log.load)
            await self._hosts.begin(lease, history.model, self.record.info.weight)
            for batch in history.batches:
                await self._hosts.answer(lease, batch)
        except (InvalidInputError, TooLargeError) as error:
            raise ShardfitError(f"the stream cannot be rebuilt from its log: {error}") from None

    def _release_host(self) -> None:
        if self._lease:
            self._hosts.release(self._lease)
        self._lease = None


@contextmanager
def _saying_nothing_was_learned() -> Iterator[None]:
    """Add to any error that users are shown that nothing of their batch was learned."""
    try:
        yield
    except (ShardfitError, OSError) as error:
        known = as_user_error(error)
        if known is None:
            raise
        raise error_for_status(known.status)(f"{known}; nothing of this batch was learned") from None
