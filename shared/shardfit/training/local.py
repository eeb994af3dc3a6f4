"""Both halves of a learner against a store in this process."""

from shardfit.compute.threads import count_threads
from shardfit.formats.schema.profile import profile_columns
from shardfit.formats.table import Table, default_shard_rows
from shardfit.learners.model import Model
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.messages.jobs import TrainingSpec
from shardfit.training.coordinator import Coordinator
from shardfit.training.planning.placement import cut_for_threads
from shardfit.training.planning.plan import find_label, make_plan
from shardfit.training.shard_runner import ShardRunner
from shardfit.training.single import SingleWorkerRunner


def plan_locally(spec: TrainingSpec, train: Table, validation: Table | None = None, start: Model | None = None) -> Plan:
    profile = profile_columns(train, find_label(spec.label, train.schema).name)
    shard_rows = default_shard_rows(train.schema)
    return make_plan(spec, train.schema, profile, validation.schema if validation else None, shard_rows, start)


def train_locally(
    spec: TrainingSpec, train: Table, validation: Table | None = None, start: Model | None = None
) -> tuple[Model, Report]:
    plan = plan_locally(spec, train, validation, start)
    plan = plan if spec.shard_rows else cut_for_threads(plan, count_threads())
    tables, coordinator = {"train": train, "validation": validation or train}, Coordinator(plan, epoch=0)
    single = SingleWorkerRunner(
        ShardRunner("local", 0, plan, lambda role, request: tables[role].read(request)), coordinator
    )
    while not coordinator.finished:
        single.advance()
    return coordinator.model(), coordinator.report
