"""A job in one process, with a network and machines that fail at random.

python -m tests.support.simulation [SEEDS [FIRST [PLACEMENT]]] deals that many seeds out among the cases.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from shardfit.compute.threads import thread_pool
from shardfit.errors import ConflictError
from shardfit.messages.codec import PACKED, decode, encode
from shardfit.messages.jobs import TrainingSpec
from shardfit.training import combining_tree
from shardfit.training.coordinator import STEP_KEY, Coordinator
from shardfit.training.local import plan_locally, train_locally
from shardfit.training.protocol import ProgressReport, ResumeState, RoundRequest
from shardfit.training.round_caller import RoundCaller
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleJobState, SingleWorkerRunner
from shardfit_aggregator.training.checkpoints import Checkpoints
from shardfit_service.storage.documents import Records
from tests.support.data import customers_for, fit, queries, read_table, reviews, table_of, write_csv, write_libsvm

FAULTS = ["kill", "join", "cut off", "restart", "drop request", "drop reply", "double", "delay"]
SPREAD_FAULTS = [*FAULTS, "freeze", "unreachable", "slow"]
QUICK = {"n_estimators": 4, "max_depth": 3}
BY_GRADIENT = {"sampling_method": "gradient_based", "subsample": 0.4}
# A learner, what it learns, and its settings.
CASES = {
    "two classes": ("gbt", "churn", QUICK),
    "regression": ("gbt", "spend", QUICK),
    "three classes, sampled": ("gbt", "tier", QUICK | {"subsample": 0.7, "colsample_bynode": 0.6}),
    "Huber, monotone": (
        "gbt",
        "spend",
        QUICK | {"n_estimators": 2, "loss": "huber", "monotone_constraints": {"age": 1}},
    ),
    "Tweedie, leaf-wise": ("gbt", "visits", {"n_estimators": 3, "loss": "tweedie", "max_leaves": 5}),
    "early stopping": (
        "gbt",
        "churn",
        {"learning_rate": 1, "max_depth": 3, "validation_fraction": 0.3, "early_stopping_rounds": 2},
    ),
    "folds": ("gbt", "churn", {"n_estimators": 3, "max_depth": 2, "cv": 2, "early_stopping_rounds": 1}),
    "folds without a split": ("gbt", "churn", {"n_estimators": 3, "max_depth": 2, "cv": 2, "min_child_weight": 35}),
    "gradient-based": ("gbt", "churn", QUICK | BY_GRADIENT | {"colsample_bytree": 0.8}),
    "gradient-based, three classes, leaf-wise": ("gbt", "tier", BY_GRADIENT | {"n_estimators": 3, "max_leaves": 5}),
    "gradient-based, quantile, folds": (
        "gbt",
        "spend",
        BY_GRADIENT | {"n_estimators": 2, "max_depth": 2, "loss": "quantile", "cv": 2},
    ),
    "gradient-based, sparse": ("gbt", "sparse", QUICK | BY_GRADIENT),
    "early stopping, many rows": ("gbt", "churn", {"learning_rate": 1, "max_depth": 3, "early_stopping_rounds": 2}),
    "quantiles, calibrated": (
        "gbt",
        "spend",
        {"n_estimators": 2, "max_depth": 2, "loss": "quantile", "quantile_alpha": [0.2, 0.8], "cv": 2},
    ),
    "calibrated, with a threshold": ("gbt", "churn", QUICK | {"calibrate": True, "tune_threshold": "f1"}),
    "exposure, constrained, in time": (
        "gbt",
        "visits",
        QUICK | {"cv": 2, "min_samples_leaf": 30, "interaction_constraints": [["income", "city"]]},
    ),
    "ranking": (
        "gbt",
        "ranking",
        QUICK | {"loss": "lambdarank", "validation_fraction": 0.3, "early_stopping_rounds": 2},
    ),
    "text": ("gbt", "text", QUICK),
    "Poisson, grouped": ("linear", "visits", {"loss": "poisson", "max_iter": 4, "cv": 2}),
    "going on": ("gbt", "churn", QUICK | {"class_weight": "balanced"}),
    "sparse": ("gbt", "sparse", QUICK),
    "forest of three classes": ("forest", "tier", {"n_estimators": 27, "max_depth": 4}),
    "forest for regression, folds": ("forest", "spend", {"n_estimators": 2, "max_depth": 3, "cv": 2}),
    "L-BFGS, three classes": ("linear", "tier", {"max_iter": 6, "interactions": "age*city", "l1": 1}),
    "L-BFGS, sparse, folds": ("linear", "sparse", {"max_iter": 4, "cv": 2}),
    "sgd replicas": ("linear", "spend", {"solver": "sgd", "bits": 10, "replicas": 7, "passes": 12, "l2": 1e-3}),
    "FTRL replicas": ("linear", "sparse", {"solver": "ftrl", "bits": 6, "replicas": 5, "passes": 12, "l1": 0.1}),
    "SVM, three classes": ("svm", "tier", {"rank": 25, "tol": 0.01, "probability": True}),
    "least-squares SVM": ("svm", "spend", {"loss": "squared", "rank": 25}),
    "random cuts": ("gbt", "tier", QUICK | {"extra_trees": True}),
    "auto": ("auto", "churn", {"effort": "quick", "cv": 2, "tune_threshold": "f1"}),
    "search": ("gbt", "spend", {"n_estimators": 2}),
    "SVM, exact kernel": ("svm", "sparse", {"rank": 5, "kernel": "poly", "coef0": 1, "validation_fraction": 0.2}),
}
# What some cases ask for besides settings, such as a role for a column.
ROLES = {
    "exposure, constrained, in time": {"exposure": "age", "time": "noise", "held_out_predictions": True},
    "ranking": {"group": "query", "held_out_predictions": True},
    "auto": {"held_out_predictions": True},
    "search": {"search": {"max_depth": [1, 2, 3]}},
    "Poisson, grouped": {"offset": "noise", "group": "age"},
}


def rows_of(learner, label, rows, seed):
    if label == "sparse":
        return sparse_table(rows, seed)
    if label == "ranking":
        return table_of(queries(rows // 12, seed))
    if label == "text":
        with TemporaryDirectory() as folder:
            return read_table(write_csv(Path(folder) / "rows.csv", reviews(rows, seed)))
    return table_of(customers_for(label, rows, seed, finite=learner in ("linear", "svm")))


def sparse_table(rows, seed):
    random = np.random.default_rng(seed)
    x = random.integers(1, 4, (rows, 30)) * (random.random((rows, 30)) < 0.1)
    with TemporaryDirectory() as folder:
        return read_table(write_libsvm(Path(folder) / "rows.libsvm", x[:, :8].sum(axis=1) % 2, x))


@cache
def job_of(case):
    """Return the case's spec, training rows, validation rows, and the model that it continues training."""
    learner, label, params = CASES[case]
    train, validation = (
        rows_of(learner, label, *size) for size in ((400, 0), (5100 if "many rows" in case else 100, 1))
    )
    spec = TrainingSpec(
        learner=learner,
        label=None if label == "sparse" else "y",
        shard_rows=900 if "many rows" in case else 53,
        params=params,
        **ROLES.get(case, {}),
    )
    start = fit(validation, n_estimators=2)[0] if case == "going on" else None
    return spec, train, None if {"cv", "validation_fraction"} & set(params) else validation, start


def outcome(model, report):
    held_out = report.held_out_predictions and bytes(encode(report.held_out_predictions))
    return (
        model.to_bytes(),
        report.metrics,
        report.folds,
        report.best_iteration,
        report.notes,
        report.warnings,
        held_out,
    )


@cache
def undisturbed(case):
    return outcome(*train_locally(*job_of(case)))


@dataclass(eq=False)
class ChildCall:
    """A call that waits at a parent."""

    child: "Worker"
    request: RoundRequest
    is_taken: bool = False


@dataclass(eq=False)
class Worker:
    runner: ShardRunner
    caller: RoundCaller
    inbox: list[ChildCall] = field(default_factory=list)
    taken: list[ChildCall] = field(default_factory=list)  # the calls that its own request speaks for
    at_parent: ChildCall | None = None  # its call, while that waits there
    at_aggregator: RoundRequest | None = None  # or there
    is_frozen: bool = False
    is_unreachable: bool = False  # for the other workers
    report: ProgressReport | None = None
    single: SingleWorkerRunner | None = None


def over_the_wire(message):
    return decode(type(message), encode(message, PACKED), PACKED)


def round_of(request):
    return request.epoch, request.version


def chain(workers):
    return dict(zip(workers[1:], workers, strict=False))


def star(workers):
    return dict(zip(workers[1:], workers[:1] * len(workers), strict=False))


def random_tree(workers):
    draw = random.Random(repr(workers))
    return {worker: draw.choice(workers[:position]) for position, worker in enumerate(workers) if position > 1}


class Simulation:
    """A spread job. Each turn, one worker acts, unless a fault strikes it, its call or the aggregator.

    `seen` counts the faults, and what came of them. `pushes` counts those that each process received for each step.
    """

    record_type = Coordinator
    faults = SPREAD_FAULTS
    most_workers = 9

    def __init__(self, case, seed, records, workers=None, shard_rows=None):
        self.seen = Counter()
        self.pushes = Counter()
        self._draw = random.Random(seed)
        self._records = records
        spec, train, validation, start = job_of(case)
        spec = spec.model_copy(update={"shard_rows": shard_rows or spec.shard_rows})
        self._job = self.record_type(plan_locally(spec, train, validation, start), epoch=0)
        self._tables = {"train": train, "validation": validation or train}
        self._checkpoints = Checkpoints("job", records)
        self._checkpoints.erase()
        self._workers = {}
        self._cut_off = set()
        self._speeds = {}
        self._stragglers = set()
        self._delayed = []
        self._impatience = 0.0  # the chance that a wait times out in any one turn
        for _ in range(workers or self._draw.randint(1, self.most_workers)):
            self._join()

    def run(self):
        """Return the job's outcome under faults, with a tree of some shape."""
        rate = self._draw.uniform(0.01, 0.3)
        self._impatience = self._draw.uniform(0.01, 0.2)
        shape = self._draw.choice([combining_tree._choose_parents, chain, star, random_tree])
        with mock.patch.object(combining_tree, "_choose_parents", shape):
            return self._play(lambda turn: rate if turn < 1000 else 0)

    def run_undisturbed(self):
        self._assign(self._workers.keys())
        return self._play(lambda turn: 0)

    def _play(self, fault_rate):
        for turn in range(200_000):
            if self._job.finished:
                return outcome(self._job.model(), self._job.report)
            self._turn(self._draw.choice(self.faults) if self._draw.random() < fault_rate(turn) else None)
        raise AssertionError("the job is stuck")

    def _turn(self, fault):
        draw = self._draw
        self.seen[fault] += 1
        if (fault == "join" and len(self._workers) < self.most_workers) or not self._workers:
            self._join()
        name = draw.choice(list(self._workers))
        worker = self._workers[name]
        if self._job.leases.tree.children_of(name):
            self.seen[f"{fault}, of a parent"] += 1
        if fault == "kill":
            del self._workers[name]
        elif fault == "cut off":  # the aggregator misses its heartbeats, though its calls may arrive
            self._cut_off.add(name)
        elif fault == "freeze":
            worker.is_frozen = True
        elif fault == "unreachable":
            worker.is_unreachable = not worker.is_unreachable
        elif fault == "slow":
            self._speeds[name] = draw.choice([0.2, 1, 3])
            self._stragglers ^= {name} if draw.random() < 0.5 else set()
        elif fault == "restart":
            self._restart()
        elif worker.is_frozen:
            worker.is_frozen = draw.random() < 0.8
        else:
            self._act(worker, fault)
        if draw.random() < 0.1:
            self._cut_off.clear()
        if draw.random() < 0.5:
            self._assign(self._workers.keys() - self._cut_off)
        if self._delayed and draw.random() < 0.2:
            self._deliver(self._delayed.pop(draw.randrange(len(self._delayed))))

    def _restart(self):
        self._checkpoints = Checkpoints("job", self._records)
        saved, epoch = self._checkpoints.load(), self._job.epoch + 1
        self._job = self.record_type.resume(*saved, epoch) if saved else self.record_type(self._job.plan, epoch)
        for worker in self._workers.values():
            worker.at_aggregator = None

    def _draw_checkpoint_budget(self):
        return 1 << 40 if self._draw.random() < 0.5 else 0

    def _assign(self, live):
        stragglers = self._stragglers & live if live - self._stragglers else set()
        self._job.leases.assign(live, self._speeds, stragglers)
        self._job.leases.tree.set_urls({name: name for name in live})

    def _join(self):
        name = f"worker-{self.seen['workers']}"
        self.seen["workers"] += 1
        runner = ShardRunner(name, self._job.epoch, self._job.plan, lambda role, rows: self._tables[role].read(rows))
        self._workers[name] = Worker(runner, RoundCaller(runner))
        self._speeds[name] = 1

    def _act(self, worker, fault):
        """Do what a job's thread does next, unless it goes on waiting."""
        times_out = self._draw.random() < self._impatience
        if worker.at_parent:
            if times_out:
                self._give_up_on_parent(worker)
        elif worker.at_aggregator:
            if times_out or self._job.has_news(worker.at_aggregator):
                reply = over_the_wire(self._job.reply(worker.at_aggregator))
                worker.at_aggregator = None
                if fault != "drop reply":
                    self._receive(worker, reply)
        elif self._gather(worker, times_out):
            (self._call_parent if worker.caller.parent else self._call_aggregator)(worker, fault)

    def _gather(self, worker, times_out):
        """Include the calls in the worker's inbox. Return False if it still waits for a child."""
        calls = [call for call in worker.inbox if round_of(call.request) == round_of(worker.caller.request)]
        if not (times_out or {call.request.worker for call in calls} >= set(worker.caller.children)):
            return False
        for call in calls:
            call.is_taken = True
            worker.caller.include(call.request)
        worker.inbox = [call for call in worker.inbox if not call.is_taken]
        worker.taken += calls
        worker.caller.children = []  # it waits for them once a round
        return True

    def _call_parent(self, worker, fault):
        parent = self._workers.get(worker.caller.parent.worker)
        if parent is None or parent.is_unreachable:
            worker.caller.bypass_parent(is_unreachable=True)
            return
        worker.at_parent = ChildCall(worker, over_the_wire(worker.caller.request))
        self.pushes[worker.caller.parent.worker, worker.caller.request.version] += 1
        if fault != "drop request":
            parent.inbox += [worker.at_parent] * (1 + (fault == "double"))

    def _give_up_on_parent(self, worker):
        call, worker.at_parent = worker.at_parent, None
        parent = self._workers.get(worker.caller.parent.worker)
        if parent is None or parent.is_frozen or parent.is_unreachable:  # the call may yet be taken
            worker.caller.bypass_parent(is_unreachable=True)
        elif call.is_taken:
            self._receive(worker, None)
        else:
            parent.inbox = [other for other in parent.inbox if other is not call]
            worker.caller.bypass_parent(is_unreachable=False)

    def _call_aggregator(self, worker, fault):
        sent = over_the_wire(worker.caller.request)
        if fault in ("double", "delay"):
            self._delayed.append(over_the_wire(sent))
        if fault in ("drop request", "delay"):
            return
        if self._deliver(sent):
            worker.at_aggregator = sent
            return
        worker.runner.enter_epoch(self._job.epoch, self._job.first_version)
        self._receive(worker, None)
        self.seen["rewound"] += worker.caller.request.rewound > 0

    def _receive(self, worker, reply):
        """Pass a reply on to the children that still wait for it, and act on it. None stands for a refusal."""
        taken, worker.taken = worker.taken, []
        for call in taken:
            child = call.child
            if child.at_parent is not call or child.is_frozen:
                continue
            child.at_parent = None
            if reply:
                self.seen["reply through a parent"] += not reply.lease
                self._receive(child, reply)
            else:
                child.caller.bypass_parent(is_unreachable=False)
        if reply is None:
            worker.caller.ask_aggregator()
        elif not reply.finished:
            if reply.lease and not worker.caller.parent:
                self.seen["handed over"] += bool(set(worker.caller.request.prepared) & set(reply.lease.shards))
                self.seen["trial"] += reply.lease.is_trial
            with thread_pool(self._draw.choice([1, 1, 1, 2, 3])):
                worker.caller.on_reply(reply)

    def _deliver(self, request):
        """Give a request to the aggregator, and return whether it was accepted."""
        job = self._job
        self.pushes["aggregator", request.version] += request.result is not None
        try:
            job.store.push(job.admit(request))
        except ConflictError:
            return False
        counted = list(job.store.counted(STEP_KEY).values())
        if counted and self._draw.random() < 0.5:
            job.combine_counted(counted)
        for update in job.store.take_due():
            budget = self._draw_checkpoint_budget()
            job.checkpoint_budget_bytes = budget
            job.store.publish(update.key, update.compute())
            if budget:
                self._checkpoints.save(job.leased_checkpoint())
        return True


class SingleSimulation(Simulation):
    """The same faults, while one worker at a time runs the whole job."""

    record_type = SingleJobState
    faults = FAULTS
    most_workers = 4

    def _assign(self, live):
        self._job.leases.assign(live.intersection(self._job.leases.holders()) or sorted(live)[:1])

    def _act(self, worker, fault):
        if worker.single is None:
            name, job = worker.runner.pull_request().worker, self._job
            if not job.leases.held_by(name):
                return
            worker.runner.enter_epoch(job.epoch, job.first_version)
            resume_state = decode(ResumeState, encode(job.resume_state(name, job.epoch), PACKED), PACKED)
            worker.single = SingleWorkerRunner.take_over(worker.runner, job.plan, job.epoch, resume_state)
            worker.report = None
            self.seen["handed over"] += bool(resume_state.steps)
            self.seen["rewound"] += worker.runner.pull_request().rewound > 0
        if worker.report is None:
            with thread_pool(self._draw.randint(1, 3)):
                for _ in range(self._draw.randint(1, 3)):
                    if not worker.single.coordinator.finished:
                        worker.single.advance()
            worker.report = worker.single.next_progress_report()
        sent = encode(worker.report, PACKED)
        if fault in ("double", "delay"):
            self._delayed.append(sent)
        if fault in ("drop request", "delay"):
            return
        if not self._deliver(sent):
            worker.single = None
        elif fault != "drop reply":
            worker.report = None
            worker.single.coordinator.checkpoint_budget_bytes = self._draw_checkpoint_budget()

    def _deliver(self, sent):
        try:
            self._job.on_progress(decode(ProgressReport, sent, PACKED))
        except ConflictError:
            return False
        if self._job.saved and self._draw.random() < 0.5:
            self._checkpoints.save(self._job.leased_checkpoint())
        return True


PLACEMENTS = {"spread": Simulation, "single": SingleSimulation}


def check(case, placement, seeds, folder):
    """Assert that the job's outcome is undisturbed under each seed, and return how often each fault came up."""
    records, seen = Records(folder, "aggregator"), Counter()
    for seed in seeds:
        try:
            simulation = PLACEMENTS[placement](case, seed, records)
            assert simulation.run() == undisturbed(case), "the model or its metrics differ"
        except Exception as error:
            raise AssertionError(f"{case}, with seed {seed}") from error
        seen += simulation.seen
    records.close()
    return seen


if __name__ == "__main__":
    count, first = (int(sys.argv[1]) if sys.argv[1:] else 1000), (int(sys.argv[2]) if sys.argv[2:] else 0)
    for number, case in enumerate(CASES):
        seeds = range(first, first + count)[number :: len(CASES)]
        for placement in sys.argv[3:] or PLACEMENTS:
            with TemporaryDirectory() as scratch:
                print(case, placement, len(seeds), dict(check(case, placement, seeds, Path(scratch))), flush=True)
