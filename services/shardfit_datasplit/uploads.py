"""Keeps uploaded files. Each is the only copy there is, so it lives as long as a data set uses it."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path

from shardfit.errors import NotFoundError, quoted
from shardfit.formats.io.sources import REVISION, SourceFile
from shardfit.messages.codec import Message, validate
from shardfit.messages.datasets import CellKind, ReadOptions, Upload, parse_kinds
from shardfit.util.files import sync_file, sync_name
from shardfit_service.storage.documents import Records, new_id

SCHEME = "upload:"

_UNUSED_SECONDS = 24 * 3600
_WRITE_BYTES = 1 << 20


class _UploadRecord(Message):
    id: str
    name: str
    size: int
    time: float
    folder_kinds: dict[str, CellKind] = {}


class Uploads:
    def __init__(self, folder: Path, records: Records) -> None:
        self._folder = folder
        self._records = records
        self._stored = {upload.id: upload for upload in records.all("uploads", _UploadRecord)}
        folder.mkdir(exist_ok=True)
        for path in folder.glob("file-*"):
            if path.name not in self._stored:  # cut short by a crash
                path.unlink()

    async def receive(self, name: str, content: AsyncIterator[bytes], folder_kinds: Sequence[str] = ()) -> Upload:
        """Store a file. `folder_kinds` are COLUMN=KIND pairs, from a client that has seen all of the folder."""
        kinds = validate(ReadOptions, {"kinds": parse_kinds(list(folder_kinds))}).kinds
        path = self._folder / new_id("file")
        try:
            with path.open("xb", buffering=_WRITE_BYTES) as file:
                async for piece in content:
                    await asyncio.to_thread(file.write, piece)
                await asyncio.to_thread(file.flush)
                await asyncio.to_thread(sync_file, file.fileno())
                stored = _UploadRecord(id=path.name, name=name, size=file.tell(), time=time.time(), folder_kinds=kinds)
            await asyncio.to_thread(sync_name, path)
            await asyncio.to_thread(self._records.put, [("uploads", stored.id, stored)])
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        self._stored[stored.id] = stored
        return Upload(source=SCHEME + stored.id, bytes=stored.size)

    def find(self, source: str) -> SourceFile:
        """Return the file that a source of the form `upload:ID` names. Use `locate` before opening it."""
        stored = self._stored.get(source.removeprefix(SCHEME))
        if stored is None:
            raise NotFoundError(f"no such upload as {quoted(source)}")
        return SourceFile(
            location=SCHEME + stored.id,
            name=stored.name,
            size=stored.size,
            stamp="",
            revision=REVISION,
            folder_kinds={**stored.folder_kinds},
        )

    def has(self, source: str) -> bool:
        return source.removeprefix(SCHEME) in self._stored

    def locate(self, file: SourceFile) -> SourceFile:
        """Return an upload with its path as its location.

        Records hold only `upload:ID`, so the state folder can move.
        """
        return file.model_copy(update={"location": str(self._folder / file.location.removeprefix(SCHEME))})

    def sweep(self, in_use: Collection[str], released: Collection[str]) -> None:
        """Delete the uploads that are not `in_use`, if they have just been `released` or are over a day old."""
        for stored in list(self._stored.values()):
            source = SCHEME + stored.id
            if source not in in_use and (source in released or time.time() - stored.time > _UNUSED_SECONDS):
                self._records.delete("uploads", stored.id)
                self._stored.pop(stored.id, None)
                (self._folder / stored.id).unlink(missing_ok=True)
