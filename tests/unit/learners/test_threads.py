"""The linear learner and the SVM work on several shards at once, and give what one thread gives."""

import threading
import weakref
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from shardfit.compute import threads
from shardfit.compute.threads import count_threads, thread_pool
from shardfit.errors import RowError
from shardfit.learners.linear import shard_half as linear_half
from shardfit.learners.linear.shard_half import LinearShard, LinearShardHalf
from shardfit.learners.svm.shard_half import SvmShard, SvmShardHalf
from shardfit.learners.svm.solver import linalg
from shardfit.learners.svm.solver.ipm_rows import InteriorPointRows
from tests.support.data import customers_for, fit, read_table, write_libsvm
from tests.unit.learners.linear.oracle import random_lines
from tests.unit.learners.svm.test_svm import generate

TIMEOUT = 60  # which only a failing test waits for

LBFGS_STEPS = {"survey", "moments", "gradient", "finish"}
ONLINE_STEPS = {"survey", "pass", "finish"}
SVM_STEPS = {"survey", "sizes", "pivots", "system", "predict", "correct", "curvature", "finish"}
REPLICAS = {"learner": "linear", "replicas": 5, "passes": 2}
# The kind of rows, the settings, and kinds of step that the job must have.
CASES = {
    "lbfgs": ("churn", {"learner": "linear", "interactions": "age*city"}, LBFGS_STEPS),
    "lbfgs, regression": ("spend", {"learner": "linear", "l1": 5}, LBFGS_STEPS),
    "lbfgs, sparse classes": ("libsvm", {"learner": "linear", "task": "classification"}, LBFGS_STEPS),
    "lbfgs, unfinished": ("vw", {"learner": "linear", "solver": "lbfgs", "max_iter": 3}, LBFGS_STEPS),
    "sgd, classes": ("tier", REPLICAS | {"solver": "sgd"}, ONLINE_STEPS),
    "sgd, colliding": ("vw", REPLICAS | {"interactions": "ab", "bits": 10}, ONLINE_STEPS),
    "ftrl": ("vw", REPLICAS | {"solver": "ftrl", "loss": "logistic", "l1": 0.1}, ONLINE_STEPS),
    "svm, classes": ("tier", {"learner": "svm", "rank": 40, "probability": True}, SVM_STEPS),
    "svm, sparse": ("libsvm", {"learner": "svm", "rank": 8, "gamma": 1}, SVM_STEPS | {"exact"}),
    "svm, full rank": ("churn", {"learner": "svm", "gamma": 0.5}, SVM_STEPS | {"exact", "vectors"}),
}


@pytest.fixture(autouse=True)
def _share_small_jobs(monkeypatch):
    monkeypatch.setattr(threads, "_MIN_COST", 0)


def rows_of(kind, count, seed, folder):
    if kind == "libsvm":
        x, y = generate(count, seed, classes=4)
        return read_table(write_libsvm(folder / f"{seed}.libsvm", y, x))
    if kind == "vw":
        (folder / f"{seed}.vw").write_text("\n".join(random_lines(count, seed, [-1, 1])) + "\n")
        return read_table(folder / f"{seed}.vw")
    return customers_for(kind, count, seed, finite=True)


@contextmanager
def threads_that_meet(count):
    """Open a pool in which no round goes on until each thread has begun to load a shard. Yield the kinds of step."""
    steps = set()

    def load_together(meeting, load):
        meeting.wait()
        return load()

    def meeting_first(statistics):
        def wrapped(half, step, loaders):
            assert len(loaders) > count_threads() == count
            steps.add(step.asks)
            meeting = threading.Barrier(count, timeout=TIMEOUT)
            first = [partial(load_together, meeting, load) for load in loaders[:count]]
            return statistics(half, step, [*first, *loaders[count:]])

        return wrapped

    with pytest.MonkeyPatch.context() as patch, thread_pool(count):
        for half in (LinearShardHalf, SvmShardHalf):
            patch.setattr(half, "statistics", meeting_first(half.statistics))
        yield steps


@pytest.mark.parametrize("case", CASES)
def test_every_step_uses_all_threads_and_they_change_nothing(case, tmp_path):
    kind, settings, expected_steps = CASES[case]
    train = rows_of(kind, 700, 0, tmp_path)
    validation = rows_of(kind, 200, 1, tmp_path)
    label = None if kind in ("libsvm", "vw") else "y"
    outcomes = []
    for count in (1, 2, 3):
        with threads_that_meet(count) as steps:
            model, report = fit(train, label, validation=validation, shard_rows=64, **settings)
        assert steps >= expected_steps
        assert report.metrics.validation
        outcomes.append((model.to_bytes(), report.metrics, report.iterations, report.notes, report.warnings))
    assert outcomes[1] == outcomes[0]
    assert outcomes[2] == outcomes[0]


@pytest.mark.parametrize("learner", ["linear", "svm"])
@pytest.mark.parametrize("count", [1, 3])
def test_the_first_bad_row_is_the_one_reported(learner, count, tmp_path):
    x, y = generate(400)
    x[[120, 130, 260], 1] = 1e35
    rows = read_table(write_libsvm(tmp_path / "rows.libsvm", y, x))
    with threads_that_meet(count), pytest.raises(RowError) as caught:
        fit(rows, None, learner=learner, shard_rows=64)
    assert caught.value.row == 120


def test_a_slot_is_named_by_its_first_shard_even_if_a_later_one_is_quicker(monkeypatch):
    columns = {"city": [f"city {row // 2}" for row in range(200)], "y": np.arange(200.0)}
    train = partial(fit, columns, learner="linear", bits=4, shard_rows=100)  # so both shards have nearly every slot
    expected = train()[0]
    second_has_searched = threading.Event()
    find_first_terms = LinearShard.find_first_terms

    def search_in_reverse(shard, hasher, slots):
        if not shard.range.start:
            assert second_has_searched.wait(TIMEOUT)
        first_terms = find_first_terms(shard, hasher, slots)
        assert first_terms
        second_has_searched.set()
        return first_terms

    monkeypatch.setattr(LinearShard, "find_first_terms", search_in_reverse)
    with thread_pool(2):
        assert train()[0].to_bytes() == expected.to_bytes()


@pytest.mark.parametrize(
    ("owner", "name", "settings"),
    [
        (linear_half, "loss_and_gradient", {"learner": "linear"}),
        (linear_half, "weigh_for_averaging", {"learner": "linear", "solver": "sgd", "replicas": 64, "bits": 8}),
        (InteriorPointRows, "curvature", {"learner": "svm", "rank": 8}),
    ],
)
def test_only_a_few_of_the_shards_matrices_are_held_at_once(owner, name, settings, monkeypatch):
    compute = getattr(owner, name)
    matrices = []
    held = []

    def watched(*arguments):
        matrix = compute(*arguments).copy()  # which owns its memory, so every view keeps it alive
        matrices.append(weakref.ref(matrix))
        held.append(sum(one() is not None for one in matrices))
        return matrix

    monkeypatch.setattr(owner, name, watched)
    with threads_that_meet(3):
        fit(customers_for("churn", 640, finite=True), shard_rows=10, **settings)
    assert len(held) >= 64
    assert 1 < max(held) <= 9  # of 64: each thread's own, its sibling in the tree of shards, and some slack


def test_blas_has_one_thread_in_every_shard_and_gets_its_own_back(monkeypatch):
    blas = linalg._find_blas()
    seen = set()
    system = SvmShard.system

    def watched(shard, step):
        seen.update(library.num_threads for library in blas.lib_controllers)
        return system(shard, step)

    monkeypatch.setattr(SvmShard, "system", watched)
    before = blas.info()
    with threads_that_meet(3):
        fit(customers_for("churn", 400, finite=True), learner="svm", rank=8, shard_rows=50)
    assert seen == {1}
    assert blas.info() == before


def test_a_blas_whose_limit_is_by_thread_is_limited_in_each(monkeypatch):
    class Library(threading.local):
        num_threads = 4

    library = Library()

    @contextmanager
    def limit(limits):
        before = library.num_threads
        library.num_threads = limits
        yield
        library.num_threads = before

    def look_inside_and_after():
        with linalg.one_blas_thread():
            seen.append(library.num_threads)
        seen.append(library.num_threads)

    monkeypatch.setattr(linalg, "_find_blas", lambda: SimpleNamespace(lib_controllers=[library], limit=limit))
    seen = []
    with linalg.one_blas_thread():
        other = threading.Thread(target=look_inside_and_after)
        other.start()
        other.join()
        assert library.num_threads == 1
    assert seen == [1, 4]
    assert library.num_threads == 4
