"""A training job's plan, from what datasplit and the registry know."""

from shardfit.errors import InvalidInputError
from shardfit.learners.plan import Plan
from shardfit.messages.datasets import Dataset, Overlap, Profile
from shardfit.messages.jobs import DataUsed, Job, JobRequest
from shardfit.training.planning.plan import find_label, make_plan
from shardfit.transport.connection import AsyncConnection
from shardfit_aggregator.models.registry import Models


class Planner:
    def __init__(self, datasplit: AsyncConnection, models: Models) -> None:
        self._datasplit, self._models = datasplit, models

    async def plan(self, job: Job, wait: float) -> Plan | None:
        """None while the data is being read. The job is told what is decided."""
        request = job.request
        assert isinstance(request, JobRequest)
        train = await self._fetch_dataset(request.dataset, wait)
        validation = None if request.validation is None else await self._fetch_dataset(request.validation, wait)
        if train.state == "reading" or (validation and validation.state == "reading"):
            return None
        path, label = f"/internal/datasets/{train.id}", {"label": find_label(request.label, train).name}
        if validation and (train.where or validation.where):
            overlap = await self._datasplit.call(Overlap, "GET", f"{path}/overlap", params={"other": validation.id})
            if overlap.rows:
                raise InvalidInputError(
                    f"{overlap.rows:,} row(s) are in both the training and the validation data: "
                    "make the two conditions exclude each other"
                )
        profile = await self._datasplit.call(Profile, "GET", f"{path}/profile", params=label)
        start = job.init_model or request.init_model
        plan = make_plan(
            request, train, profile, validation, train.shard_rows, await self._models.load(start) if start else None
        )
        job.task, job.classes, job.warnings = plan.task.kind, plan.task.classes, plan.warnings
        job.dataset, job.validation = DataUsed.of(train), DataUsed.of(validation) if validation else None
        return plan

    async def _fetch_dataset(self, dataset: str, wait: float) -> Dataset:
        found = await self._datasplit.call(Dataset, "GET", f"/v1/datasets/{dataset}", params={"wait": wait})
        if found.state == "failed":
            raise InvalidInputError(f"data set {dataset} could not be read: {found.detail}")
        return found
