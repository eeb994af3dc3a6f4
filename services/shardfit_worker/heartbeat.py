"""Sends heartbeats, which keep a worker's leases and tell it which jobs to run. No kernel can hold them up."""

import asyncio
import logging
import platform
import socket
from contextlib import suppress

import httpx

from shardfit._version import __version__
from shardfit.errors import ShardfitError
from shardfit.messages.cluster import Assignments, Heartbeat, Machine, WorkerInfo
from shardfit.transport.address import parse_url
from shardfit.transport.connection import AsyncConnection
from shardfit.transport.endpoint import ProxyRefusalError
from shardfit.transport.retry import retry_async
from shardfit.util.resources import machine_cores, machine_id, machine_memory_bytes
from shardfit_service.addresses import http_url
from shardfit_service.settings import WorkerSettings, default_memory_budget
from shardfit_worker.context import DatasplitAddresses, WorkerContext
from shardfit_worker.streams import HostedStreams
from shardfit_worker.training import JobThread

_log = logging.getLogger("shardfit.worker")

_LONGEST_PAUSE_SECONDS = 0.2  # a restarted aggregator keeps this worker's shards for it for only one lease
_TIMEOUT_SECONDS = 10
_SILENT_FAILURES = 25  # the aggregator may still be starting
_FAILURES_PER_WARNING = 300


class HeartbeatLoop:
    """A worker's membership of the cluster, and a thread for each training job that it is assigned."""

    def __init__(self, context: WorkerContext, streams: HostedStreams) -> None:
        settings = context.settings
        self._context = context
        self._settings = settings
        self._streams = streams
        self._aggregator = AsyncConnection(settings.aggregator, settings.bearer)
        if settings.advertise:
            parse_url(settings.advertise)  # refuses what is not a URL
        self._id = context.id
        self._info: WorkerInfo | None = None
        self._machine = _describe_machine(settings)
        self._jobs: dict[str, JobThread] = {}
        self._has_joined = False
        self._failures = 0  # in a row
        self._refusals = 0  # by a proxy, in a row

    async def run(self) -> None:
        """Send heartbeats until cancelled. The aggregator paces them, by holding back each answer."""
        while True:
            await retry_async(
                self._beat,
                timeout=None,
                errors=(ShardfitError, OSError),
                on_retry=self._on_failure,
                sleep=lambda pause: asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS)),
            )
            if self._failures or not self._has_joined:
                _log.info("%s has joined %s", self._id, self._settings.aggregator)
            self._has_joined = True
            self._failures = self._refusals = 0

    async def list_faults(self) -> list[str]:
        """Return why the worker is not ready for work."""
        return [] if self._has_joined and not self._failures else ["the worker has not joined its aggregator"]

    def count_jobs(self) -> int:
        return len(self._jobs)

    async def leave(self, beating: asyncio.Task[None]) -> None:
        """Tell the aggregator, so that the shards move at once, then cancel the task of `run` and stop the jobs."""
        with suppress(ShardfitError):
            await self._aggregator.send("DELETE", f"/internal/workers/{self._id}", timeout=1)
        beating.cancel()  # only now, since hanging up alone looks like dying
        for thread in self._jobs.values():
            thread.stop()
        await self._aggregator.close()

    async def _beat(self) -> None:
        self._info = self._info or await asyncio.to_thread(self._describe)
        jobs, streams = list(self._jobs), self._streams.leases()
        heartbeat = Heartbeat(worker=self._info, machine=self._machine, jobs=jobs, streams=streams)
        assignments = await self._aggregator.call(
            Assignments, "POST", "/internal/heartbeats", heartbeat, timeout=_TIMEOUT_SECONDS
        )
        self._follow(assignments)

    async def _on_failure(self, error: Exception) -> None:
        self._failures += 1
        self._refusals = self._refusals + 1 if isinstance(error, ProxyRefusalError) else 0
        if isinstance(error, ProxyRefusalError) and self._refusals >= _SILENT_FAILURES:
            self._context.fail(error)
            return
        if self._failures % _FAILURES_PER_WARNING == _SILENT_FAILURES:
            _log.warning("%s; trying again", error)

    def _follow(self, assignments: Assignments) -> None:
        """Start and stop job threads, and drop streams, to match the aggregator's answer."""
        self._streams.drop(assignments.fenced)
        for job in self._jobs.keys() - set(assignments.jobs):
            self._jobs.pop(job).stop()
        context = self._context
        context.datasplit = self._locate_datasplit(assignments)
        context.spread_threads = assignments.share.spread_threads
        context.shards.memory_bytes = assignments.share.memory_bytes
        context.shards.resident_bytes = assignments.resident_bytes
        for job in assignments.jobs:
            if job not in self._jobs or not self._jobs[job].is_alive():
                self._jobs[job] = JobThread(context, job)
                self._jobs[job].start()

    def _locate_datasplit(self, assignments: Assignments) -> DatasplitAddresses:
        """Return where to call datasplit. One on another machine's loopback is reached through the aggregator."""
        if assignments.datasplit and self._context.is_hidden(assignments.datasplit):
            return DatasplitAddresses(self._settings.aggregator)
        return DatasplitAddresses(assignments.datasplit, assignments.roster)

    def _describe(self) -> WorkerInfo:
        from llvmlite.binding import get_host_cpu_name  # slow to load

        settings = self._settings
        url = settings.advertise or http_url(self._own_address(), settings.port, bool(settings.tls_cert))
        return WorkerInfo(
            id=self._id,
            url=url,
            release=__version__,
            cpu=f"{platform.machine()} {get_host_cpu_name()}",
            memory_bytes=settings.memory_bytes,
            threads=settings.threads,
        )

    def _own_address(self) -> str:
        """Return the address at which the aggregator can reach this worker."""
        if self._settings.host not in ("0.0.0.0", "::"):
            return self._settings.host
        # Connecting a datagram socket sends nothing, and picks the interface that faces the aggregator.
        family = socket.AF_INET6 if self._settings.host == "::" else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            aggregator = httpx.URL(self._settings.aggregator)
            probe.connect((aggregator.host, aggregator.port or 80))
            return str(probe.getsockname()[0])


def _describe_machine(settings: WorkerSettings) -> Machine:
    """Return this machine, without those of its resources that the settings already fix."""
    given = settings.model_fields_set
    return Machine(
        id=machine_id(),
        cores=None if "threads" in given else machine_cores(),
        memory_bytes=None if "memory_bytes" in given else default_memory_budget(machine_memory_bytes()),
    )
