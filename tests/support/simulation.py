"""A job in one process, with a network and machines that fail at random.

python -m tests.support.simulation [SEEDS] runs every case under that many seeds.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from shardfit.compute.threads import thread_pool
from shardfit.errors import ConflictError
from shardfit.messages.codec import PACKED, decode, encode
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.coordinator import STEP_KEY, Coordinator
from shardfit.training.local import plan_locally, train_locally
from shardfit.training.protocol import ProgressReport, ResumeState, RoundReply, RoundRequest
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleJobState, SingleWorkerRunner
from shardfit_aggregator.training.checkpoints import Checkpoints
from shardfit_service.storage.documents import Records
from tests.support.data import customers_for, fit, read_table, table_of, write_libsvm

FAULTS = ["kill", "join", "cut off", "restart", "drop request", "drop reply", "double", "delay"]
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
    "going on": ("gbt", "churn", QUICK | {"class_weight": "balanced"}),
    "sparse": ("gbt", "sparse", QUICK),
    "forest of three classes": ("forest", "tier", {"n_estimators": 27, "max_depth": 4}),
    "forest for regression, folds": ("forest", "spend", {"n_estimators": 2, "max_depth": 3, "cv": 2}),
    "L-BFGS, three classes": ("linear", "tier", {"max_iter": 6, "interactions": "age*city", "l1": 1}),
    "L-BFGS, sparse, folds": ("linear", "sparse", {"max_iter": 4, "cv": 2}),
    "sgd replicas": ("linear", "spend", {"solver": "sgd", "bits": 10, "replicas": 7, "passes": 12, "l2": 1e-3}),
    "FTRL replicas": ("linear", "sparse", {"solver": "ftrl", "bits": 6, "replicas": 5, "passes": 12, "l1": 0.1}),
    "SVM, three classes": ("svm", "tier", {"rank": 25, "tol": 0.01, "probability": True}),
    "SVM, exact kernel": ("svm", "sparse", {"rank": 5, "kernel": "poly", "coef0": 1, "validation_fraction": 0.2}),
}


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
        sparse_table(*size)
        if label == "sparse"
        else table_of(customers_for(label, *size, finite=learner in ("linear", "svm")))
        for size in ((400, 0), (5100 if "many rows" in case else 100, 1))
    )
    spec = TrainingSpec(
        learner=learner,
        label=None if label == "sparse" else "y",
        shard_rows=900 if "many rows" in case else 53,
        params=params,
    )
    start = fit(validation, n_estimators=2)[0] if case == "going on" else None
    return spec, train, None if {"cv", "validation_fraction"} & set(params) else validation, start


def outcome(model, report):
    return model.to_bytes(), report.metrics, report.folds, report.best_iteration, report.notes, report.warnings


@cache
def undisturbed(case):
    return outcome(*train_locally(*job_of(case)))


@dataclass
class Worker:
    runner: ShardRunner
    request: RoundRequest | ProgressReport | None
    single: SingleWorkerRunner | None = None


class Simulation:
    """A spread job. Each turn, one worker makes a call, unless a fault strikes it, its call or the aggregator."""

    record_type = Coordinator

    def __init__(self, case, seed, records):
        self.seen = Counter()
        self._draw = random.Random(seed)
        self._records = records
        _, train, validation, _ = job_of(case)
        self._job = self.record_type(plan_locally(*job_of(case)), epoch=0)
        self._tables = {"train": train, "validation": validation or train}
        self._checkpoints = Checkpoints("job", records)
        self._checkpoints.erase()
        self._workers = {}
        self._cut_off = set()
        self._delayed = []
        for _ in range(self._draw.randint(1, 3)):
            self._join()

    def run(self):
        rate = self._draw.uniform(0.02, 0.3)
        for turn in range(20_000):
            if self._job.finished:
                return outcome(self._job.model(), self._job.report)
            self._turn(self._draw.choice(FAULTS) if self._draw.random() < rate and turn < 1000 else None)
        raise AssertionError("the job is stuck")

    def _turn(self, fault):
        draw = self._draw
        self.seen[fault] += 1
        if (fault == "join" and len(self._workers) < 5) or not self._workers:
            self._join()
        name = draw.choice(list(self._workers))
        if fault == "kill":
            del self._workers[name]
        elif fault == "cut off":  # the aggregator misses its heartbeats, though its calls may arrive
            self._cut_off.add(name)
        elif fault == "restart":
            self._checkpoints = Checkpoints("job", self._records)
            saved, epoch = self._checkpoints.load(), self._job.epoch + 1
            self._job = self.record_type.resume(*saved, epoch) if saved else self.record_type(self._job.plan, epoch)
        else:
            self._call(self._workers[name], fault)
        if draw.random() < 0.1:
            self._cut_off.clear()
        if draw.random() < 0.5:
            self._assign(self._workers.keys() - self._cut_off)
        if self._delayed and draw.random() < 0.2:
            self._deliver(self._delayed.pop(draw.randrange(len(self._delayed))))

    def _draw_checkpoint_budget(self):
        return 1 << 40 if self._draw.random() < 0.5 else 0

    def _assign(self, live):
        self._job.leases.assign(live)

    def _join(self):
        name = f"worker-{self.seen['workers']}"
        self.seen["workers"] += 1
        runner = ShardRunner(name, self._job.epoch, self._job.plan, lambda role, rows: self._tables[role].read(rows))
        self._workers[name] = Worker(runner, runner.pull_request())

    def _call(self, worker, fault):
        sent = encode(worker.request, PACKED)
        if fault in ("double", "delay"):
            self._delayed.append(sent)
        if fault in ("drop request", "delay"):
            return
        reply = self._deliver(sent)
        if reply is None:
            worker.runner.enter_epoch(self._job.epoch, self._job.first_version)
            worker.request = worker.runner.pull_request()
            self.seen["rewound"] += worker.request.rewound > 0
        elif fault != "drop reply" and not reply.finished:
            self.seen["handed over"] += bool(set(worker.request.prepared) & set(reply.leased))
            worker.request = worker.runner.run_round(decode(RoundReply, encode(reply, PACKED), PACKED))

    def _deliver(self, sent):
        """Give a request to the aggregator, and return the reply, or None for a refusal."""
        job, request = self._job, decode(RoundRequest, sent, PACKED)
        try:
            job.store.push(job.admit(request))
        except ConflictError:
            return None
        counted = list(job.store.counted(STEP_KEY).values())
        if counted and self._draw.random() < 0.5:
            job.combine_counted(counted)
        for update in job.store.take_due():
            budget = self._draw_checkpoint_budget()
            job.checkpoint_budget_bytes = budget
            job.store.publish(update.key, update.compute())
            if budget:
                self._checkpoints.save(job.leased_checkpoint())
        return job.reply(request)


class SingleSimulation(Simulation):
    """The same faults, while one worker at a time runs the whole job."""

    record_type = SingleJobState

    def _assign(self, live):
        self._job.leases.assign(live.intersection(self._job.leases.holders()) or sorted(live)[:1])

    def _call(self, worker, fault):
        if worker.single is None:
            name, job = worker.runner.pull_request().worker, self._job
            if not job.leases.held_by(name):
                return
            worker.runner.enter_epoch(job.epoch, job.first_version)
            resume_state = decode(ResumeState, encode(job.resume_state(name, job.epoch), PACKED), PACKED)
            worker.single = SingleWorkerRunner.take_over(worker.runner, job.plan, job.epoch, resume_state)
            worker.request = None
            self.seen["handed over"] += bool(resume_state.steps)
            self.seen["rewound"] += worker.runner.pull_request().rewound > 0
        if worker.request is None:
            with thread_pool(self._draw.randint(1, 3)):
                for _ in range(self._draw.randint(1, 3)):
                    if not worker.single.coordinator.finished:
                        worker.single.advance()
            worker.request = worker.single.next_progress_report()
        sent = encode(worker.request, PACKED)
        if fault in ("double", "delay"):
            self._delayed.append(sent)
        if fault in ("drop request", "delay"):
            return
        if not self._deliver(sent):
            worker.single = None
        elif fault != "drop reply":
            worker.request = None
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
    for case, placement in product(CASES, PLACEMENTS):
        with TemporaryDirectory() as scratch:
            print(
                case,
                placement,
                dict(check(case, placement, range(int(sys.argv[1]) if sys.argv[1:] else 1000), Path(scratch))),
            )
