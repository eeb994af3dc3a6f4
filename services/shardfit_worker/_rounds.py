"""A worker's part in one job. Computing and calling share a thread, which saves two hops a round."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TypeVar

from shardfit._errors import ConflictError, NotFoundError, ShardfitError, UnauthorizedError, UnavailableError
from shardfit.client._connection import Connection, persist
from shardfit.learners._base import Keep, Plan
from shardfit.messages._datasets import BatchRequest
from shardfit.messages._rows import SampleBatch
from shardfit.training._holder import Holder
from shardfit.training._protocol import Briefing, Failure, RoundReply
from shardfit_service._settings import WorkerSettings

_log = logging.getLogger("shardfit.worker")

T = TypeVar("T")

_RETRY_SECONDS = 0.2
_REFUSED_SECONDS = 2
_DATASPLIT_PATIENCE_SECONDS = 120
_SILENT_SECONDS = 30  # the aggregator answers sooner, unless its machine has vanished


class _StoppedError(Exception):
    pass


class JobThread(threading.Thread):
    def __init__(self, settings: WorkerSettings, worker: str, job: str, datasplit: str, keep: Keep) -> None:
        super().__init__(name=job, daemon=True)
        self.datasplit = datasplit  # each heartbeat says anew where it is
        self._settings, self._worker, self._keep = settings, worker, keep
        self._path = f"/internal/jobs/{job}"
        self._aggregator = Connection(settings.aggregator, settings.bearer, settings.media_type, _SILENT_SECONDS)
        self._connections: dict[str, Connection] = {}
        self._cleanup = ExitStack()
        self._stopping = threading.Event()
        self._plan: Plan | None = None
        self._holder: Holder | None = None

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        _log.info("taking part", extra={"job": self.name})
        with closing(self._aggregator), self._cleanup, suppress(_StoppedError):
            while True:
                try:
                    self._take_part(self._persist(partial(self._aggregator.call, Briefing, "GET", self._path)))
                except NotFoundError:
                    pass  # the job has ended, or has yet to resume
                except ShardfitError as error:
                    _log.warning("%s; trying again", error, extra={"job": self.name})
                    self._pause(_REFUSED_SECONDS)
                self._pause(_RETRY_SECONDS)
        self._holder = None

    def _take_part(self, briefing: Briefing) -> None:
        """Returns when the job has ended or failed, or has gone on in another epoch."""
        try:
            if self._holder is None or briefing.plan != self._plan:
                self._plan = briefing.plan
                self._holder = Holder(
                    self._worker, briefing.epoch, briefing.plan, partial(self._fetch, briefing), self._keep
                )
            self._holder.enter(briefing.epoch, briefing.first_version)
            request = self._holder.ask()
            while not self._stopping.is_set():
                try:
                    reply = self._persist(
                        partial(self._aggregator.call, RoundReply, "POST", f"{self._path}/pushpull", request)
                    )
                except ConflictError as refusal:
                    if refusal.wanted is None:
                        return
                    request = self._holder.ask()  # its leases moved while it computed
                    continue
                if reply.finished:
                    return
                request = self._holder.answer(reply)
        except (_StoppedError, NotFoundError, UnauthorizedError):
            raise
        except Exception as error:
            self._holder = None  # a shard may be halfway through a step
            self._report(briefing, error)

    def _fetch(self, briefing: Briefing, role: str, rows: BatchRequest) -> SampleBatch:
        path = f"/v1/datasets/{briefing.datasets[role]}/rows"
        try:
            return self._persist(
                lambda: self._to_datasplit().call(SampleBatch, "POST", path, rows), _DATASPLIT_PATIENCE_SECONDS
            )
        except (NotFoundError, UnauthorizedError) as error:
            raise ShardfitError(str(error)) from None  # which fails the job, unlike the same from the aggregator

    def _to_datasplit(self) -> Connection:
        if (url := self.datasplit) not in self._connections:
            connection = Connection(url, self._settings.bearer, self._settings.media_type)
            self._connections[url] = self._cleanup.enter_context(closing(connection))
        return self._connections[url]

    def _persist(self, call: Callable[[], T], patience: float = float("inf")) -> T:
        """Repeating any of these calls is harmless."""
        return persist(call, patience, self._pause)

    def _pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppedError

    def _report(self, briefing: Briefing, error: Exception) -> None:
        detail = str(error)
        if not isinstance(error, ShardfitError):
            _log.error("the job failed", exc_info=error, extra={"job": self.name})
            detail = f"{self._worker} failed: {error!r}"
        away = isinstance(error, UnavailableError)
        failure = Failure(worker=self._worker, epoch=briefing.epoch, detail=detail[:2000], from_datasplit=away)
        self._persist(partial(self._aggregator.send, "POST", f"{self._path}/failure", failure))
