"""Unpacks a compressed file as it is read, and converts its text to UTF-8."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, cast

import pyarrow as pa

from shardfit.errors import InvalidInputError, listing
from shardfit.formats.io.expansion_limit import check_expansion
from shardfit.formats.io.sources import SourceFile

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh.(1AY&SY|\x17rE8P\x90)",  # text can begin with BZh
    "zstd": rb"\x28\xb5\x2f\xfd|P\*M\x18",  # pzstd begins with a skippable frame
    "xz": rb"\xfd7zXZ\0",
    "lz4": rb"\x04\x22M\x18",
    "zip": rb"PK\x03\x04|PK\x05\x06",
}
_ENDING = re.compile(r"\.(gz|bz2|zst|xz|lz4)$")


@dataclass
class UnpackedStream:
    """A file's content after unpacking, which also knows how much of the stored file has been read."""

    compression: str | None
    name: str  # of the content: a zip's member, or the file without its ending for compression
    _file: IO[bytes]
    _content: IO[bytes]
    _unpacked: int = 0

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer only at the end."""
        data = self._content.read(size)
        self._unpacked += len(data)
        if self.compression:
            check_expansion(self._unpacked, self.consumed())
        return data

    def consumed(self) -> int:
        """Return how many bytes of the stored, still packed, file have been read."""
        return self._file.tell()


def compression_of(start: bytes) -> str | None:
    """Return the name of the packing that a file's first bytes show, if any."""
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)


@contextmanager
def open_stream(file: SourceFile, encoding: str = "utf-8") -> Iterator[UnpackedStream]:
    """Open a file's content. Its first bytes, not its name, decide how it is unpacked."""
    with ExitStack() as stack:
        raw = stack.enter_context(file.open())
        compression = compression_of(raw.read(10))
        raw.seek(0)
        content: IO[bytes] = raw
        name = file.name
        if compression == "zip":
            archive = stack.enter_context(zipfile.ZipFile(raw))
            name = _only_member(archive)
            content = stack.enter_context(archive.open(name))
        elif compression == "xz":  # which Arrow lacks
            import lzma

            content = cast(IO[bytes], stack.enter_context(lzma.LZMAFile(raw)))
        elif compression:
            content = pa.CompressedInputStream(pa.PythonFile(raw, "r"), compression)
        if compression not in (None, "zip"):
            name = _ENDING.sub("", name)
        if encoding != "utf-8":
            content = pa.transcoding_input_stream(pa.input_stream(content), encoding, "utf-8")
        yield UnpackedStream(compression, name, raw, content)


def _only_member(archive: zipfile.ZipFile) -> str:
    """Return the name of the one file in a zip, or refuse a zip that has more or none."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")  # macOS adds these
    ]
    if len(members) != 1:
        names = listing([member.filename for member in members], 4)
        advice = f": choose from {names} with zip://NAME::ARCHIVE, where NAME may be a glob" if members else ""
        raise InvalidInputError(f"the zip holds {len(members)} files{advice}")
    if members[0].flag_bits & 1:
        raise InvalidInputError("the zip is encrypted: unpack it first")
    return members[0].filename
