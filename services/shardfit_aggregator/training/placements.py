"""The calls of a running job, which is spread over the workers or kept inside one."""

import asyncio
from collections import Counter

from shardfit.learners.registry import find_learner
from shardfit.messages.codec import Message
from shardfit.training.coordinator import STEP_KEY, Coordinator
from shardfit.training.protocol import ProgressReply, ProgressReport, ResumeState, RoundReply, RoundRequest
from shardfit.training.single import SingleJobState
from shardfit_aggregator.training.run import Training

_NOT_YET_SECONDS = 10


class SpreadTraining(Training[Coordinator]):
    async def pushpull(self, request: RoundRequest) -> RoundReply:
        """Counts the push, and waits for the next step, or for a reason not to."""
        coordinator = self._record
        if pushes := coordinator.admit(request):
            self._note_push(request)
        coordinator.store.push(pushes)
        for update in coordinator.store.take_due():
            # Not awaited here, so an update outlives a caller that hangs up.
            asyncio.get_running_loop().run_in_executor(None, update.compute).add_done_callback(self._publish)

        def has_news() -> bool:
            return self._stopped or coordinator.version > request.version or coordinator.has_changed_leases(request)

        await self._changed.wait(has_news, _NOT_YET_SECONDS)
        if self._stopped:
            return RoundReply(steps=[], leased=[], wanted=[], finished=True)
        if (reply := coordinator.reply(request)).wanted:
            self.crashes.note_work(request.worker)
        return reply

    def close(self) -> None:
        self._record.close()

    def _publish(self, updating: asyncio.Future[Message]) -> None:
        if updating.exception():
            self._failure = updating.exception()
        elif not self._stopped:
            self._record.store.publish(STEP_KEY, updating.result())
        self._changed.notify()


class SingleTraining(Training[SingleJobState]):
    def is_for(self, worker: str) -> bool:
        return self._context.hosts.get(self._journal.job.id) == worker

    def resume_state(self, worker: str, epoch: int) -> ResumeState:
        resume_state = self._record.resume_state(worker, epoch)
        self.crashes.note_work(worker)
        return resume_state

    def on_progress(self, progress: ProgressReport) -> ProgressReply:
        self._record.on_progress(progress)
        self._note_push(progress)
        self.crashes.note_work(progress.worker)
        self._changed.notify()
        return ProgressReply(checkpoint_budget_bytes=self._record.checkpoint_budget_bytes)

    def close(self) -> None:
        self._context.hosts.pop(self._journal.job.id, None)

    def _choose_workers(self, live: set[str]) -> set[str]:
        """It stays where it is, or goes to the worker with the fewest such jobs, of those that can hold it."""
        hosts, job, plan = self._context.hosts, self._journal.job.id, self._record.plan
        budgets = {worker.id: worker.memory_bytes for worker in self._context.workers.live() if worker.id in live}
        if not (chosen := live.intersection(self._holders)) and budgets:
            loads, need = Counter(hosts.values()), find_learner(plan.learner).count_bytes(plan)
            chosen = {min(budgets, key=lambda worker: (budgets[worker] < need, loads[worker]))}
        if chosen and hosts.get(job) not in chosen:
            (hosts[job],) = chosen
            self._context.assignments_changed.notify()
        return chosen
