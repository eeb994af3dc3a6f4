"""Makes a training job's plan, from what datasplit and the model registry know."""

import asyncio

from shardfit.errors import InvalidInputError
from shardfit.learners.plan import Plan
from shardfit.messages.datasets import Dataset, Overlap, Profile
from shardfit.messages.jobs import DataUsed, Job, JobRequest
from shardfit.training.planning.plan import check_disjoint, find_label, make_plan, split_keys
from shardfit.training.planning.survey import Survey, apply_surveys, survey_requests
from shardfit.transport.connection import read_reply
from shardfit_aggregator.cluster.datasplits import Datasplits
from shardfit_aggregator.models.registry import Models

_PLANNED_AT_ONCE = 8  # jobs, since after a restart the whole queue is planned again
_POLL_SECONDS = 5


class Planner:
    def __init__(self, datasplit: Datasplits, models: Models) -> None:
        self._datasplit = datasplit
        self._models = models
        self._planning = asyncio.Semaphore(_PLANNED_AT_ONCE)
        self._polls: dict[str, asyncio.Task[None]] = {}  # by data set

    async def plan(self, job: Job) -> Plan | None:
        """Return the job's plan, and fill in its task, classes and data. Return None while a data set is being read."""
        async with self._planning:
            return await self._plan(job)

    async def await_datasets(self, datasets: list[str]) -> None:
        """Return once none of these data sets is being read. All the jobs of one data set share their calls."""
        for dataset in datasets:
            if dataset not in self._polls:
                self._polls[dataset] = asyncio.create_task(self._poll(dataset))
            await asyncio.shield(self._polls[dataset])

    async def _poll(self, dataset: str) -> None:
        try:
            while (await self._fetch_dataset(dataset, _POLL_SECONDS)).state == "reading":
                pass
        finally:
            del self._polls[dataset]

    async def _plan(self, job: Job) -> Plan | None:
        request = job.request
        assert isinstance(request, JobRequest)
        train = await self._fetch_dataset(request.dataset)
        validation = None if request.validation is None else await self._fetch_dataset(request.validation)
        if train.state == "reading" or (validation and validation.state == "reading"):
            return None
        label = find_label(request.label, train).name
        if validation and (train.where or validation.where):
            await self._check_disjoint(train, validation)
        path = f"/internal/datasets/{train.id}"
        columns = {"label": label, "weight": request.weight or ""}
        profile = await self._datasplit.call(Profile, "GET", f"{path}/profile", params=columns)
        init_model = job.init_model or request.init_model
        start = await self._models.load(init_model) if init_model else None
        plan = await asyncio.to_thread(make_plan, request, train, profile, validation, train.shard_rows, start)
        keys = split_keys(request, train, plan)
        ids = {"train": train.id, "validation": request.validation}
        surveys = {
            role: await self._datasplit.call(Survey, "POST", f"/internal/datasets/{ids[role]}/survey", asked)
            for role, asked in survey_requests(plan, keys).items()
        }
        plan = apply_surveys(plan, keys, surveys)
        job.task = plan.task.kind
        job.classes = plan.task.classes
        job.warnings = plan.warnings
        validation_rows = validation.rows if validation else None
        job.held_out_rows = surveys["train"].held_out_rows if plan.holdout else validation_rows
        used = {*plan.example_columns, *(feature.name for feature in plan.task.features)}
        job.left_out = [column.name for column in train.columns if column.name not in used]
        job.dataset = DataUsed.of(train)
        job.validation = DataUsed.of(validation) if validation else None
        return plan

    async def _check_disjoint(self, train: Dataset, validation: Dataset) -> None:
        path = f"/internal/datasets/{train.id}/overlap"
        overlap = await self._datasplit.call(Overlap, "GET", path, params={"other": validation.id})
        check_disjoint(overlap.rows)

    async def _fetch_dataset(self, dataset: str, wait: float = 0) -> Dataset:
        reply = await self._datasplit.send("GET", f"/v1/datasets/{dataset}", params={"wait": wait})
        found = await asyncio.to_thread(read_reply, Dataset, reply)
        if found.state == "failed":
            raise InvalidInputError(f"data set {dataset} could not be read: {found.detail}")
        return found
