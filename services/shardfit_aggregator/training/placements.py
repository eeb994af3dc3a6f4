"""Answers the workers' calls for a running job, which is either spread over the workers or kept inside one."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from shardfit.learners.plan import Plan
from shardfit.messages.codec import Message, encode
from shardfit.training.balancer import Balancer, Capacity
from shardfit.training.coordinator import STEP_KEY, Coordinator, SavedJob
from shardfit.training.protocol import ProgressReply, ProgressReport, ResumeState, RoundReply, RoundRequest
from shardfit.training.single import SingleJobState
from shardfit_aggregator.cluster.dispatch import least_loaded
from shardfit_aggregator.training.run import TrainingRun

_LONG_POLL_SECONDS = 10  # after this, a worker gets a reply with no news, and asks again
_PATIENCE = 0.25  # of a lease: the least that a round waits for a worker whose heartbeats still come


class SpreadTraining(TrainingRun[Coordinator]):
    """A job whose shards are on every live worker, and whose update half runs in the aggregator."""

    _common_reply: tuple[int, str, memoryview] | None = None  # with its version and media type

    @staticmethod
    def make_record(plan: Plan, saved: SavedJob | None, epoch: int) -> Coordinator:
        return Coordinator.resume(saved.checkpoint, saved.steps, epoch) if saved else Coordinator(plan, epoch)

    async def pushpull(self, request: RoundRequest, media_type: str) -> memoryview:
        """Count a worker's statistics, and return an encoded `RoundReply` once the step or its leases change."""
        coordinator = self._record
        meter = self._balancer.meter
        pushes = coordinator.admit(request)
        meter.note_request(request, is_counted=bool(pushes))
        if pushes:
            for member in request.members:
                self._count_push(member)
            coordinator.store.push(pushes)
            self._start_computing()
        await self._changed.wait(lambda: self._stopped or coordinator.has_news(request), _LONG_POLL_SECONDS)
        if self._stopped:
            return encode(RoundReply(steps=[], finished=True), media_type)
        reply = coordinator.reply(request)
        meter.note_reply(request.worker)
        if reply.lease or reply.finished:
            if reply.wanted:
                self.crashes.note_work(request.worker)
            return encode(reply, media_type)
        for member in request.members:
            if coordinator.leases.held_by(member.worker):
                self.crashes.note_work(member.worker)
        return self._encode_common_reply(reply, media_type)

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        self._record.close()

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        """Combines results and runs updates off the event loop, one at a time and in order."""
        return ThreadPoolExecutor(1, thread_name_prefix="update")

    @cached_property
    def _balancer(self) -> Balancer:
        patience_seconds = _PATIENCE * self._context.workers.lease_seconds
        return Balancer(self._record.plan, self._record.leases, patience_seconds)

    def _assign_leases(self, live: set[str]) -> None:
        workers = self._context.workers
        shares = workers.shares()
        known = {one.id: Capacity(shares[one.id].spread_threads, one.memory_bytes, one.url) for one in workers.live()}
        if not live <= known.keys():
            return  # the checkpoint's leases stand until all its workers are back from a restart, or lost
        able = self._context.memory.claim_spread(self._journal.job.id, self._demand, live)
        self._lacks_memory = bool(live) and not able
        is_stalled = bool(self._context.datasplit_fault)
        for sentence in self._balancer.review({worker.id: known[worker.id] for worker in able}, is_stalled):
            self._journal.record("note", sentence, step=self._record.version)

    def _start_computing(self) -> None:
        """Start the round's update if every shard is counted, and otherwise combine the results that have come.

        Neither is awaited, so an update outlives a caller that hangs up.
        """
        store = self._record.store
        for update in store.take_due():
            asyncio.get_running_loop().run_in_executor(self._thread, update.compute).add_done_callback(self._publish)
        counted = store.counted(STEP_KEY)
        if store.wanted(STEP_KEY) and len(counted) > 1:
            self._thread.submit(self._record.combine_counted, list(counted.values()))  # if it fails, so will the update

    def _encode_common_reply(self, reply: RoundReply, media_type: str) -> memoryview:
        """Encode the latest step's common reply, unless that is done."""
        version = self._record.version
        if self._common_reply is None or self._common_reply[:2] != (version, media_type):
            self._common_reply = version, media_type, encode(reply, media_type)
        return self._common_reply[2]

    def _publish(self, updating: asyncio.Future[Message]) -> None:
        """Make the learner's next step available, and wake the workers that wait for it."""
        if updating.exception():
            self._failure = updating.exception()
        elif not self._stopped:
            self._record.store.publish(STEP_KEY, updating.result())
            self._balancer.meter.note_step()
        self._changed.notify()


class SingleTraining(TrainingRun[SingleJobState]):
    """A job that one worker, its host, runs alone. The aggregator keeps its progress so that another can take over."""

    @staticmethod
    def make_record(plan: Plan, saved: SavedJob | None, epoch: int) -> SingleJobState:
        return SingleJobState.resume(saved.checkpoint, saved.steps, epoch) if saved else SingleJobState(plan, epoch)

    def uses(self, worker: str) -> bool:
        return self._context.hosts.get(self._journal.job.id) == worker

    def resume_state(self, worker: str, epoch: int) -> ResumeState:
        state = self._record.resume_state(worker, epoch)
        self.crashes.note_work(worker)
        return state

    def on_progress(self, progress: ProgressReport) -> ProgressReply:
        if not self._early_model:  # whose report must stand
            self._record.on_progress(progress)
        self._count_push(progress)
        self.crashes.note_work(progress.worker)
        self._changed.notify()
        return ProgressReply(checkpoint_budget_bytes=self._record.checkpoint_budget_bytes)

    def close(self) -> None:
        self._context.hosts.pop(self._journal.job.id, None)

    def _assign_leases(self, live: set[str]) -> None:
        """Lease all shards to the job's host, if it can have one. The job stays where it is while that worker lives."""
        host = next((worker for worker in self._holders if worker in live), None) or self._find_host(live)
        self._record.leases.assign([host] if host else [])
        if host and not self.uses(host):
            self._context.hosts[self._journal.job.id] = host
            self._context.assignments_changed.notify()

    def _find_host(self, live: set[str]) -> str | None:
        """Return the least loaded of the workers that have room, preferring those on which nothing need spill."""
        memory, job = self._context.memory, self._journal.job.id
        memory.withdraw(job)
        candidates = memory.find_room(self._demand, is_spread=False, among=live)
        if not candidates:
            self._lacks_memory = any(map(self._context.workers.is_live, live))
            return None
        large_enough = [worker for worker in candidates if worker.memory_bytes >= self._demand.shard_bytes]
        host = least_loaded(large_enough or candidates, self._context.hosts.values())
        memory.claim(job, self._demand, [host])
        return host.id
