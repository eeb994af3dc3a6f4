"""Writing a file so that it is whole or not there."""

import errno
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

if sys.platform == "darwin":
    import fcntl

# The folder cannot be opened for reading, or its file system does not sync folders.
_CANNOT_SYNC = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP)


def is_draft(name: str) -> bool:
    """Return whether a file's name is that of one of `replacing`'s temporary files."""
    return re.fullmatch(r"\.[0-9a-f]{12}\.draft", name) is not None


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path`, with its permissions, once the block ends.

    An error in writing leaves `path` as it was. If `durable`, the new file then survives a power cut.
    """
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    old = path.stat() if path.exists() else None
    draft = path.with_name(f".{secrets.token_hex(6)}.draft")
    try:
        # Private from the start, since whoever opens a file can go on reading it after its mode has changed.
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                _copy_permissions(old, file.fileno())
            yield file
            file.flush()
            if durable:
                sync_file(file.fileno())
        draft.replace(path)
        if durable:
            sync_name(path)
    except OSError as error:
        if str(error.filename) == str(draft):  # the user knows nothing of the draft
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def sync_file(descriptor: int) -> None:
    """Wait until an open file's content is on disk."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        with suppress(OSError):  # network file systems lack this call
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_name(path: Path) -> None:
    """Wait until a new or renamed file's entry in its folder is on disk."""
    try:
        # Windows cannot open a folder. There, flushing the file also flushes its name.
        descriptor = os.open(path, os.O_RDWR) if sys.platform == "win32" else os.open(path.parent, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    """Give an open file the group, owner and mode of another, as far as the user and the file system may."""
    if sys.platform == "win32":  # a file there inherits its folder's permissions
        return
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    with suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)
