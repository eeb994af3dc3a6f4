"""Trains an estimator's model, in this process or on a cluster, and reports its iterations as they come."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from shardfit.client.client import Client, Job
from shardfit.client.model import Model
from shardfit.compute.threads import thread_pool
from shardfit.errors import ShardfitError
from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.table import Table
from shardfit.learners.report import Iteration, Report
from shardfit.learners.trees.custom_losses import lend_loss, name_of_lent
from shardfit.messages.datasets import ReadOptions
from shardfit.messages.jobs import ROLE_COLUMNS, Metrics, TrainingSpec
from shardfit.scoring.held_out import read_held_out, write_held_out
from shardfit.training.local import plan_locally, run_locally

OnIteration = Callable[[Iteration], None]  # may raise, to stop the training


class Fitted(NamedTuple):
    model: Model
    metrics: Metrics | None
    best_iteration: int | None
    held_out_predictions: pa.Table | None
    remarks: list[str]


@dataclass
class Fitting:
    spec: TrainingSpec
    table: pa.Table
    validation: pa.Table | None
    options: ReadOptions
    start: Model | None

    def run_here(self, threads: int, on_iteration: OnIteration) -> Fitted:
        start = self.start._model if self.start else None
        options = self.options.model_copy(update={"kinds": self._inherit_kinds() | self.options.kinds})
        settings = ReadSettings(options=options, rules=start.task.rules if start else None)
        train = Table.in_memory([InMemoryTable.of(self.table)], settings)
        held_out = None
        if self.validation is not None:
            like = ReadSettings(options=ReadOptions(), expected=train.schema.known_kinds(), rules=train.schema.rules)
            held_out = Table.in_memory([InMemoryTable.of(self.validation)], like)
        reported = 0

        def on_round(report: Report) -> None:
            nonlocal reported
            for iteration in report.iterations[reported:]:
                reported += 1
                on_iteration(iteration)

        spec = self.spec.model_copy(update={"params": dict(self.spec.params)})
        with ExitStack() as stack:
            stack.enter_context(thread_pool(threads))
            if callable(loss := spec.params.get("loss")):
                spec.params["loss"] = stack.enter_context(lend_loss(loss))
            plan = plan_locally(spec, train, held_out, start)
            model, report = run_locally(spec, plan, train, held_out, on_round=on_round)
        if callable(loss):
            model = replace(model, params=model.params | {"loss": name_of_lent(spec.params["loss"])})
        rows = report.held_out_predictions
        predictions = read_held_out(write_held_out(rows, model.task, "parquet")) if rows else None
        remarks = [*report.notes, *report.warnings]
        return Fitted(Model(model.to_bytes()), report.metrics, report.best_iteration, predictions, remarks)

    def run_on(self, url: str, on_iteration: OnIteration) -> Fitted:
        """Train, and then delete the job and its model from the cluster, since a search would leave hundreds."""
        spec = self.spec
        named = spec.model_dump(include={"learner", "label", "features", "held_out_predictions", *ROLE_COLUMNS})
        named |= {"validation": self.validation, "options": self.options.model_dump(), "init_model": self.start}
        with Client(url) as client:
            job = client.train(self.table, **named, **spec.params)
            try:
                _follow(job, on_iteration)
                model = Model(job._result().to_bytes())
                predictions = job.held_out_predictions() if spec.held_out_predictions else None
            finally:
                with suppress(ShardfitError):
                    job.cancel()
                    for made in filter(None, (job.id, job.info.model)):
                        client.delete(made)
        info = job.info
        return Fitted(model, info.metrics, info.best_iteration, predictions, [*info.notes, *info.warnings])

    def _inherit_kinds(self) -> dict[str, str]:
        """Return the kinds of the columns that the model to continue uses."""
        start = self.start._model if self.start else None
        return {column.name: column.kind for column in start.inputs()} if start and start.task.is_table else {}


def _follow(job: Job, on_iteration: OnIteration) -> None:
    seen = 0
    has_ended = False
    while not has_ended:
        has_ended = job._poll(float("inf")).ended
        for event in job.events(seen):
            seen += 1
            if event.iteration is not None and event.metrics:
                on_iteration(Iteration(event.iteration, event.progress, event.metrics, event.fold))
