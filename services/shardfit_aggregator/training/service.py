"""Training jobs: planning and queueing them, and saying which of them each worker should run."""

import asyncio
import time
from functools import partial
from typing import Any, TypeVar

from shardfit.errors import ConflictError, NotFoundError, quoted
from shardfit.learners.demand import Demand
from shardfit.learners.model import Model
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.messages.codec import Message
from shardfit.messages.jobs import Job, JobRequest, Placed
from shardfit.training.planning.placement import choose_placement, cut_for_threads, cut_for_workers
from shardfit.training.planning.plan import check_settings
from shardfit.util.resources import count_cores
from shardfit_aggregator.cluster.crash_counter import MAX_CRASHES
from shardfit_aggregator.jobs.admission import AdmissionQueue, Slots, Waiting
from shardfit_aggregator.jobs.context import JobContext, wait_for_datasplit
from shardfit_aggregator.jobs.journal import Journal
from shardfit_aggregator.jobs.kind import JobKind
from shardfit_aggregator.training.checkpoints import Checkpoints
from shardfit_aggregator.training.held_out import HeldOutPredictions
from shardfit_aggregator.training.placements import SingleTraining, SpreadTraining
from shardfit_aggregator.training.planner import Planner
from shardfit_aggregator.training.run import TrainingRun
from shardfit_service.malloc import return_freed_memory

_DEFAULT_SLOTS = 2
_SUSPECT_CRASHES = MAX_CRASHES - 1  # from here on, a job may be what kills the workers
_RUN_TYPES: dict[Placed, type[TrainingRun[Any]]] = {"spread": SpreadTraining, "single": SingleTraining}

SomeRun = TypeVar("SomeRun", bound=TrainingRun[Any])


class _Epoch(Message):
    """Counts the aggregator's starts, so that a message from before a restart can be refused."""

    number: int


class TrainingJobs(JobKind[Plan]):
    """The kind of job that trains a model."""

    def __init__(self, context: JobContext, max_running: int | None) -> None:
        self.held_out = HeldOutPredictions(context.records)
        self._context = context
        self._max_running = max_running
        self._planner = Planner(context.datasplit, context.models)
        self._queue = AdmissionQueue(context, self._count_slots, when_full="waiting for earlier jobs")
        self._running: dict[str, TrainingRun[Any]] = {}
        self._resuming: set[str] = set()  # running before a restart, and not yet again: workers keep their shards
        self._epoch = 1 + sum(epoch.number for epoch in context.records.all("epoch", _Epoch))
        self._has_stored_epoch = False

    async def check(self, job: Job) -> Plan | None:
        """Refuse what can be refused now, and return the plan. It is None while the data sets are being read."""
        request = _request_of(job)
        if request.init_model:
            job.init_model = self._context.models.find(request.init_model).id
        else:
            await asyncio.to_thread(check_settings, request, None)
        plan = await self._planner.plan(job)
        if plan:
            self._check_possible(*self._place(job, plan, has_checkpoint=False)[:2])
        return plan

    async def run(self, journal: Journal, checked: Plan | None) -> None:
        job = journal.draft
        job.model = self._context.models.made_by(job.id)  # the aggregator may have stopped just after storing it
        if job.model:
            return
        self._queue.reserve(job)
        if job.state == "running":
            self._resuming.add(job.id)
        try:
            model = await self._train(journal, checked)
        finally:
            self._queue.release(job.id)
            self._resuming.discard(job.id)
        job.model = (await self._context.models.add(model, job)).id

    def describe_wait(self, job: str) -> Waiting | None:
        return self._queue.describe(job)

    async def stop_early(self, job: Job) -> None:
        if job.id not in self._running:
            raise ConflictError("the job is not running, so it has no best model: cancel without keeping it")
        await self._running[job.id].stop_early()

    async def cleanup(self, job: Job) -> None:
        await asyncio.to_thread(Checkpoints(job.id, self._context.records).erase)

    async def delete(self, job: Job) -> None:
        await asyncio.to_thread(self.held_out.erase, job.id)

    def datasets(self, job: Job) -> list[str]:
        request = _request_of(job)
        return [dataset for dataset in (request.dataset, request.validation) if dataset]

    def find_run(self, job: str) -> TrainingRun[Any]:
        if job not in self._running:
            raise _not_running(job)
        return self._running[job]

    def find_run_as(self, job: str, run_type: type[SomeRun]) -> SomeRun:
        """Return the job's run, which must have this placement."""
        run = self._running.get(job)
        if not isinstance(run, run_type):
            raise _not_running(job)
        return run

    def assigned_to(self, worker: str) -> list[str]:
        """Return the jobs that the worker should run. Of those that may be killing workers, one runs at a time."""
        suspects = [job for job, run in self._running.items() if run.crashes.consecutive_crashes >= _SUSPECT_CRASHES]
        own = {job for job, run in self._running.items() if run.uses(worker)}
        return sorted((own | self._resuming).difference(suspects[1:]))

    async def _train(self, journal: Journal, plan: Plan | None) -> Model:
        """Plan the job or load its checkpoint, wait for its turn, and run its rounds."""
        job = journal.draft
        checkpoints = Checkpoints(job.id, self._context.records)
        was_running = job.state == "running"
        saved = checkpoints.load() if was_running else None  # on the event loop, so that queued jobs do not overtake
        waited_for_data = False
        if saved:
            plan = saved.checkpoint.plan
        elif plan is None:
            plan, waited_for_data = await self._await_plan(journal)
        job.placement, demand, plan = self._place(job, plan, has_checkpoint=saved is not None)
        if waited_for_data:
            self._check_possible(job.placement, demand)
        await self._queue.enter(job, demand)
        started = time.monotonic()
        await self._store_epoch()
        if was_running:
            step = saved.checkpoint.version if saved else 0
            journal.record("resumed", f"resumed at step {step}, since the aggregator restarted", step=step)
        else:
            journal.enter("running")
        await journal.save()
        run_type = _RUN_TYPES[job.placement]
        record = await asyncio.to_thread(run_type.make_record, plan, saved, self._epoch)
        model = await self._offer_to_workers(job.id, run_type(journal, record, checkpoints, self._context, started))
        if rows := record.report.held_out_predictions:
            await asyncio.to_thread(self.held_out.save, job.id, plan.task, rows)
        return model

    async def _store_epoch(self) -> None:
        """Store the epoch before its first job. This is not done at the start, which a full disk must not prevent."""
        if not self._has_stored_epoch:
            await asyncio.to_thread(self._context.records.put, [("epoch", "", _Epoch(number=self._epoch))])
            self._has_stored_epoch = True

    async def _await_plan(self, journal: Journal) -> tuple[Plan, bool]:
        """Return the job's plan, and whether it had to wait for its data to be read."""
        job = journal.draft
        has_waited = False
        while not (plan := await wait_for_datasplit(journal, partial(self._planner.plan, job))):
            has_waited = True
            self._queue.release(job.id)  # reading can take long, so later jobs may pass
            await journal.set_wait_reason("waiting for the data to be read")
            await wait_for_datasplit(journal, partial(self._planner.await_datasets, self.datasets(job)))
        return plan, has_waited

    def _place(self, job: Job, plan: Plan, has_checkpoint: bool) -> tuple[Placed, Demand, Plan]:
        """Return where the job runs, what it asks of the workers, and the plan with its shards cut to suit."""
        request = _request_of(job)
        workers = self._context.workers.live()
        asked = job.placement or ("spread" if has_checkpoint else request.placement)
        spread_threads = [share.spread_threads for share in self._context.workers.shares().values()]
        placement = choose_placement(asked, plan, workers, sum(spread_threads))
        demand = find_learner(plan.learner).demand(plan)
        if has_checkpoint or request.shard_rows:
            return placement, demand, plan
        if placement == "spread":
            return placement, demand, cut_for_workers(plan, spread_threads)
        threads = max((worker.threads for worker in workers), default=count_cores())
        return placement, demand, cut_for_threads(plan, threads)

    def _check_possible(self, placement: Placed, demand: Demand) -> None:
        self._context.memory.check_possible("the job", demand, placement == "spread", may_spread=demand.row_bytes > 0)

    def _count_slots(self, job: Job) -> Slots:
        """Return how many jobs may run at once, counting this one. Single jobs may run one to a worker."""
        if self._max_running:
            return Slots(self._max_running, is_strict=True)
        if job.placement == "single":
            return Slots(max(_DEFAULT_SLOTS, len(self._context.workers.live())))
        return Slots(_DEFAULT_SLOTS)

    async def _offer_to_workers(self, job: str, run: TrainingRun[Any]) -> Model:
        """List the job among the workers' assignments until it ends, and return its model."""
        self._running[job] = run
        self._resuming.discard(job)
        self._context.assignments_changed.notify()
        try:
            return await run.supervise(self._crash_limit)
        finally:
            del self._running[job]
            self._context.assignments_changed.notify()
            run.close()
            asyncio.get_running_loop().run_in_executor(None, return_freed_memory)

    def _crash_limit(self) -> int:
        """Return how many worker crashes in a row fail a job.

        Allow one more when other jobs are running, since one of them may be the cause.
        """
        return MAX_CRASHES + 1 if len(self._running) > 1 else MAX_CRASHES


def _not_running(job: str) -> NotFoundError:
    return NotFoundError(f"job {quoted(job)} is not running")


def _request_of(job: Job) -> JobRequest:
    assert isinstance(job.request, JobRequest)
    return job.request
