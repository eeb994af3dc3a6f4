"""A file's bytes, unpacked, and its text as UTF-8."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa

from shardfit._errors import InvalidInputError, TooLargeError
from shardfit.formats._sources import SourceFile

_SIGNATURES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}
_MAX_EXPANSION = 500
_ALWAYS_UNPACKED = 64 << 20


@dataclass
class Stream:
    compression: str | None
    name: str  # of the content: a zip's member, or the file without its ending for compression
    _file: IO[bytes]
    _content: IO[bytes]
    _unpacked: int = 0

    def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        data = self._content.read(size)
        self._unpacked += len(data)
        if self.compression and self._unpacked > max(_ALWAYS_UNPACKED, _MAX_EXPANSION * self.consumed()):
            raise TooLargeError(f"it unpacks to over {_MAX_EXPANSION:,} times its size: unpack it first")
        return data

    def consumed(self) -> int:
        """Bytes of the file so far, as it is stored."""
        return self._file.tell()


@contextmanager
def open_stream(file: SourceFile, encoding: str = "utf-8") -> Iterator[Stream]:
    with ExitStack() as stack:
        raw = stack.enter_context(file.open())
        head = raw.read(10)
        raw.seek(0)
        compression = next((name for start, name in _SIGNATURES.items() if head.startswith(start)), None)
        if compression == "bz2" and head[4:] not in (b"1AY&SY", b"\x17rE8P\x90"):  # text can begin with BZh
            compression = None
        content: IO[bytes] = raw
        name = file.name
        if compression == "zip":
            archive = stack.enter_context(zipfile.ZipFile(raw))
            name = _only_member(archive)
            content = stack.enter_context(archive.open(name))
        elif compression:
            content = pa.CompressedInputStream(pa.PythonFile(raw, "r"), compression)
            name = name.removesuffix(".gz").removesuffix(".bz2").removesuffix(".zst")
        if encoding != "utf-8":
            content = pa.transcoding_input_stream(pa.input_stream(content), encoding, "utf-8")
        yield Stream(compression, name, raw, content)


def _only_member(archive: zipfile.ZipFile) -> str:
    if "[Content_Types].xml" in archive.namelist() or "mimetype" in archive.namelist():
        raise InvalidInputError("it is a workbook or a document: save the sheet as CSV")
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")  # macOS adds these
    ]
    if len(members) != 1:
        raise InvalidInputError(f"the zip holds {len(members)} files: it must hold one")
    if members[0].flag_bits & 1:
        raise InvalidInputError("the zip is encrypted: unpack it first")
    return members[0].filename
