"""Gives scoring jobs their rows, and stores their results.

Only datasplit reaches the storage, so workers need no keys and no shared disk.
"""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from shardfit.errors import ConflictError, NotFoundError, quoted
from shardfit.formats.io.destinations import Folder, writing
from shardfit.formats.io.locations import as_path_or_uri
from shardfit.messages.codec import Message, decode, omitted
from shardfit.messages.datasplits import RecordCopy
from shardfit.messages.jobs import TableFormat
from shardfit.scoring.protocol import ScoringChunk, ScoringRows, ScoringSpec, cut_parts, dataset_of, name_part
from shardfit.util.files import is_draft
from shardfit_datasplit.access import Access
from shardfit_datasplit.catalog import Catalog
from shardfit_datasplit.ledger import Stage
from shardfit_service.settings import DatasplitSettings

_SUCCESS = "_SUCCESS"


class _ScoringRecord(Message):
    job: str
    out: str | None
    """The user's folder or prefix for the result. Without it, the parts are in the state folder."""
    format: TableFormat
    is_whole: bool = omitted(False)
    """Whether the result has one part."""
    parts: list[str] | None = None
    """The names of the parts, once all are written."""


class ScoringIO:
    def __init__(self, settings: DatasplitSettings, catalog: Catalog) -> None:
        self._ledger = catalog.ledger
        self._catalog = catalog
        self._access = Access(settings.allow_write, writes=True)
        self._results = settings.state / "results"
        self._scorings = {one.job: one for one in self._ledger.load("scorings", _ScoringRecord, lambda one: one.job)}
        self._changing = asyncio.Lock()

    async def open(self, job: str, spec: ScoringSpec) -> None:
        """Claim a job's output folder, and start reading its rows. It is safe to repeat."""
        async with self._changing:
            if job not in self._scorings:
                out = spec.request.out and await asyncio.to_thread(self._claim, spec.request.out)
                is_whole = spec.request.analyze is not None
                await self._save(
                    _ScoringRecord(job=job, out=out, format=spec.request.format, is_whole=is_whole), Stage.ADDED
                )
            if self._scorings[job].parts is None:
                await self._catalog.register_for_scoring(dataset_of(job), spec.request, spec.intake)

    async def await_rows(self, job: str, seconds: float) -> ScoringRows:
        """Wait up to `seconds` for a job's rows to be read. Return its data set, and each chunk's rows if ready."""
        dataset = await self._catalog.wait(dataset_of(job), seconds)
        if dataset.state != "ready":
            return ScoringRows(dataset=dataset, chunk_rows=[])
        chunks = await asyncio.to_thread(self._catalog.find(dataset.id).chunks)
        return ScoringRows(dataset=dataset, chunk_rows=chunks.counts)

    def read(self, job: str, chunk: int) -> ScoringChunk:
        return self._catalog.find(dataset_of(job)).chunks().pack(chunk)

    async def write(self, job: str, part: int, content: AsyncIterator[bytes]) -> None:
        """Store one part of a job's result, unless the job has already finished."""
        scoring = self._find(job)
        names = await asyncio.to_thread(self._name_parts, scoring)
        if part >= len(names):
            raise NotFoundError(f"the job has no part {part}")
        self._results.mkdir(exist_ok=True)
        with TemporaryFile(dir=self._results) as spool:  # so that a worker that stalls holds no thread
            async for piece in content:
                await asyncio.to_thread(spool.write, piece)
            if self._find(job).parts is None:
                await asyncio.to_thread(self._put, scoring, names[part], spool)
        if job not in self._scorings:  # it was cancelled meanwhile
            await asyncio.to_thread(self._folder(scoring).remove, [names[part]])

    async def finish(self, job: str) -> None:
        """Mark a job's result as whole, and drop its cached rows. It is safe to repeat."""
        async with self._changing:
            scoring = self._find(job)
            if scoring.parts is None:
                names = await asyncio.to_thread(self._mark_complete, scoring)
                await self._save(scoring.model_copy(update={"parts": names}), Stage.COMPLETED)
            await self._forget_rows(job)

    async def delete(self, job: str) -> None:
        """Forget a job and delete its result. A whole result in a user's folder stays."""
        async with self._changing:
            if scoring := self._scorings.pop(job, None):
                try:
                    await asyncio.to_thread(self._erase, scoring)
                finally:
                    await asyncio.to_thread(self._ledger.change, "scorings", job, None, Stage.DELETED)
            await self._forget_rows(job)

    async def adopt(self, job: str, copy: RecordCopy) -> None:
        """Take another datasplit's record of a job, if it is newer than this one's."""
        scoring = None if copy.document is None else decode(_ScoringRecord, copy.document.encode())
        if await asyncio.to_thread(self._ledger.adopt, "scorings", job, scoring, copy.version):
            if scoring:
                self._scorings[job] = scoring
            elif self._scorings.pop(job, None):
                await asyncio.to_thread(shutil.rmtree, self._results / job, ignore_errors=True)

    def locate(self, job: str, name: str) -> Path:
        """Return the path of a finished job's part in the state folder."""
        scoring = self._find(job)
        if scoring.out:
            raise ConflictError(f"job {job} writes its parts to {quoted(scoring.out, 200)}")
        if scoring.parts is None:
            raise ConflictError(f"job {job} has not finished")
        if name not in scoring.parts:
            raise NotFoundError(f"job {job} has no part {quoted(name)}: its `output` lists them")
        path = self._results / job / name
        if not path.is_file():
            raise NotFoundError(f"the parts of job {job} are gone, or are on a datasplit that is away")
        return path

    def _find(self, job: str) -> _ScoringRecord:
        if job not in self._scorings:
            raise NotFoundError(f"no scoring job called {quoted(job)} is running or has succeeded")
        return self._scorings[job]

    def _claim(self, out: str) -> str:
        """Create an output folder that is allowed, empty and not another job's, and return its location."""
        place = as_path_or_uri(out)
        self._access.permit(place.replace("\0", ""))
        folder = Folder(place)
        for other in list(self._scorings.values()):
            if other.out == folder.place and other.parts is None:
                raise ConflictError(f"job {other.job} is writing to {quoted(out, 200)}")
        folder.make()
        if folder.names():
            raise ConflictError(f"{quoted(out, 200)} is not empty, and nothing is overwritten: name a new folder")
        return folder.place

    def _folder(self, scoring: _ScoringRecord) -> Folder:
        if scoring.out:
            self._access.permit(scoring.out)
        return Folder(scoring.out or str(self._results / scoring.job))

    def _name_parts(self, scoring: _ScoringRecord) -> list[str]:
        parts = len(cut_parts(self._catalog.find(dataset_of(scoring.job)).chunks().counts, scoring.is_whole))
        return [name_part(part, parts, scoring.format) for part in range(parts)]

    def _put(self, scoring: _ScoringRecord, name: str, content: IO[bytes]) -> None:
        folder = self._folder(scoring)
        folder.make()
        content.seek(0)
        with writing(folder.locate(name)) as file:
            shutil.copyfileobj(content, file)

    def _mark_complete(self, scoring: _ScoringRecord) -> list[str]:
        """Check that every part is there, write the `_SUCCESS` file, and return the parts' names."""
        folder = self._folder(scoring)
        names = self._name_parts(scoring)
        folder.make()  # another datasplit may have taken all the parts
        present = set(folder.names())
        if lacking := [part for part, name in enumerate(names) if name not in present]:
            raise ConflictError(f"{names[lacking[0]]} was deleted while the job ran", wanted=lacking)
        folder.remove([name for name in present if is_draft(name)])  # which a crash left
        with writing(folder.locate(_SUCCESS)):
            return names

    def _erase(self, scoring: _ScoringRecord) -> None:
        if scoring.out is None:
            shutil.rmtree(self._results / scoring.job, ignore_errors=True)
        elif scoring.parts is None:
            folder = self._folder(scoring)
            own = re.compile(rf"part-\d+\.{scoring.format}|{_SUCCESS}")
            folder.remove([name for name in folder.names() if own.fullmatch(name) or is_draft(name)])

    async def _save(self, scoring: _ScoringRecord, stage: Stage) -> None:
        await asyncio.to_thread(self._ledger.change, "scorings", scoring.job, scoring, stage)
        self._scorings[scoring.job] = scoring

    async def _forget_rows(self, job: str) -> None:
        with suppress(NotFoundError):
            await self._catalog.delete(dataset_of(job))
