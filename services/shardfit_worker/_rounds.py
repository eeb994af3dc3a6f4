"""A worker's part in one job. Computing and calling share a thread, which saves two hops a round."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from shardfit._errors import ConflictError, NotFoundError, ShardfitError
from shardfit.client._connection import Connection, persist
from shardfit.messages._datasets import BatchRequest
from shardfit.messages._rows import SampleBatch
from shardfit.training._holder import Holder
from shardfit.training._protocol import Briefing, Failure, RoundReply
from shardfit_service._settings import WorkerSettings

_log = logging.getLogger("shardfit.worker")

T = TypeVar("T")

_RETRY_SECONDS = 0.2
_DATASPLIT_PATIENCE_SECONDS = 120


class _StoppedError(Exception):
    pass


class JobThread(threading.Thread):
    def __init__(self, settings: WorkerSettings, worker: str, job: str, datasplit: str) -> None:
        super().__init__(name=job, daemon=True)
        self._worker = worker
        self._path = f"/internal/jobs/{job}"
        self._aggregator = Connection(settings.aggregator, settings.bearer, settings.media_type)
        self._datasplit = Connection(datasplit, settings.bearer, settings.media_type)
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        with closing(self._aggregator), closing(self._datasplit), suppress(_StoppedError):
            while not self._stopping.is_set():
                try:
                    self._take_part(self._ask_for_briefing())
                except NotFoundError:  # the job has ended, or has yet to restart
                    self._stopping.wait(_RETRY_SECONDS)

    def _ask_for_briefing(self) -> Briefing:
        return self._persist(partial(self._aggregator.call, Briefing, "GET", self._path))

    def _take_part(self, briefing: Briefing) -> None:
        """Returns when the job has ended, or has begun again in another epoch."""
        try:
            holder = Holder(self._worker, briefing.epoch, briefing.plan, partial(self._fetch, briefing))
            request = holder.ask()
            while not self._stopping.is_set():
                try:
                    reply = self._persist(
                        partial(self._aggregator.call, RoundReply, "POST", f"{self._path}/pushpull", request)
                    )
                except ConflictError:
                    if self._ask_for_briefing().epoch != briefing.epoch:
                        return
                    request = holder.ask()  # its leases moved while it computed
                    continue
                if reply.finished:
                    break
                request = holder.answer(reply)
        except (_StoppedError, NotFoundError):
            raise
        except Exception as error:
            self._report(briefing, error)
        self._stopping.wait(1)  # for the next heartbeat, which drops the job

    def _fetch(self, briefing: Briefing, role: str, rows: BatchRequest) -> SampleBatch:
        path = f"/v1/datasets/{briefing.datasets[role]}/rows"
        try:
            return self._persist(
                partial(self._datasplit.call, SampleBatch, "POST", path, rows), _DATASPLIT_PATIENCE_SECONDS
            )
        except NotFoundError as error:
            raise ShardfitError(str(error)) from None  # which fails the job, unlike the job's own absence

    def _persist(self, call: Callable[[], T], patience: float = float("inf")) -> T:
        """Repeating any of these calls is harmless."""
        return persist(call, patience, self._pause)

    def _pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppedError

    def _report(self, briefing: Briefing, error: Exception) -> None:
        detail = str(error)
        if not isinstance(error, ShardfitError):
            _log.error("%s failed", self.name, exc_info=error)
            detail = f"{self._worker} failed: {error!r}"
        failure = Failure(worker=self._worker, epoch=briefing.epoch, detail=detail[:2000])
        self._persist(partial(self._aggregator.send, "POST", f"{self._path}/failure", failure))
