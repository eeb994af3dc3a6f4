"""Makes a training job's plan, from what datasplit and the model registry know."""

from shardfit.errors import InvalidInputError
from shardfit.learners.plan import Plan
from shardfit.messages.datasets import Dataset, Overlap, Profile
from shardfit.messages.jobs import DataUsed, Job, JobRequest
from shardfit.training.planning.plan import check_disjoint, find_label, make_plan, split_keys
from shardfit.training.planning.survey import Survey, apply_surveys, survey_requests
from shardfit_aggregator.cluster.datasplits import Datasplits
from shardfit_aggregator.models.registry import Models


class Planner:
    def __init__(self, datasplit: Datasplits, models: Models) -> None:
        self._datasplit = datasplit
        self._models = models

    async def plan(self, job: Job, wait: float) -> Plan | None:
        """Return the job's plan, and fill in the job's task, classes and data.

        Return None if a data set is still being read after `wait` seconds.
        """
        request = job.request
        assert isinstance(request, JobRequest)
        train = await self._fetch_dataset(request.dataset, wait)
        validation = None if request.validation is None else await self._fetch_dataset(request.validation, wait)
        if train.state == "reading" or (validation and validation.state == "reading"):
            return None
        label = find_label(request.label, train).name
        if validation and (train.where or validation.where):
            await self._check_disjoint(train, validation)
        path = f"/internal/datasets/{train.id}"
        profile = await self._datasplit.call(Profile, "GET", f"{path}/profile", params={"label": label})
        init_model = job.init_model or request.init_model
        start = await self._models.load(init_model) if init_model else None
        plan = make_plan(request, train, profile, validation, train.shard_rows, start)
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
        job.dataset = DataUsed.of(train)
        job.validation = DataUsed.of(validation) if validation else None
        return plan

    async def _check_disjoint(self, train: Dataset, validation: Dataset) -> None:
        path = f"/internal/datasets/{train.id}/overlap"
        overlap = await self._datasplit.call(Overlap, "GET", path, params={"other": validation.id})
        check_disjoint(overlap.rows)

    async def _fetch_dataset(self, dataset: str, wait: float) -> Dataset:
        found = await self._datasplit.call(Dataset, "GET", f"/v1/datasets/{dataset}", params={"wait": wait})
        if found.state == "failed":
            raise InvalidInputError(f"data set {dataset} could not be read: {found.detail}")
        return found
