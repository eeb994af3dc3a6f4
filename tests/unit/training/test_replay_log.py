"""Superseded steps leave the replay log, with a toy learner whose shards notice any step that they miss."""

from dataclasses import replace

import pytest

from shardfit.learners.interfaces import Superseding
from shardfit.learners.registry import LEARNERS
from shardfit.learners.report import Report
from shardfit.learners.trees.steps import TreeStep
from shardfit.messages.jobs import TrainingSpec
from shardfit.stats.results import WorkerResult
from shardfit.training.coordinator import Coordinator
from shardfit.training.local import plan_locally
from shardfit.training.protocol import DROPPED, DroppedStep, SavedFolds, extend_log
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleJobState, SingleWorkerRunner
from shardfit_aggregator.training.checkpoints import Checkpoints
from tests.support.data import customers, table_of

PLAN = plan_locally(TrainingSpec(label="churn", shard_rows=50), table_of(customers(100)))
PERIOD = 4
VERSIONS = range(1, 2 * PERIOD + 1)


class Count(TreeStep, Superseding):
    """Says one number. Every fourth restates the three before it. As a `TreeStep`, it passes a job's validation."""

    number: int

    @property
    def restates(self):
        return self.number % PERIOD == 0

    def supersedes(self, earlier):
        return self.restates and not earlier.restates


class CountingShard:
    last = -1

    def apply(self, step):
        assert 1 <= step.number - self.last <= (PERIOD if step.restates else 1)
        self.last = step.number

    def rewind(self):
        self.last = -1


class CountingHalves:
    def __init__(self, plan):
        self.report = Report()
        self._number = 0

    def open(self, shard, read, keep, memo):
        return CountingShard()

    def statistics(self, step, loaders):
        assert all(load().last == step.number for load in loaders)
        return WorkerResult()

    def first_step(self):
        return Count(number=0)

    def update(self, result):
        self._number += 1
        return Count(number=self._number)

    def save(self):
        return SavedFolds(folds=[], best_iterations=[self._number], run=None)

    def count_saved_bytes(self):
        return 0

    def restore(self, saved):
        (self._number,) = saved.best_iterations


@pytest.fixture(autouse=True)
def toy_learner(monkeypatch):
    toy = replace(LEARNERS[PLAN.learner], shard_half=CountingHalves, update_half=CountingHalves)
    monkeypatch.setitem(LEARNERS, PLAN.learner, toy)


class MemoryRecords(dict):
    """Keeps messages as they are, since a toy step would not survive encoding."""

    def put(self, entries, media_type):
        for collection, key, document in entries:
            self.setdefault(collection, {})[key] = document

    def all(self, collection, kind, media_type):
        return list(self[collection].values())


def new_runner():
    return ShardRunner("a", 0, PLAN, fetch=None)


def play(job, runner, until, checkpoint_at=()):
    """Run rounds until the job is at this version, and the runner has applied it."""
    job.leases.assign("a")
    while True:
        request = runner.run_round(job.reply(runner.pull_request()))
        if job.version == until:
            return request
        job.checkpoint_budget_bytes = int(job.version + 1 in checkpoint_at)
        job.store.push(job.admit(request))
        (update,) = job.store.take_due()
        job.store.publish(update.key, update.compute())


def kept(steps):
    assert all(step is DROPPED or step.number == number for number, step in enumerate(steps))
    return [step.number for step in steps if step is not DROPPED]


def needed_at(version):
    return [number for number in range(version + 1) if number % PERIOD == 0 or number > version - version % PERIOD]


def test_a_run_that_is_partly_dropped_is_dropped_whole_and_placeholders_are_shared():
    log = []
    extend_log(log, [Count(number=0), Count(number=1), DroppedStep(), DroppedStep(), Count(number=4), Count(number=5)])
    assert kept(log) == [0, 4, 5]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_worker_keeps_and_a_newcomer_pulls_only_the_steps_that_are_needed(version):
    job, runner = Coordinator(PLAN, 0), new_runner()
    play(job, runner, version)
    assert kept(runner._steps) == kept(job.reply(new_runner().pull_request()).steps) == needed_at(version)
    play(job, new_runner(), version + PERIOD)


def test_a_worker_can_join_while_the_superseding_step_is_being_made():
    job = Coordinator(PLAN, 0)
    job.store.push(job.admit(play(job, new_runner(), PERIOD - 1)))
    job.checkpoint_budget_bytes = 1
    job.store.take_due()[0].compute()
    assert kept(job.reply(new_runner().pull_request()).steps) == list(range(PERIOD))


@pytest.mark.parametrize("saved_at", VERSIONS)
@pytest.mark.parametrize("worker_at", [0, 2, 4, 6, 11])
def test_a_job_resumes_from_any_checkpoint_with_a_worker_that_is_ahead_or_behind(saved_at, worker_at):
    job, records = Coordinator(PLAN, 0), MemoryRecords()
    checkpoints = Checkpoints("job", records)
    play(job, new_runner(), saved_at // 2, checkpoint_at=[saved_at // 2])
    checkpoints.save(job.leased_checkpoint())
    play(job, new_runner(), 3 * PERIOD, checkpoint_at=[saved_at])
    checkpoints.save(job.leased_checkpoint())  # long after the job has dropped the checkpoint's last steps

    runner = new_runner()
    play(Coordinator(PLAN, 0), runner, worker_at)
    resumed = Coordinator.resume(*Checkpoints("job", records).load(), epoch=1)
    assert kept(resumed.saved.steps) == needed_at(saved_at)
    runner.enter_epoch(1, resumed.first_version)
    play(resumed, runner, 4 * PERIOD)
    assert kept(runner._steps) == needed_at(4 * PERIOD)


@pytest.mark.parametrize("saved_at", VERSIONS)
def test_a_single_job_reports_a_checkpoint_with_its_steps_and_another_worker_takes_over(saved_at):
    state = SingleJobState(PLAN, 0)
    state.leases.assign("a")
    for checkpoint_at in (saved_at, saved_at + PERIOD + 1):
        single = SingleWorkerRunner.take_over(new_runner(), PLAN, 0, state.resume_state("a", 0))
        while single.coordinator.version < checkpoint_at + PERIOD:
            single.coordinator.checkpoint_budget_bytes = int(single.coordinator.version + 1 == checkpoint_at)
            single.advance()
        state.on_progress(single.next_progress_report())
        assert kept(state.resume_state("a", 0).steps) == needed_at(checkpoint_at)
