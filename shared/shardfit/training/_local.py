"""Both halves of a learner against a store in this process."""

from shardfit._threads import count_threads
from shardfit.formats._profile import profile_columns
from shardfit.formats._table import Table, default_shard_rows
from shardfit.learners._base import Plan, Report
from shardfit.learners._model import Model
from shardfit.messages._jobs import TrainingSpec
from shardfit.training._coordinator import Coordinator
from shardfit.training._holder import Holder
from shardfit.training._placement import cut_for_threads
from shardfit.training._planning import find_label, make_plan
from shardfit.training._single import Solo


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
    solo = Solo(Holder("local", 0, plan, lambda role, request: tables[role].read(request)), coordinator)
    while not coordinator.finished:
        solo.advance()
    return coordinator.model(), coordinator.report
