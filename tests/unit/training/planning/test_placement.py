import threading

import pytest

from shardfit.compute.threads import count_threads, in_parallel, thread_pool
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.coordinator import Coordinator
from shardfit.training.local import plan_locally, train_locally
from shardfit.training.planning.placement import choose_placement, cut_for_workers
from shardfit.training.planning.plan import cut_shards
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleWorkerRunner
from tests.support.data import customers, table_of

TABLE = table_of(customers(900))
PLENTY = [1 << 40]


def plan_of(rows, learner, params):
    plan = plan_locally(TrainingSpec(label="churn", learner=learner, params=params), TABLE)
    return plan.model_copy(update={"shards": cut_shards("train", rows, range(0, rows, 50_000))})


def workers_with(budgets, threads):
    return [
        WorkerInfo(id="w", url="http://w", release="", cpu="", memory_bytes=one, threads=threads) for one in budgets
    ]


@pytest.mark.parametrize(
    ("rows", "learner", "params", "budgets", "expected"),
    [
        (300_000, "gbt", {}, PLENTY, "single"),
        (300_000, "gbt", {}, [1 << 20, 1 << 20], "spread"),
        (300_000, "gbt", {}, [1 << 20, 1 << 30], "single"),
        (2_000_000, "gbt", {}, PLENTY, "spread"),
        (1_000_000, "gbt", {"max_depth": 0, "max_leaves": 255}, PLENTY, "single"),
        (5_000_000, "gbt", {"max_depth": 0, "max_leaves": 255}, PLENTY, "spread"),
        (2_000_000, "forest", {}, PLENTY, "single"),
        (50_000_000, "forest", {}, PLENTY, "spread"),
        (20_000, "linear", {}, PLENTY, "single"),
        (200_000, "linear", {}, PLENTY, "spread"),
    ],
)
def test_auto_spreads_what_is_large_for_its_trees_or_for_a_worker(rows, learner, params, budgets, expected):
    plan, workers = plan_of(rows, learner, params), workers_with(budgets * 2, threads=1)
    assert choose_placement("auto", plan, workers, len(workers)) == expected
    assert [choose_placement(asked, plan, workers, 2) for asked in ("single", "spread")] == ["single", "spread"]


@pytest.mark.parametrize("learner", ["gbt", "linear"])
def test_auto_spreads_only_if_that_brings_more_cores(learner):
    plan, workers = plan_of(50_000_000, learner, {}), workers_with(PLENTY * 2, threads=4)
    assert choose_placement("auto", plan, workers, spread_threads=4) == "single"  # they share a machine
    assert choose_placement("auto", plan, workers, spread_threads=8) == "spread"


@pytest.mark.parametrize(("learner", "rows"), [("gbt", 2_000_000), ("linear", 200_000)])
def test_a_worker_with_more_threads_keeps_larger_jobs(learner, rows):
    plan = plan_of(rows, learner, {})
    placed = [choose_placement("auto", plan, workers_with(PLENTY * 2, threads), 2 * threads) for threads in (2, 16)]
    assert placed == ["spread", "single"]


def test_a_spread_job_of_trees_has_shards_for_every_thread():
    trees, linear = (plan_of(1_200_000, learner, {}) for learner in ("gbt", "linear"))
    counts = [len(cut_for_workers(trees, threads).shards) for threads in ([], [1, 1], [16] * 4, [1] * 20)]
    assert counts == [24, 24, 64, 60]
    assert cut_for_workers(linear, [16] * 4) == linear  # its shards decide the order of its sums


@pytest.mark.parametrize(("learner", "label"), [("gbt", "churn"), ("gbt", "city"), ("forest", "spend")])
def test_threads_change_no_byte(learner, label):
    table = table_of(customers(40_000))
    spec = TrainingSpec(label=label, learner=learner, params={"n_estimators": 2, "max_depth": 9})
    with thread_pool(3):
        threaded = train_locally(spec, table, table)[0]
    assert threaded.to_bytes() == train_locally(spec, table, table)[0].to_bytes()


def test_lent_threads_work_at_once_and_raise_what_one_thread_would():
    meeting = threading.Barrier(3, timeout=60)

    def meet(piece):
        meeting.wait()
        return piece, count_threads()

    def fail(piece):
        meeting.wait()
        raise KeyError(piece)

    with thread_pool(3):
        assert in_parallel(meet, "abc") == [("a", 1), ("b", 1), ("c", 1)]
        with pytest.raises(KeyError, match="a"):
            in_parallel(fail, "abcdef")
        assert count_threads() == 3
    assert count_threads() == 1


@pytest.mark.parametrize("learner", ["gbt", "linear"])
def test_a_checkpoint_waits_for_room(learner):
    plan = plan_locally(TrainingSpec(label="churn", learner=learner, ignore=["age", "income"]), TABLE)
    job = Coordinator(plan, epoch=0)
    solo = SingleWorkerRunner(ShardRunner("worker", 0, plan, lambda role, request: TABLE.read(request)), job)
    for room, version in ((0, 0), (0, 0), (10, 0), (1 << 30, 4), (0, 4)):
        job.checkpoint_budget_bytes = room
        solo.advance()
        assert (job.saved.checkpoint.version, job.checkpoint_budget_bytes) == (version, room if room == 10 else 0)
