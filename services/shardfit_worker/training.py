"""A worker's part in one training job. Computing and calling share a thread, which saves two hops a round."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from shardfit.compute.threads import thread_pool
from shardfit.errors import (
    ConflictError,
    NotFoundError,
    RoundTimeoutError,
    ShardfitError,
    UnauthorizedError,
    UnavailableError,
)
from shardfit.learners.plan import Plan
from shardfit.messages.codec import JSON, PACKED, M, Message, decode
from shardfit.training.protocol import Failure, JobSpec, ProgressReply, ResumeState, RoundReply
from shardfit.training.round_caller import RoundCaller
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleWorkerRunner
from shardfit.transport.endpoint import ProxyRefusalError
from shardfit.transport.keepalive import KeepAliveClient
from shardfit.transport.retry import retry
from shardfit_service.malloc import return_freed_memory
from shardfit_worker.combining import Encoded, ParentClient
from shardfit_worker.context import WorkerContext
from shardfit_worker.rows import RowSource

_log = logging.getLogger("shardfit.worker")

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 0.2  # between attempts: every other worker of the job waits for this one
_REFUSED_SECONDS = 2
_MAX_REFUSALS = 3
_REPORT_SECONDS = 0.2
_AGGREGATOR_TIMEOUT_SECONDS = 30  # it answers sooner, unless its machine has vanished


class _StoppedError(Exception):
    """Unwinds the thread once `stop` has been called."""


class JobThread(threading.Thread):
    """Takes part in one job until it is stopped, keeping its shards through restarts of the aggregator."""

    def __init__(self, context: WorkerContext, job: str) -> None:
        super().__init__(name=job, daemon=True)
        self._context = context
        self._worker = context.id
        self._path = f"/internal/jobs/{job}"
        self._aggregator = self._connect(context.settings.aggregator, _AGGREGATOR_TIMEOUT_SECONDS)
        self._parent = ParentClient(context.peers, self._connect, self._path)
        self._inbox = context.peers.inbox_of(job)
        self._rows = RowSource(context.settings, lambda: context.datasplit, self._back_off)
        self._stopping = threading.Event()
        self._refusals = 0  # by a proxy, in a row
        self._plan: Plan | None = None
        self._runner: ShardRunner | None = None

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        _log.info("taking part", extra={"job": self.name})
        with closing(self._aggregator), closing(self._parent), closing(self._rows), suppress(_StoppedError):
            while True:
                retry(self._take_part, None, errors=ShardfitError, on_retry=self._on_refusal, sleep=self._back_off)
                self._sleep(_LONGEST_PAUSE_SECONDS)
        self._runner = None
        return_freed_memory()

    def _take_part(self) -> None:
        """Work on the job until it ends, fails, or moves to another epoch."""
        spec = self._call(JobSpec, "GET", "")
        try:
            if self._runner is None or spec.plan != self._plan:
                self._plan = spec.plan
                fetch = partial(self._rows.fetch, spec.datasets)
                self._runner = ShardRunner(self._worker, spec.epoch, spec.plan, fetch, self._context.shards.keep)
            self._runner.enter_epoch(spec.epoch, spec.first_version)
            if spec.placement == "single":
                self._run_alone(self._runner, spec)
            else:
                self._push_and_pull(self._runner)
        except ConflictError:
            return
        except (_StoppedError, NotFoundError, UnauthorizedError):
            raise
        except Exception as error:
            self._runner = None  # a shard may be halfway through a step
            self._report_failure(spec, error)

    def _push_and_pull(self, runner: ShardRunner) -> None:
        """Run the rounds of a spread job: push this worker's statistics, pull the next step, compute, and repeat."""
        _lower_wakeup_priority()
        caller = RoundCaller(runner)
        while not self._stopping.is_set():
            threads = self._context.spread_threads
            with thread_pool(threads):
                while threads == self._context.spread_threads and not self._stopping.is_set():
                    reply = self._exchange(caller)
                    if reply and reply.finished:
                        return
                    if reply:
                        caller.on_reply(reply)
                    else:
                        caller.ask_aggregator()

    def _exchange(self, caller: RoundCaller) -> RoundReply | None:
        """Push for this worker and its children, and pass the reply on to them. None says to ask the aggregator."""
        calls = []
        encoded = None
        try:
            for call in self._inbox.take(caller.request, caller.children):
                calls.append(call)
                caller.include(call.request)
            encoded = self._send(caller)
        finally:
            for call in calls:
                call.reply.set_result(encoded)
        return decode(RoundReply, *encoded) if encoded else None

    def _send(self, caller: RoundCaller) -> Encoded | None:
        """Send the caller's request to its parent, or else to the aggregator. Return the reply, if there is one."""
        if caller.parent and self._context.is_hidden(caller.parent.url):
            caller.bypass_parent(is_unreachable=True)
        try:
            if caller.parent:
                return self._parent.send(caller.parent, caller.request)
        except RoundTimeoutError:
            return None
        except (ConflictError, UnavailableError) as error:
            caller.bypass_parent(is_unreachable=isinstance(error, UnavailableError))
        try:
            return self._retry(partial(self._aggregator.send, "POST", f"{self._path}/pushpull", caller.request))
        except ConflictError as refusal:
            if refusal.wanted is None:
                raise
            return None  # its leases moved while it computed, or some of its shards were counted by another way

    def _run_alone(self, runner: ShardRunner, spec: JobSpec) -> None:
        """Run both halves of a single job, reporting to the aggregator a few times a second."""
        state = self._call(ResumeState, "GET", f"/resume-state?worker={self._worker}&epoch={spec.epoch}")
        single = SingleWorkerRunner.take_over(runner, spec.plan, spec.epoch, state)
        with closing(single.coordinator) as job, thread_pool(self._context.settings.threads):
            while not job.finished:
                due = time.monotonic() + _REPORT_SECONDS
                was_prepared = job.report.prepared  # a change is reported at once, so that the stages are timed right
                while not job.finished and job.report.prepared == was_prepared and time.monotonic() < due:
                    single.advance()
                if self._stopping.is_set():
                    raise _StoppedError
                reply = self._call(ProgressReply, "POST", "/progress", single.next_progress_report())
                job.checkpoint_budget_bytes = reply.checkpoint_budget_bytes
        self._runner = None
        self._sleep(_REFUSED_SECONDS)  # a heartbeat ends this, unless the aggregator has lost the model

    def _on_refusal(self, error: Exception) -> None:
        if isinstance(error, NotFoundError):
            return  # the job has ended, or has yet to resume
        self._refusals = self._refusals + 1 if isinstance(error, ProxyRefusalError) else 0
        if isinstance(error, ProxyRefusalError) and self._refusals == _MAX_REFUSALS:  # it cannot even report them
            self._context.fail(error)
        _log.warning("%s; trying again", error, extra={"job": self.name})
        self._sleep(_REFUSED_SECONDS)

    def _report_failure(self, spec: JobSpec, error: Exception) -> None:
        detail = str(error)
        if not isinstance(error, ShardfitError):
            _log.error("the job failed", exc_info=error, extra={"job": self.name})
            detail = f"{self._worker} failed: {error!r}"
        from_datasplit = isinstance(error, UnavailableError)  # calls to the aggregator never give up
        failure = Failure(worker=self._worker, epoch=spec.epoch, detail=detail[:2000], from_datasplit=from_datasplit)
        failure.from_proxy = isinstance(error, ProxyRefusalError)
        self._retry(partial(self._aggregator.send, "POST", f"{self._path}/failure", failure))

    def _connect(self, url: str, timeout: float) -> KeepAliveClient:
        settings = self._context.settings
        media_type = JSON if settings.media_type == JSON else PACKED  # which only internal routes speak
        return KeepAliveClient(url, settings.bearer, media_type, timeout)

    def _call(self, reply: type[M], method: str, path: str, message: Message | None = None) -> M:
        """Call one of the job's routes at the aggregator, for as long as it takes to get an answer."""
        return self._retry(partial(self._aggregator.call, reply, method, self._path + path, message))

    def _retry(self, call: Callable[[], T]) -> T:
        """Repeat a call until its service answers. Every call that a job makes is harmless to repeat."""
        return retry(call, None, sleep=self._back_off)

    def _back_off(self, seconds: float) -> None:
        self._sleep(min(seconds, _LONGEST_PAUSE_SECONDS))

    def _sleep(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppedError


def _lower_wakeup_priority() -> None:
    """Switch this thread to SCHED_BATCH (Linux only).

    It then does not preempt an aggregator on the same machine that is still replying to other workers.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
