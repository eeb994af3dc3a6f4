"""The models that the aggregator keeps: a file each, a description, and any aliases."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from shardfit.errors import ConflictError, DiskFullError, NotFoundError, listing, quoted
from shardfit.learners.exporting import export_model
from shardfit.learners.model import Model
from shardfit.learners.parameters import Export
from shardfit.learners.registry import load_model
from shardfit.messages.jobs import Job
from shardfit.messages.models import Alias, ExportFormat, ModelInfo, ModelSchema
from shardfit.scoring.inputs import describe_schema
from shardfit.util.files import replacing
from shardfit_aggregator.condition import Signal
from shardfit_aggregator.models.aliases import Aliases
from shardfit_service.storage.documents import Records, new_id

MAX_MODEL_BYTES = 1 << 30

_DRAIN_SECONDS = 60
_REMEMBERED = ("request", "dataset", "validation", "metrics", "best_iteration", "notes", "warnings")  # of its job


class Models:
    def __init__(self, folder: Path, records: Records) -> None:
        self._folder = folder
        self._records = records
        self._described = {info.id: info for info in records.all("models", ModelInfo)}
        self.aliases = Aliases(records)
        self._naming = asyncio.Lock()  # so that no alias comes to point at a deleted model
        self._calls: Counter[str] = Counter()  # that came by an alias, and are being answered
        self._call_ended = Signal()
        folder.mkdir(exist_ok=True)

    async def add(self, model: Model | bytes, job: Job | None = None) -> ModelInfo:
        async def write() -> ModelInfo:
            info = await asyncio.to_thread(self._write, model, job)
            self._described[info.id] = info
            return info

        return await asyncio.shield(write())  # a model that is on disk must be listed

    def all(self) -> list[ModelInfo]:
        return [self.describe(model) for model in reversed(self._described)]

    def find(self, model: str) -> ModelInfo:
        """By its id or an alias."""
        if (info := self._described.get(self.aliases.resolve(model))) is None:
            raise NotFoundError(f"no such model or alias as {quoted(model)}")
        return info

    def describe(self, model: str) -> ModelInfo:
        info = self.find(model)
        return info.model_copy(update={"aliases": self.aliases.pointing_at(info.id)})

    @contextmanager
    def answering(self, model: str) -> Iterator[ModelInfo]:
        """An alias's target stays until the call ends, even if the alias moves on and the model is then deleted."""
        info = self.find(model)
        self._calls[info.id] += info.id != model
        try:
            yield info
        finally:
            self._calls[info.id] -= info.id != model
            self._call_ended.notify()

    async def point(self, alias: str, model: str) -> Alias:
        async with self._naming:
            return await self.aliases.point(alias, self.find(model).id)

    async def roll_back(self, alias: str) -> Alias:
        async with self._naming:
            return await self.aliases.roll_back(alias)

    async def delete_alias(self, alias: str) -> None:
        async with self._naming:
            await self.aliases.delete(alias)

    def made_by(self, job: str) -> str | None:
        return next((info.id for info in self._described.values() if info.job == job), None)

    def path(self, model: str) -> Path:
        return self._folder / f"{self.find(model).id}.json"

    async def load(self, model: str) -> Model:
        path = self.path(model)
        return await asyncio.to_thread(lambda: load_model(path.read_bytes()))

    async def describe_schema(self, model: str) -> ModelSchema:
        info = self.find(model)
        return describe_schema(await self.load(info.id), info.id, info.sha256)

    async def export(self, model: str, to: ExportFormat) -> Export:
        loaded = await self.load(model)
        return await asyncio.to_thread(export_model, loaded, to)

    async def delete(self, model: str) -> None:
        model = self._unaliased(model)
        await self._call_ended.wait(lambda: not self._calls[model], _DRAIN_SECONDS)
        async with self._naming:
            path = self.path(self._unaliased(model))
            await self.aliases.forget(model)
            del self._described[model]
            await asyncio.to_thread(self._records.delete, "models", model)
        await asyncio.to_thread(path.unlink, missing_ok=True)

    def _unaliased(self, model: str) -> str:
        if (info := self.describe(model)).aliases:
            raise ConflictError(f"{info.id} has the alias {listing(info.aliases)}: point that elsewhere, or delete it")
        return info.id

    def _write(self, given: Model | bytes, job: Job | None) -> ModelInfo:
        model, content = (given, given.to_bytes()) if isinstance(given, Model) else (load_model(given), given)
        importances = model.parameters.importances()
        info = ModelInfo(
            id=new_id("model"),
            created_at=datetime.now(UTC),
            job=job.id if job else None,
            learner=model.learner,
            params=model.params,
            task=model.task,
            importances={name: one.gain for name, one in importances.items()},
            splits={name: one.splits for name, one in importances.items()},
            weights=model.parameters.top_weights(),
            bytes=len(content),
            sha256=hashlib.sha256(content).hexdigest(),
            **{name: getattr(job, name) for name in _REMEMBERED if job},
        )
        with replacing(self._folder / f"{info.id}.json") as file:
            file.write(content)
        try:
            self._records.put([("models", info.id, info)])
        except DiskFullError:
            (self._folder / f"{info.id}.json").unlink()
            raise
        return info
