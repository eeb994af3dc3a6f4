"""The models that the aggregator keeps: a file each, and a description."""

import asyncio
import hashlib
from datetime import UTC, datetime
from pathlib import Path

from shardfit._errors import DiskFullError, NotFoundError, quoted
from shardfit._files import replacing
from shardfit.learners._base import Export
from shardfit.learners._model import Model
from shardfit.messages._models import ExportFormat, ModelInfo
from shardfit_service._records import Records, new_id

MAX_MODEL_BYTES = 1 << 30


class Models:
    def __init__(self, folder: Path, records: Records) -> None:
        self._folder = folder
        self._records = records
        self._described = {info.id: info for info in records.all("models", ModelInfo)}
        folder.mkdir(exist_ok=True)

    async def add(self, model: Model | bytes, job: str | None = None) -> ModelInfo:
        async def write() -> ModelInfo:
            info = await asyncio.to_thread(self._write, model, job)
            self._described[info.id] = info
            return info

        return await asyncio.shield(write())  # a model that is on disk must be listed

    def all(self) -> list[ModelInfo]:
        return list(reversed(self._described.values()))

    def find(self, model: str) -> ModelInfo:
        if model not in self._described:
            raise NotFoundError(f"no such model as {quoted(model)}")
        return self._described[model]

    def made_by(self, job: str) -> str | None:
        return next((info.id for info in self._described.values() if info.job == job), None)

    def path(self, model: str) -> Path:
        return self._folder / f"{self.find(model).id}.json"

    async def load(self, model: str) -> Model:
        path = self.path(model)
        return await asyncio.to_thread(lambda: Model.from_bytes(path.read_bytes()))

    async def export(self, model: str, to: ExportFormat) -> Export:
        loaded = await self.load(model)
        return await asyncio.to_thread(loaded.parameters.export, loaded.task, to)

    async def delete(self, model: str) -> None:
        path = self.path(model)
        del self._described[model]
        await asyncio.to_thread(self._records.delete, "models", model)
        await asyncio.to_thread(path.unlink, missing_ok=True)

    def _write(self, given: Model | bytes, job: str | None) -> ModelInfo:
        model, content = (given, given.to_bytes()) if isinstance(given, Model) else (Model.from_bytes(given), given)
        importances = model.parameters.importances()
        info = ModelInfo(
            id=new_id("model"),
            created_at=datetime.now(UTC),
            job=job,
            learner=model.learner,
            params=model.params,
            task=model.task,
            importances={name: one.gain for name, one in importances.items()},
            splits={name: one.splits for name, one in importances.items()},
            weights=model.parameters.top_weights(),
            bytes=len(content),
            sha256=hashlib.sha256(content).hexdigest(),
        )
        with replacing(self._folder / f"{info.id}.json") as file:
            file.write(content)
        try:
            self._records.put([("models", info.id, info)])
        except DiskFullError:
            (self._folder / f"{info.id}.json").unlink()
            raise
        return info
