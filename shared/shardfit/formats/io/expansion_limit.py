"""The limit on how far packed data may expand, and the errors of reading and unpacking it."""

import tarfile
import zipfile
import zlib
from contextlib import suppress

import pyarrow as pa

from shardfit.errors import TooLargeError

READING_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    pa.ArrowException,
    EOFError,
    ImportError,
    NotImplementedError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
with suppress(ImportError):  # Python can be built without it
    import lzma

    READING_ERRORS += (lzma.LZMAError,)

MAX_EXPANSION = 500
ALWAYS_UNPACKED = 64 << 20


def check_expansion(unpacked: int, packed: int, advice: str = "unpack it first") -> None:
    """Refuse data whose unpacked size in bytes is past the limit for its packed size."""
    if unpacked > max(ALWAYS_UNPACKED, MAX_EXPANSION * packed):
        raise TooLargeError(f"it unpacks to over {MAX_EXPANSION:,} times its size: {advice}")
