"""Parsed rows on disk: a folder for each source file and way of reading it.

A folder holds numbered chunks in the codec's Arrow form, and a manifest with their checksums. It is written
under another name and renamed when whole. Nothing is synced, since the checksums catch what a crash loses.
"""

import hashlib
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import pyarrow as pa

from shardfit.formats.chunks import PackedChunk, ReadSettings
from shardfit.formats.io.sources import SourceFile
from shardfit.formats.readers.hive_partitions import folder_cells
from shardfit.formats.reading import ParsedPart
from shardfit.formats.schema.unify import FileSummary
from shardfit.messages.codec import ARROW, Message, decode, encode
from shardfit.messages.rows import TextColumn
from shardfit.util.lru import SizedCache
from shardfit_service.storage.documents import new_id

# Part of every key. Raise it when the same file would give other chunks.
# A data set keeps the version that it was made with.
CACHE_VERSION = 3

_MANIFEST = "manifest"
# A job reads each chunk several times, so the latest are kept decoded. Their numbers stay mapped.
_DECODED_BYTES = 128 << 20
_COLUMN_BYTES, _LEVEL_BYTES = 2000, 80
_LEAST_CHUNK_BYTES = 32 << 10  # which bounds the number of maps
_MAPPED_SHARE = 1 / 8  # mapped bytes count for less, since the system can drop them

PinnedKeys = Callable[[], set[str]]  # returns the keys that must not be evicted


class Manifest(Message):
    """What one parsed file holds, and the CRC-32 of each of its chunks."""

    summary: FileSummary
    checksums: list[int]


class DamagedCacheError(Exception):
    """A folder is gone, or not as it was written."""


def cache_key(file: SourceFile, settings: ReadSettings, version: int = CACHE_VERSION) -> str:
    """Return the name of a file's cache folder: a hash of everything that its parsed rows depend on."""
    source = [file.location, file.size, file.stamp, file.header, PurePath(file.name).suffixes, folder_cells(file)]
    source += file.identify_reading()
    identity = [version, *source, settings.model_dump_json(exclude_defaults=True)]
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


@dataclass
class _CacheEntry:
    size: int
    used: float  # when, in seconds since 1970
    manifest: Manifest | None = None
    verified: dict[int, tuple[int, ...]] = field(default_factory=dict)  # a chunk's stamp when its checksum held


class Cache:
    """Parsed files by key, evicted when they exceed `max_bytes`. Any thread may call it."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self._max_bytes = max_bytes
        self._lock = threading.RLock()
        self._entries: dict[str, _CacheEntry] = {}
        self._decoded = SizedCache[PackedChunk](lambda: _DECODED_BYTES)
        folder.mkdir(exist_ok=True)
        for path in filter(Path.is_dir, folder.iterdir()):
            if path.name.startswith("draft-"):
                shutil.rmtree(path, ignore_errors=True)
            elif re.fullmatch("[0-9a-f]{32}", path.name):
                size = sum(one.stat().st_size for one in path.iterdir())
                self._entries[path.name] = _CacheEntry(size, path.stat().st_mtime)

    def manifest(self, key: str) -> Manifest | None:
        """Return a key's manifest, or None if it is absent or damaged. This counts as a use of the entry."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            entry.used = time.time()
            if entry.manifest is None:
                with suppress(FileNotFoundError):
                    checksum, _, content = (self.folder / key / _MANIFEST).read_bytes().partition(b"\n")
                    entry.manifest = decode(Manifest, content) if checksum == b"%08x" % zlib.crc32(content) else None
            return entry.manifest

    def write(self, key: str, file: SourceFile, chunks: Iterable[ParsedPart], pinned: PinnedKeys) -> Manifest:
        """Store a file's chunks under `key`, evicting other entries as they come, and return the manifest."""
        entry = _CacheEntry(size=0, used=0)
        draft = self.folder / new_id("draft")
        draft.mkdir()
        try:
            for number, parsed in enumerate(chunks):
                entry.manifest = entry.manifest or Manifest(
                    summary=FileSummary(reading=parsed.part.reading), checksums=[]
                )
                entry.manifest.summary.add(parsed.chunk, file)
                content = encode(parsed.chunk.pack(), ARROW)
                entry.size += len(content)
                self._make_room(entry.size, pinned)
                chunk = draft / f"{number}.arrow"
                chunk.write_bytes(content)
                entry.manifest.checksums.append(zlib.crc32(content))
                entry.verified[number] = _stamp(chunk.stat())
            assert entry.manifest is not None
            text = bytes(encode(entry.manifest))
            entry.size += (draft / _MANIFEST).write_bytes(b"%08x\n%b" % (zlib.crc32(text), text))
            with self._lock:
                self.remove([key])
                draft.rename(self.folder / key)
                entry.used = time.time()
                self._entries[key] = entry
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return entry.manifest

    def load(self, key: str, number: int) -> tuple[PackedChunk, Manifest]:
        """Return a chunk, memory-mapped, and its entry's manifest, or raise DamagedCacheError.

        Its checksum is tested after a restart, and whenever its file has changed.
        """
        with self._lock:
            manifest = self.manifest(key)
            if manifest is None or number >= len(manifest.checksums):
                raise DamagedCacheError
            verified = self._entries[key].verified
            path = self.folder / key / f"{number}.arrow"
            try:
                stamp = _stamp(path.stat())
                if chunk := self._decoded.get((key, number, stamp)):
                    return chunk, manifest
                with pa.memory_map(str(path)) as file:  # unlike Python's own map, it then holds no descriptor
                    content = memoryview(file.read_buffer())
            except FileNotFoundError:
                raise DamagedCacheError from None
        if verified.get(number) != stamp:
            if zlib.crc32(content) != manifest.checksums[number]:
                raise DamagedCacheError
            verified[number] = stamp
        chunk = decode(PackedChunk, content, ARROW)
        with self._lock:
            if self.has(key):
                self._decoded.add((key, number, stamp), chunk, _count_decoded_bytes(chunk, len(content)))
        return chunk, manifest

    def has(self, key: str) -> bool:
        return key in self._entries

    def count_bytes(self) -> int:
        return sum(entry.size for entry in list(self._entries.values()))

    def remove(self, keys: Collection[str]) -> None:
        with self._lock:
            for key in keys:
                if self._entries.pop(key, None):
                    self._decoded.clear()  # whose maps would keep the files' space in use
                shutil.rmtree(self.folder / key, ignore_errors=True)

    def _make_room(self, incoming: int, pinned: PinnedKeys) -> None:
        """Evict the least recently used entries until `incoming` bytes fit. Pinned ones stay, even past the limit."""
        with self._lock:
            excess = incoming + self.count_bytes() - self._max_bytes
            if excess > 0:
                for key in sorted(self._entries.keys() - pinned(), key=lambda key: self._entries[key].used):
                    excess -= self._entries[key].size
                    self.remove([key])
                    if excess <= 0:
                        return


def _count_decoded_bytes(chunk: PackedChunk, mapped: int) -> int:
    levels = sum(len(column.levels) for column in chunk.columns.values() if isinstance(column, TextColumn))
    size = _COLUMN_BYTES * len(chunk.columns) + _LEVEL_BYTES * levels + int(_MAPPED_SHARE * mapped)
    return max(size, _LEAST_CHUNK_BYTES)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
