"""The models that the aggregator keeps: a file each, a description, and any aliases."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardfit.errors import ConflictError, DiskFullError, InvalidInputError, NotFoundError, listing, quoted
from shardfit.learners.exporting import export_model
from shardfit.learners.model import Model
from shardfit.learners.parameters import Export
from shardfit.learners.registry import load_model, open_model
from shardfit.messages.jobs import Job
from shardfit.messages.limits import MAX_VALUES, count_values, most_values
from shardfit.messages.models import Alias, ExportFormat, ModelInfo, ModelSchema, ModelUpload
from shardfit.scoring.inputs import describe_schema
from shardfit.util.files import replacing
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.models.aliases import Aliases
from shardfit_service.storage.documents import Records, new_id

MAX_MODEL_BYTES = 1 << 30

_DRAIN_SECONDS = 60
_JOB_FIELDS = ("name", "request", "dataset", "validation", "metrics", "best_iteration", "notes", "warnings")


class Models:
    """The registry. Wherever a method takes a model's id, an alias will do."""

    def __init__(self, folder: Path, records: Records) -> None:
        self._folder = folder
        self._records = records
        self._infos = {info.id: info for info in records.all("models", ModelInfo)}
        self._by_job = {info.job: info.id for info in self._infos.values() if info.job}
        self.aliases = Aliases(records, self._infos)
        self.predictions: Counter[str] = Counter()  # by model: the calls to predict, since the start
        self._alias_lock = asyncio.Lock()  # so that no alias comes to point at a deleted model
        self._alias_calls: Counter[str] = Counter()  # by model: calls in progress that named it by an alias
        self._call_ended = Signal()
        folder.mkdir(exist_ok=True)

    async def add(self, model: Model | bytes, job: Job | None = None, upload: ModelUpload | None = None) -> ModelInfo:
        """Store a model or any model's file under a new id, with what is known of the job that trained it."""

        async def write() -> ModelInfo:
            info = await asyncio.to_thread(self._write, model, job, upload or ModelUpload())
            self._infos[info.id] = info
            if job:
                self._by_job[job.id] = info.id
            return info

        return await asyncio.shield(write())  # a model that is on disk must be listed

    def ids(self) -> Iterator[str]:
        """Yield the models' ids, newest first."""
        return reversed(self._infos)

    def find(self, model: str) -> ModelInfo:
        """Return the model's description, without its aliases."""
        info = self._infos.get(self.aliases.resolve(model))
        if info is None:
            raise NotFoundError(f"no such model or alias as {quoted(model)}")
        return info

    def describe(self, model: str) -> ModelInfo:
        """Return the model's description, with its aliases."""
        info = self.find(model)
        return info.model_copy(update={"aliases": self.aliases.pointing_at(info.id)})

    @contextmanager
    def in_use(self, model: str) -> Iterator[ModelInfo]:
        """Find a model for one call. An alias's target stays until the call ends, even if the alias moves on."""
        info = self.find(model)
        if info.id == model:
            yield info
            return
        self._alias_calls[info.id] += 1
        try:
            yield info
        finally:
            self._alias_calls[info.id] -= 1
            self._call_ended.notify()

    async def rename(self, model: str, name: str | None) -> ModelInfo:
        async with self._alias_lock:  # so that no deleted model is written again
            info = self.find(model).model_copy(update={"name": name})
            await asyncio.to_thread(self._records.put, [("models", info.id, info)])
            self._infos[info.id] = info
        return self.describe(info.id)

    async def point(self, alias: str, model: str) -> Alias:
        async with self._alias_lock:
            return await self.aliases.point(alias, self.find(model).id)

    async def roll_back(self, alias: str) -> Alias:
        async with self._alias_lock:
            return await self.aliases.roll_back(alias)

    async def delete_alias(self, alias: str) -> None:
        async with self._alias_lock:
            await self.aliases.delete(alias)

    def made_by(self, job: str) -> str | None:
        """Return the id of the model that the job trained, if there is one."""
        return self._by_job.get(job)

    def path(self, model: str) -> Path:
        return self._folder / f"{self.find(model).id}.json"

    async def load(self, model: str) -> Model:
        path = self.path(model)
        return await asyncio.to_thread(lambda: load_model(path.read_bytes()))

    async def describe_schema(self, model: str) -> ModelSchema:
        info = self.find(model)
        return await asyncio.to_thread(describe_schema, await self.load(info.id), info.id, info.sha256)

    async def export(self, model: str, to: ExportFormat) -> Export:
        loaded = await self.load(model)
        return await asyncio.to_thread(export_model, loaded, to)

    async def delete(self, model: str) -> None:
        """Delete a model that has no alias, once the calls that reached it by an earlier alias have ended."""
        model = self._require_no_alias(model)
        await self._call_ended.wait(lambda: not self._alias_calls[model], _DRAIN_SECONDS)
        async with self._alias_lock:
            path = self.path(self._require_no_alias(model))
            self.aliases.forget(model)
            self._by_job.pop(self._infos.pop(model).job or "", None)
            del self.predictions[model], self._alias_calls[model]
            await asyncio.to_thread(self._records.delete, "models", model)
        await asyncio.to_thread(path.unlink, missing_ok=True)

    def _require_no_alias(self, model: str) -> str:
        """Return the model's id, or refuse if an alias points at it."""
        info = self.describe(model)
        if info.aliases:
            raise ConflictError(f"{info.id} has the alias {listing(info.aliases)}: point that elsewhere, or delete it")
        return info.id

    def _write(self, given: Model | bytes, job: Job | None, upload: ModelUpload) -> ModelInfo:
        if isinstance(given, bytes):
            _check_density(given)
            model, content, notes = open_model(given, upload.label, upload.classes)
        else:
            model, content, notes = given, given.to_bytes(), []
        info = model.describe(new_id("model"), content).model_copy(update={"name": upload.name, "notes": notes})
        if job:
            info = ModelInfo(**dict(info) | {"job": job.id} | {name: getattr(job, name) for name in _JOB_FIELDS})
        with replacing(self._folder / f"{info.id}.json") as file:
            file.write(content)
        try:
            self._records.put([("models", info.id, info)])
        except DiskFullError:
            (self._folder / f"{info.id}.json").unlink()
            raise
        return info


def _check_density(content: bytes) -> None:
    """Refuse JSON that would take far more memory than any model of its size. Those have lists of zeros at worst."""
    if count_values(content) > min(MAX_VALUES + len(content) * 2 // 3, most_values(MAX_MODEL_BYTES)):
        raise InvalidInputError("not a shardfit model, or one with too many values to load")
