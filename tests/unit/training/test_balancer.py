"""Shares follow speeds. The workers here only take time, on a clock of the test's own."""

import random
from collections import defaultdict

import pytest

from shardfit.messages.jobs import TrainingSpec
from shardfit.training.balancer import Balancer, Capacity
from shardfit.training.leases import Leases
from shardfit.training.local import plan_locally
from shardfit.training.planning.plan import cut_shards
from shardfit.training.protocol import RoundRequest
from tests.support.data import customers, table_of

SHARDS, SHARD_ROWS, SHARD_SECONDS = 24, 1000, 0.002
PLAN = plan_locally(TrainingSpec(label="churn"), table_of(customers(100)))
PLAN.shards = cut_shards("train", SHARDS * SHARD_ROWS, range(0, SHARDS * SHARD_ROWS, SHARD_ROWS))


class Job:
    """`paces` is the share of its usual speed at which each worker runs."""

    def __init__(self, threads, memory_bytes=1 << 40, plan=PLAN):
        self.now = 0.0
        self.paces = defaultdict(lambda: 1.0)
        self.latency = 0.0
        self.events = []
        self.workers = {name: Capacity(count, memory_bytes, name) for name, count in threads.items()}
        self.leases = Leases(plan.shards)
        self.balancer = Balancer(plan, self.leases, patience_seconds=1.25, clock=lambda: self.now)
        self.review()

    def review(self, is_stalled=False):
        self.events += self.balancer.review(self.workers, is_stalled)

    def shares(self):
        return [len(self.leases.held_by(worker)) for worker in self.workers]

    def push(self, worker, seconds):
        request = RoundRequest(worker=worker, epoch=0, version=0, seconds=seconds)
        self.balancer.meter.note_request(request, is_counted=True)

    def run(self, seconds, before_round=lambda: None):
        meter, leases, end = self.balancer.meter, self.leases, self.now + seconds
        while self.now < end:
            before_round()
            started = self.now
            meter.note_step()
            leases.hand_over()
            for worker in sorted(leases.holders(), key=self._seconds_of):
                self.now = started + self._seconds_of(worker) + self.latency
                self.push(worker, self._seconds_of(worker))
            for worker in self.workers:
                lease = leases.lease_of(worker)
                leases.note_ready(worker, lease.prepare)
                if lease.is_trial:
                    ended, self.now = self.now, self.now - self._seconds_of(worker) - self.latency
                    meter.note_reply(worker)
                    self.now = ended
                    about = {"prepared": lease.prepare, "seconds": self._seconds_of(worker)}
                    meter.note_request(RoundRequest(worker=worker, epoch=0, version=0, **about), is_counted=False)
            self.review()

    def _seconds_of(self, worker):
        lease = self.leases.lease_of(worker)
        shards = len(lease.prepare if lease.is_trial else lease.shards)
        return shards * SHARD_SECONDS / (self.workers[worker].threads * self.paces[worker])


def test_shares_begin_in_proportion_to_threads_and_stay_so():
    job = Job({"a": 1, "b": 3, "c": 8})
    assert job.shares() == [2, 6, 16]
    job.run(60)
    assert (job.shares(), job.events) == ([2, 6, 16], [])


def test_noise_moves_nothing():
    job, draw = Job(dict.fromkeys("abcdef", 1)), random.Random(0)
    job.run(60, lambda: job.paces.update({worker: draw.uniform(0.4, 1.6) for worker in job.workers}))
    assert (job.shares(), job.events) == ([4] * 6, [])


def test_a_worker_at_half_speed_gets_half_as_much_until_it_recovers():
    job = Job({"a": 1, "b": 1})
    job.paces["b"] = 0.5
    job.run(30)
    assert job.shares() == [16, 8]
    job.paces["b"] = 1
    job.run(30)
    assert job.shares() == [12, 12]
    assert job.events == [
        "b runs at 50% of the expected speed, so it sheds 4 of its 12 shards",
        "b has recovered, so it gets 12 shard(s)",
    ]


@pytest.mark.parametrize(("count", "latency"), [(2, 0), (8, 0), (8, 0.015)])
def test_a_very_slow_worker_sheds_everything_and_wins_it_back(count, latency):
    job = Job(dict.fromkeys("abcdefgh"[:count], 1))
    job.latency = latency
    first_shards = job.leases.held_by("b")
    job.paces["b"] = 0.1
    job.run(5)
    assert (job.shares()[1], sum(job.shares())) == (0, SHARDS)
    job.run(60)
    assert job.events == ["b runs at 10% of the expected speed, so it sheds all its shards"]
    job.paces["b"] = 1
    job.run(10)
    assert (job.shares(), len(job.events)) == ([SHARDS // count] * count, 2)
    assert job.leases.held_by("b") == first_shards  # which it has kept built


def test_a_worker_that_is_quick_only_on_trial_comes_back_ever_more_rarely():
    job = Job({"a": 1, "b": 1})
    counts = []
    for _ in range(2):
        job.run(300, lambda: job.paces.update(b=0.1 if job.leases.held_by("b") else 1))
        counts.append(sum("recovered" in event for event in job.events))
    assert 3 <= counts[0] <= 6
    assert counts[1] - counts[0] <= 1


def test_a_worker_whose_many_threads_gain_little_is_no_straggler():
    job = Job({"small": 1, "large": 11})
    job.paces["large"] = 2 / 11
    job.run(30)
    assert job.shares() == [8, 16]


def test_a_slow_worker_leaves_the_tree_and_is_timed_by_the_aggregator():
    job = Job(dict.fromkeys("abcdef", 1))
    (parent, *_) = (worker for worker in job.workers if job.leases.tree.children_of(worker))
    job.paces[parent] = 0.4
    job.run(10)
    assert len(job.leases.held_by(parent)) in (1, 2)
    assert (job.leases.tree.parent_of(parent), job.leases.tree.children_of(parent)) == (None, [])


def test_one_round_waits_only_so_long_for_a_worker():
    job = Job({"a": 1, "b": 1})
    job.now = 0.1
    job.push("a", None)
    for job.now, is_stalled in ((1.4, False), (1.5, True)):
        job.review(is_stalled)
        assert job.shares() == [12, 12]
    job.review()
    assert (job.shares(), job.events) == ([24, 0], ["b held a round up for 1.5 s, so it sheds all its shards"])
    del job.workers["a"]
    job.review()
    assert job.shares() == [24]  # a slow worker is better than none


def test_no_worker_is_blamed_for_a_long_round_that_has_a_cause():
    job = Job({"a": 1, "b": 1, "c": 1})
    job.push("a", None)
    job.push("b", None)
    del job.workers["a"]  # so c has more shards to build
    for job.now in (1, 10, 100):
        job.review()
    assert job.events == []

    plan = PLAN.model_copy(update={"shards": cut_shards("train", 9, [0]) + cut_shards("validation", 9, [0])})
    job = Job({"a": 1, "b": 1}, plan=plan)
    (validating,) = (worker for worker in job.workers if job.leases.held_by(worker) == {1})
    job.push(validating, 0.0)
    job.now = 100
    job.review()
    assert (job.shares(), job.events) == ([1, 1], [])


def test_no_shard_is_shed_to_a_worker_whose_memory_cannot_hold_it():
    job = Job({"a": 1, "b": 5}, memory_bytes=700_000)  # which holds 13 shards
    assert job.shares() == [11, 13]
    job.paces["b"] = 0.01
    job.run(30)
    assert job.shares() == [13, 11]


def test_one_small_budget_limits_only_its_own_worker():
    job = Job({"a": 1, "b": 1, "c": 6, "small": 8})
    job.workers["small"] = job.workers["small"]._replace(memory_bytes=0)
    job.run(1)
    assert job.shares() == [2, 2, 14, 6]
    job.paces["a"] = 0.02
    job.run(10)
    assert job.shares()[0] == 0


def test_shares_that_cannot_be_even_do_not_slow_a_later_change():
    job = Job(dict.fromkeys("abcdefghijklmnop", 1))
    job.run(20)
    job.paces["b"] = 0.1
    job.run(4)
    assert job.shares()[1] == 0
