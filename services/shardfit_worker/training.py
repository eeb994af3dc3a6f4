"""A worker's part in one job. Computing and calling share a thread, which saves two hops a round."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TypeVar

from shardfit.compute.threads import thread_pool
from shardfit.errors import ConflictError, NotFoundError, ShardfitError, UnauthorizedError, UnavailableError
from shardfit.learners.interfaces import StoreArrays
from shardfit.learners.plan import Plan
from shardfit.messages.codec import M, Message
from shardfit.messages.datasets import BatchRequest
from shardfit.messages.rows import SampleBatch
from shardfit.training.protocol import Failure, JobSpec, ProgressReply, ResumeState, RoundReply
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleWorkerRunner
from shardfit.transport.connection import retry
from shardfit.transport.keepalive import KeepAliveClient
from shardfit_service.malloc import return_freed_memory
from shardfit_service.settings import WorkerSettings

_log = logging.getLogger("shardfit.worker")

T = TypeVar("T")

_RETRY_SECONDS = 0.2
_REFUSED_SECONDS = 2
_REPORT_SECONDS = 0.2
_DATASPLIT_PATIENCE_SECONDS = 120
_READING_SECONDS = 300
_SILENT_SECONDS = 30  # the aggregator answers sooner, unless its machine has vanished


class _StoppedError(Exception):
    pass


class JobThread(threading.Thread):
    def __init__(self, settings: WorkerSettings, worker: str, job: str, datasplit: str, keep: StoreArrays) -> None:
        super().__init__(name=job, daemon=True)
        self.datasplit = datasplit  # each heartbeat says anew where it is
        self._settings, self._worker, self._keep = settings, worker, keep
        self._path = f"/internal/jobs/{job}"
        self._aggregator = KeepAliveClient(settings.aggregator, settings.bearer, settings.media_type, _SILENT_SECONDS)
        self._connections: dict[str, KeepAliveClient] = {}
        self._cleanup = ExitStack()
        self._stopping = threading.Event()
        self._plan: Plan | None = None
        self._runner: ShardRunner | None = None

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        _log.info("taking part", extra={"job": self.name})
        with closing(self._aggregator), self._cleanup, suppress(_StoppedError):
            while True:
                try:
                    self._take_part(self._call(JobSpec, "GET", ""))
                except NotFoundError:
                    pass  # the job has ended, or has yet to resume
                except ShardfitError as error:
                    _log.warning("%s; trying again", error, extra={"job": self.name})
                    self._pause(_REFUSED_SECONDS)
                self._pause(_RETRY_SECONDS)
        self._runner = None
        return_freed_memory()

    def _take_part(self, spec: JobSpec) -> None:
        """Returns when the job has ended or failed, or has gone on in another epoch."""
        try:
            if self._runner is None or spec.plan != self._plan:
                self._plan = spec.plan
                self._runner = ShardRunner(self._worker, spec.epoch, spec.plan, partial(self._fetch, spec), self._keep)
            self._runner.enter_epoch(spec.epoch, spec.first_version)
            (self._run_alone if spec.placement == "single" else self._push_and_pull)(self._runner, spec)
        except ConflictError:
            return
        except (_StoppedError, NotFoundError, UnauthorizedError):
            raise
        except Exception as error:
            self._runner = None  # a shard may be halfway through a step
            self._report(spec, error)

    def _push_and_pull(self, runner: ShardRunner, spec: JobSpec) -> None:
        _give_way()
        request = runner.pull_request()
        while not self._stopping.is_set():
            try:
                reply = self._call(RoundReply, "POST", "/pushpull", request)
            except ConflictError as refusal:
                if refusal.wanted is None:
                    raise
                request = runner.pull_request()  # its leases moved while it computed
                continue
            if reply.finished:
                return
            del request  # or two rounds' statistics would be held at once
            request = runner.run_round(reply)

    def _run_alone(self, runner: ShardRunner, spec: JobSpec) -> None:
        resume_state = self._call(ResumeState, "GET", f"/resume-state?worker={self._worker}&epoch={spec.epoch}")
        single = SingleWorkerRunner.take_over(runner, spec.plan, spec.epoch, resume_state)
        with closing(single.coordinator) as job, thread_pool(self._settings.threads):
            while not job.finished:
                due, was_prepared = time.monotonic() + _REPORT_SECONDS, job.report.prepared
                while not job.finished and job.report.prepared == was_prepared and time.monotonic() < due:
                    single.advance()
                self._pause(0)
                progress = single.next_progress_report()
                job.checkpoint_budget_bytes = self._call(
                    ProgressReply, "POST", "/progress", progress
                ).checkpoint_budget_bytes
        self._runner = None
        self._pause(_REFUSED_SECONDS)  # a heartbeat ends this, unless the aggregator has lost the model

    def _call(self, reply: type[M], method: str, path: str, message: Message | None = None) -> M:
        return self._persist(partial(self._aggregator.call, reply, method, self._path + path, message))

    def _fetch(self, spec: JobSpec, role: str, rows: BatchRequest) -> SampleBatch:
        path = f"/v1/datasets/{spec.datasets[role]}/rows"
        try:
            return self._persist(
                lambda: self._to_datasplit().call(SampleBatch, "POST", path, rows), _DATASPLIT_PATIENCE_SECONDS
            )
        except (NotFoundError, UnauthorizedError) as error:
            raise ShardfitError(str(error)) from None  # which fails the job, unlike the same from the aggregator

    def _to_datasplit(self) -> KeepAliveClient:
        if (url := self.datasplit) not in self._connections:
            connection = KeepAliveClient(url, self._settings.bearer, self._settings.media_type, _READING_SECONDS)
            self._connections[url] = self._cleanup.enter_context(closing(connection))
        return self._connections[url]

    def _persist(self, call: Callable[[], T], patience: float = float("inf")) -> T:
        """Repeating any of these calls is harmless."""
        return retry(call, patience, self._pause)

    def _pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppedError

    def _report(self, spec: JobSpec, error: Exception) -> None:
        detail = str(error)
        if not isinstance(error, ShardfitError):
            _log.error("the job failed", exc_info=error, extra={"job": self.name})
            detail = f"{self._worker} failed: {error!r}"
        away = isinstance(error, UnavailableError)
        failure = Failure(worker=self._worker, epoch=spec.epoch, detail=detail[:2000], from_datasplit=away)
        self._persist(partial(self._aggregator.send, "POST", f"{self._path}/failure", failure))


def _give_way() -> None:
    """Or on waking this thread would take the core of an aggregator that has other workers still to answer."""
    with suppress(AttributeError, OSError):  # only Linux has it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
