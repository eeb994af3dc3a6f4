"""Answers the workers' calls for a running job, which is either spread over the workers or kept inside one."""

import asyncio

from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.messages.codec import Message
from shardfit.training.coordinator import STEP_KEY, Coordinator, SavedJob
from shardfit.training.protocol import ProgressReply, ProgressReport, ResumeState, RoundReply, RoundRequest
from shardfit.training.single import SingleJobState
from shardfit_aggregator.cluster.dispatch import least_loaded
from shardfit_aggregator.training.run import TrainingRun

_LONG_POLL_SECONDS = 10  # after this, a worker gets a reply with no news, and asks again


class SpreadTraining(TrainingRun[Coordinator]):
    """A job whose shards are on every live worker, and whose update half runs in the aggregator."""

    @staticmethod
    def make_record(plan: Plan, saved: SavedJob | None, epoch: int) -> Coordinator:
        return Coordinator.resume(saved.checkpoint, saved.steps, epoch) if saved else Coordinator(plan, epoch)

    async def pushpull(self, request: RoundRequest) -> RoundReply:
        """Count a worker's statistics, and reply once there is a next step or its leases change."""
        coordinator = self._record
        pushes = coordinator.admit(request)
        if pushes:
            self._count_push(request)
        coordinator.store.push(pushes)
        for update in coordinator.store.take_due():
            # Not awaited here, so an update outlives a caller that hangs up.
            asyncio.get_running_loop().run_in_executor(None, update.compute).add_done_callback(self._publish)

        def has_news() -> bool:
            return self._stopped or coordinator.version > request.version or coordinator.has_changed_leases(request)

        await self._changed.wait(has_news, _LONG_POLL_SECONDS)
        if self._stopped:
            return RoundReply(steps=[], leased=[], wanted=[], finished=True)
        reply = coordinator.reply(request)
        if reply.wanted:
            self.crashes.note_work(request.worker)
        return reply

    def close(self) -> None:
        self._record.close()

    def _publish(self, updating: asyncio.Future[Message]) -> None:
        """Make the learner's next step available, and wake the workers that wait for it."""
        if updating.exception():
            self._failure = updating.exception()
        elif not self._stopped:
            self._record.store.publish(STEP_KEY, updating.result())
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
        self._record.on_progress(progress)
        self._count_push(progress)
        self.crashes.note_work(progress.worker)
        self._changed.notify()
        return ProgressReply(checkpoint_budget_bytes=self._record.checkpoint_budget_bytes)

    def close(self) -> None:
        self._context.hosts.pop(self._journal.job.id, None)

    def _choose_workers(self, live: set[str]) -> set[str]:
        """Return the job's host, if it can have one. The job stays where it is while that worker lives."""
        host = next((worker for worker in self._holders if worker in live), None) or self._find_host(live)
        if host is None:
            return set()
        if not self.uses(host):
            self._context.hosts[self._journal.job.id] = host
            self._context.assignments_changed.notify()
        return {host}

    def _find_host(self, live: set[str]) -> str | None:
        """Return the worker with the fewest single jobs, preferring those whose memory can hold this one."""
        candidates = [worker for worker in self._context.workers.live() if worker.id in live]
        if not candidates:
            return None
        plan = self._record.plan
        needed_bytes = find_learner(plan.learner).count_bytes(plan)
        large_enough = [worker for worker in candidates if worker.memory_bytes >= needed_bytes]
        return least_loaded(large_enough or candidates, self._context.hosts.values()).id
