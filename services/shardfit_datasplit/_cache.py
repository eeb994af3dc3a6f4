"""Parsed rows on disk: a folder for each source file and way of reading it.

A folder holds numbered chunks in the codec's Arrow form, and a manifest with their checksums. It is written
under another name and renamed when whole. Nothing is synced, since the checksums catch what a crash loses.
"""

import hashlib
import mmap
import os
import shutil
import threading
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from shardfit.formats._base import ReadSettings
from shardfit.formats._reading import Parsed
from shardfit.formats._schema import FileSummary
from shardfit.formats._sources import SourceFile
from shardfit.messages._codec import ARROW, Message, decode, encode
from shardfit.messages._rows import Rows
from shardfit_service._records import new_id

# Part of every key. Raise it when the same file would give other chunks, and old folders are rebuilt.
CACHE_VERSION = 1

_MANIFEST = "manifest"


class Manifest(Message):
    summary: FileSummary
    checksums: list[int]


class DamagedCacheError(Exception):
    """A folder is gone, or not as it was written."""


def cache_key(file: SourceFile, settings: ReadSettings) -> str:
    identity = [CACHE_VERSION, file.location, file.size, file.stamp, settings.model_dump_json(exclude_defaults=True)]
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._manifests: dict[str, Manifest] = {}
        self._verified: dict[tuple[str, int], tuple[int, ...]] = {}  # a chunk's stamp when its checksum held
        folder.mkdir(exist_ok=True)
        for draft in folder.glob("draft-*"):
            shutil.rmtree(draft, ignore_errors=True)

    def manifest(self, key: str) -> Manifest | None:
        if key not in self._manifests:
            try:
                checksum, _, content = (self._folder / key / _MANIFEST).read_bytes().partition(b"\n")
            except FileNotFoundError:
                return None
            if checksum != b"%08x" % zlib.crc32(content):
                return None
            self._manifests[key] = decode(Manifest, content)
        return self._manifests.get(key)

    def write(self, key: str, file: SourceFile, chunks: Iterable[Parsed]) -> Manifest:
        draft = self._folder / new_id("draft")
        draft.mkdir()
        try:
            manifest = None
            for number, parsed in enumerate(chunks):
                manifest = manifest or Manifest(summary=FileSummary(reading=parsed.part.reading), checksums=[])
                manifest.summary.add(parsed, file)
                content = encode(parsed.chunk.rows, ARROW)
                (draft / f"{number}.arrow").write_bytes(content)
                manifest.checksums.append(zlib.crc32(content))
            assert manifest is not None
            text = bytes(encode(manifest))
            (draft / _MANIFEST).write_bytes(b"%08x\n%b" % (zlib.crc32(text), text))
            with self._lock:
                self._remove(key)
                draft.rename(self._folder / key)
                self._manifests[key] = manifest
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return manifest

    def load(self, key: str, number: int) -> Rows:
        """Memory-mapped. A chunk's checksum is tested on first use, and again whenever its file has changed."""
        with self._lock:
            manifest = self.manifest(key)
            try:
                with (self._folder / key / f"{number}.arrow").open("rb") as file:
                    status = os.fstat(file.fileno())
                    content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            except (FileNotFoundError, ValueError):  # ValueError: it is empty
                raise DamagedCacheError from None
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if self._verified.get((key, number)) != stamp:
            if manifest is None or zlib.crc32(content) != manifest.checksums[number]:
                raise DamagedCacheError
            self._verified[key, number] = stamp
        return decode(Rows, content, ARROW)

    def remove(self, keys: Collection[str]) -> None:
        with self._lock:
            for key in keys:
                self._remove(key)

    def _remove(self, key: str) -> None:
        manifest = self._manifests.pop(key, None)
        for number in range(len(manifest.checksums) if manifest else 0):
            self._verified.pop((key, number), None)
        shutil.rmtree(self._folder / key, ignore_errors=True)
