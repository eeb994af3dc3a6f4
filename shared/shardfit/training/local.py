"""Trains in this process, with the same two halves and the same rounds as a cluster."""

import time
from collections.abc import Callable

from shardfit.compute.threads import count_threads
from shardfit.errors import over_time_limit
from shardfit.formats.schema.profile import profile_columns
from shardfit.formats.table import Table, default_shard_rows
from shardfit.learners.interfaces import StoreArrays, keep_in_memory
from shardfit.learners.model import Model
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.coordinator import Coordinator
from shardfit.training.planning.placement import cut_for_threads
from shardfit.training.planning.plan import find_label, make_plan, split_keys
from shardfit.training.planning.splits import survey_rows
from shardfit.training.planning.survey import apply_surveys, survey_requests
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleWorkerRunner


def plan_locally(spec: TrainingSpec, train: Table, validation: Table | None = None, start: Model | None = None) -> Plan:
    """Return the plan that a cluster would make for these tables."""
    profile = profile_columns(train, find_label(spec.label, train.schema).name, spec.weight)
    shard_rows = default_shard_rows(train.schema)
    plan = make_plan(spec, train.schema, profile, validation.schema if validation else None, shard_rows, start)
    keys = split_keys(spec, train.schema, plan)
    tables = {"train": train, "validation": validation or train}
    surveys = {role: survey_rows(tables[role], request) for role, request in survey_requests(plan, keys).items()}
    return apply_surveys(plan, keys, surveys)


def train_locally(
    spec: TrainingSpec, train: Table, validation: Table | None = None, start: Model | None = None
) -> tuple[Model, Report]:
    """Train on tables, and return the model and its report. `start` is a model to continue training."""
    return run_locally(spec, plan_locally(spec, train, validation, start), train, validation)


def run_locally(
    spec: TrainingSpec,
    plan: Plan,
    train: Table,
    validation: Table | None = None,
    keep: StoreArrays = keep_in_memory,
    on_round: Callable[[Report], None] = lambda report: None,
) -> tuple[Model, Report]:
    """Run a plan's rounds within the job's time limit, and return the model and its report.

    `keep` holds the shards' arrays. `on_round` is called after each round, and may raise to stop the training.
    """
    if not spec.shard_rows:
        plan = cut_for_threads(plan, count_threads())
    tables = {"train": train, "validation": validation or train}
    coordinator = Coordinator(plan, epoch=0)
    runner = ShardRunner("local", 0, plan, lambda role, request: tables[role].read(request), keep)
    single = SingleWorkerRunner(runner, coordinator)
    started = time.monotonic()
    while not coordinator.finished:
        if spec.time_limit and not plan.trials and time.monotonic() - started > spec.time_limit:
            raise over_time_limit(spec.time_limit)
        single.advance()
        on_round(coordinator.report)
    return coordinator.model(), coordinator.report
