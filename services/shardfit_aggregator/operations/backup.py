"""Backups: a zip of the aggregator's state folder as it was at one moment, with a manifest that gives its version."""

import asyncio
import re
import shutil
import zipfile
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from fastapi.responses import StreamingResponse
from pydantic import ConfigDict
from starlette.concurrency import iterate_in_threadpool

from shardfit._version import __version__
from shardfit.errors import ConflictError, InvalidInputError, ShardfitError, quoted
from shardfit.formats.io.expansion_limit import READING_ERRORS
from shardfit.messages.codec import Message, decode, encode
from shardfit.util.files import is_draft, replacing, sync_name
from shardfit_aggregator.stores.service import Stores
from shardfit_service.http.routing import FILE_CONTENT, from_state, make_router
from shardfit_service.storage.documents import Records

BACKUP_VERSION = 1

_DATABASE = "aggregator.sqlite"
_MANIFEST = "backup.json"
_FOLDERS = ("models", "stores", "streams")
_MEMBER = re.compile(rf"{re.escape(_DATABASE)}|({'|'.join(_FOLDERS)})/\w[\w.-]*", re.ASCII)
_DRAFT_PREFIX = "backup-"
_BLOCK_BYTES = 1 << 20


class Manifest(Message):
    model_config = ConfigDict(extra="ignore")  # so that a later version's is refused for its version

    format: Literal["shardfit-backup"] = "shardfit-backup"
    version: int
    release: str
    created_at: datetime


class _Blocks(list[bytes]):
    """A file that `zipfile` writes to, and whose content is taken out as it comes."""

    def write(self, block: bytes) -> int:
        self.append(bytes(block))
        return len(block)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        content = b"".join(self)
        self.clear()
        return content


class Backups:
    def __init__(self, state: Path, records: Records, stores: Stores) -> None:
        self._state = state
        self._records = records
        self._stores = stores
        for draft in state.glob(f"{_DRAFT_PREFIX}*"):  # left by a crash
            if draft.is_dir():
                shutil.rmtree(draft, ignore_errors=True)

    async def take(self) -> AsyncIterator[bytes]:
        """Copy the state, and return the content of a zip of that copy."""
        draft = TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=self._state)  # which is deleted once it is dropped
        folder = Path(draft.name)
        await asyncio.to_thread(self._copy_state, folder)
        for store in self._stores.all():
            if not store.settings.durable:
                with suppress(ShardfitError):  # it is lost, or has just been deleted
                    path = folder / "stores" / store.generation
                    await asyncio.to_thread(path.write_bytes, await store.snapshot())
        return iterate_in_threadpool(_zip(draft))

    def _copy_state(self, target: Path) -> None:
        """Copy the database, and link the files that it names.

        A file is written before its record and deleted after it, and what a record covers of a file never changes. So
        while no record can change, all that the copy names is there.
        """
        with self._records.copying(target / _DATABASE):
            for name in _FOLDERS:
                (target / name).mkdir()
                for path in (self._state / name).iterdir():
                    if not is_draft(path.name):
                        with suppress(FileNotFoundError):
                            _link(path, target / name / path.name)


def _link(path: Path, link: Path) -> None:
    try:
        link.hardlink_to(path)
    except OSError:  # some network file systems have no links
        shutil.copyfile(path, link)


def _zip(draft: TemporaryDirectory[str]) -> Iterator[bytes]:
    """Yield a zip of a folder in blocks, and then delete the folder."""
    blocks = _Blocks()
    with draft as folder, zipfile.ZipFile(blocks, "w") as archive:  # type: ignore[call-overload]
        manifest = Manifest(version=BACKUP_VERSION, release=__version__, created_at=datetime.now(UTC))
        archive.writestr(_MANIFEST, bytes(encode(manifest)))
        for path in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
            name = path.relative_to(folder).as_posix()
            with path.open("rb") as file, archive.open(name, "w", force_zip64=True) as member:
                while block := file.read(_BLOCK_BYTES):
                    member.write(block)
                    yield blocks.take()
    yield blocks.take()


def find_state_folder(state: Path) -> Path:
    """Return the aggregator's folder. That is `state`, unless it has the layout that `up` and `restore` make."""
    inner = state / "aggregator"
    return inner if (inner / _DATABASE).exists() and not (state / _DATABASE).exists() else state


def restore(backup: Path, state: Path) -> Manifest:
    """Unpack a backup as the aggregator's folder inside `state`, whole or not at all. Nothing is ever overwritten."""
    target = state / "aggregator"
    if (state / _DATABASE).exists() or (target.exists() and any(target.iterdir())):
        raise ConflictError(f"{quoted(str(state), 200)} already holds a cluster's state: name another folder")
    with backup.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = _read_manifest(archive)
            damaged = archive.testzip()
        except READING_ERRORS:
            raise InvalidInputError(f"{quoted(str(backup), 200)} is not a shardfit backup, or was cut short") from None
        names = [name for name in archive.namelist() if name != _MANIFEST]
        if damaged or _DATABASE not in names or not all(map(_MEMBER.fullmatch, names)):
            raise InvalidInputError(f"the backup {quoted(str(backup), 200)} is damaged")
        state.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=state) as folder:
            draft = Path(folder) / target.name
            for name in names:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(name) as member, replacing(draft / name) as unpacked:
                    shutil.copyfileobj(member, unpacked)
            Records(draft, "aggregator").close()  # which refuses the state of a later release
            if target.exists():
                target.rmdir()
            draft.rename(target)
    sync_name(target / _DATABASE)
    return manifest


def _read_manifest(archive: zipfile.ZipFile) -> Manifest:
    if _MANIFEST not in archive.namelist():
        raise zipfile.BadZipFile
    manifest = decode(Manifest, archive.read(_MANIFEST))
    if manifest.version > BACKUP_VERSION:
        raise InvalidInputError(
            f"the backup has format version {manifest.version}, and this release reads up to {BACKUP_VERSION}: "
            "upgrade shardfit"
        )
    return manifest


router = make_router("/v1", "cluster")


@router.get("/backup", response_class=StreamingResponse, responses={200: FILE_CONTENT})
async def download_backup(backups: Annotated[Backups, from_state("backups")]) -> StreamingResponse:
    """Download a consistent copy of the models, aliases, jobs, stores and streams, for `shardfit restore`."""
    headers = {"Content-Disposition": 'attachment; filename="shardfit-backup.zip"'}
    return StreamingResponse(await backups.take(), media_type="application/octet-stream", headers=headers)
