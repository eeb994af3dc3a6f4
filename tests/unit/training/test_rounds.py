"""The two ends of a job, with the test as the network."""

import weakref

import pytest

from shardfit.errors import ConflictError
from shardfit.learners.plan import ShardRange
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.coordinator import Coordinator
from shardfit.training.leases import Leases
from shardfit.training.local import plan_locally, train_locally
from shardfit.training.round_caller import RoundCaller
from shardfit.training.shard_runner import ShardRunner
from tests.support.data import customers, table_of

TABLE = table_of(customers(900))
SPEC = TrainingSpec(label="churn", shard_rows=100, params={"n_estimators": 4, "max_depth": 3})


class Job:
    def __init__(self, *workers):
        self.coordinator = Coordinator(plan_locally(SPEC, TABLE), epoch=0)
        self.fetched = {worker: set() for worker in workers}
        self.runners = {
            worker: ShardRunner(worker, 0, self.coordinator.plan, self._fetcher(worker)) for worker in workers
        }
        self.coordinator.leases.assign(workers)

    def _fetcher(self, worker):
        return lambda role, request: self.fetched[worker].add(request.start) or TABLE.read(request)

    def compute(self, worker):
        return self.runners[worker].run_round(self.coordinator.reply(self.runners[worker].pull_request()))

    def push(self, request):
        store = self.coordinator.store
        store.push(self.coordinator.admit(request))
        for update in store.take_due():
            store.publish(update.key, update.compute())

    def play(self, workers, rounds=1000):
        for _ in range(rounds):
            for worker in workers:
                if not self.coordinator.finished:
                    request = self.compute(worker)
                    self.push(request)
                    self.push(request)  # as if the reply was lost


@pytest.mark.parametrize("rounds", range(9))
def test_a_survivor_takes_over_in_any_round_and_the_model_is_the_same(rounds):
    job = Job("a", "b")
    job.play("ab", rounds)
    waiting = job.compute("a")
    job.push(waiting)
    assert not job.coordinator.has_news(waiting)
    theirs = {100 * shard for shard in job.coordinator.leases.held_by("b")}
    job.coordinator.leases.assign(["a"])
    assert job.coordinator.has_news(waiting)
    job.fetched["a"].clear()
    job.play("a")
    assert job.coordinator.model().to_bytes() == train_locally(SPEC, TABLE)[0].to_bytes()
    assert rounds == 0 or job.fetched["a"] == theirs  # round 0 comes before its own shards are binned


def test_a_worker_that_lost_its_leases_or_its_epoch_is_refused():
    job = Job("a", "b")
    late = job.compute("b")
    with pytest.raises(ConflictError, match="epoch 0, not 7"):
        job.push(late.model_copy(update={"epoch": 7}))
    job.coordinator.leases.assign(["a"])
    with pytest.raises(ConflictError, match="not leased to worker b"):
        job.push(late)


def test_leases_balance_each_role_and_spare_workers_get_none():
    leases = Leases([ShardRange(role=role, start=0, stop=10) for role in ["train"] * 4 + ["validation"] * 2])
    leases.assign(["a", "b"])
    assert [leases.held_by(worker) for worker in "ab"] == [{0, 1, 4}, {2, 3, 5}]
    leases.assign(list("cdefghij"))
    assert [len(leases.held_by(worker)) for worker in leases.holders()] == [1] * 6


def test_a_newcomer_takes_its_share_only_once_it_is_ready():
    leases = Leases([ShardRange(role="train", start=0, stop=10)] * 6)
    leases.assign("a")
    leases.assign("abc")
    leases.note_ready("b", leases.pending_for("b"))
    leases.note_ready("c", [])
    assert [len(leases.held_by(worker)) for worker in "abc"] == [6, 0, 0]
    leases.hand_over()
    assert [len(leases.held_by(worker)) for worker in "abc"] == [4, 2, 0]
    prepared = leases.pending_for("c")
    leases.assign("bc")
    assert prepared < leases.held_by("c")
    assert [len(leases.held_by(worker)) for worker in "abc"] == [0, 3, 3]


def test_a_finished_job_is_freed_without_a_garbage_collection():
    coordinator = Coordinator(plan_locally(SPEC, TABLE), epoch=0)
    coordinator.leases.assign("a")
    runner = ShardRunner("a", 0, coordinator.plan, lambda role, request: TABLE.read(request))
    runner.run_round(coordinator.reply(runner.pull_request()))
    coordinator.close()
    remains = [weakref.ref(runner), weakref.ref(coordinator)]
    del runner, coordinator
    assert [remain() for remain in remains] == [None, None]


def test_statistics_that_a_parent_did_not_deliver_are_sent_again_and_not_computed_again():
    job = Job("a", "b")
    caller = RoundCaller(job.runners["a"])
    caller.on_reply(job.coordinator.reply(caller.request))
    computed, parts = caller.request.result, caller.request.parts
    caller.include(job.compute("b"))
    caller.ask_aggregator()
    caller.on_reply(job.coordinator.reply(caller.request))
    assert caller.request.result is computed
    assert (caller.request.parts, caller.request.combined) == (parts, [])
