"""Both halves of a learner against a store in this process."""

from shardfit.formats._table import Table, default_shard_rows
from shardfit.learners._base import Report
from shardfit.learners._model import Model
from shardfit.messages._jobs import TrainingSpec
from shardfit.training._coordinator import Coordinator
from shardfit.training._holder import Holder
from shardfit.training._planning import find_label, make_plan


def plan_locally(
    spec: TrainingSpec, train: Table, validation: Table | None = None, start: Model | None = None
) -> Coordinator:
    labels = train.count_values(find_label(spec.label, train.schema).name)
    shard_rows = default_shard_rows(train.schema)
    return Coordinator(
        make_plan(spec, train.schema, labels, validation.schema if validation else None, shard_rows, start), epoch=0
    )


def train_locally(
    spec: TrainingSpec, train: Table, validation: Table | None = None, start: Model | None = None
) -> tuple[Model, Report]:
    coordinator = plan_locally(spec, train, validation, start)
    tables = {"train": train, "validation": validation or train}
    holder = Holder("local", coordinator.epoch, coordinator.plan, lambda role, request: tables[role].read(request))
    coordinator.leases.assign(["local"])
    request = holder.ask()
    while not coordinator.finished:
        request = holder.answer(coordinator.reply(request))
        coordinator.store.push(coordinator.admit(request))
        for update in coordinator.store.take_due():
            coordinator.store.publish(update.key, update.compute())
    return coordinator.model(), coordinator.report
