"""Compiled kernels on disk, in place of numba's own cache.

numba's cache watches only a kernel's own file, raises when it cannot read or write, and has an index that processes
race to change. This one has no index. Each signature of a kernel is one file, whose name is a hash of the signature,
the versions and the CPU. The file starts with a checksum of that name, the kernel's fingerprint and the machine code.
A file that fails the check, whether stale or damaged, is compiled again and replaced.
"""

import hashlib
import logging
import os
import pickle
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

from shardfit._version import __version__
from shardfit.compute.fingerprints import fingerprint
from shardfit.util.files import is_draft, replacing

_log = logging.getLogger("shardfit.kernels")

_PACKAGE = Path(__file__).parent
_FOLDER_NAME = "shardfit-kernels"
_SUFFIX = ".nbc"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_UNUSED_SECONDS = 30 * 24 * 3600

# numba's settings that change the machine code.
_COMPILER_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUG_NRT",
    "DEBUGINFO_DEFAULT",
    "DISABLE_INTEL_SVML",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
)


class KernelCache:
    """The cache of one kernel, with the methods that numba's dispatcher calls."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    @property
    def cache_path(self) -> str:
        return str(_folders()[0])

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None if it must be compiled."""
        # The machine code calls numba's runtime. `context.refresh` would also load all that compiling needs, and SciPy.
        rtsys.initialize(context)
        name = self._file_name(signature)
        for folder in _folders():
            with suppress(Exception):  # whatever is wrong with an entry, compiling is the remedy
                content = _read_trusted(folder / name)
                checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == self._checksum(name, pickled):
                    compiled = CompileResult._rebuild(context, *pickle.loads(pickled))
                    _trace(f"data loaded from {folder / name}")
                    return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write the compiled kernel to the first folder that takes it, if any does."""
        if compiled.library.has_dynamic_globals:  # it holds addresses that are valid only in this process
            return
        name = self._file_name(signature)
        pickled = serialize.dumps(compiled._reduce())
        for folder in _folders():
            with suppress(OSError):
                _write_trusted(folder / name, self._checksum(name, pickled) + pickled)
                _trace(f"data saved to {folder / name}")
                return
        _warn_of_no_folder()

    def _file_name(self, signature: Any) -> str:
        function = self._dispatcher.py_func
        versions = [__version__, sys.version, np.__version__, numba.__version__, llvmlite.__version__]
        cpu = self._dispatcher.targetctx.codegen().magic_tuple()
        settings = [getattr(config, name, None) for name in _COMPILER_SETTINGS]
        key = fingerprint([function.__module__, function.__qualname__, signature, versions, cpu, settings])
        return f"{function.__name__}-{key[:24]}{_SUFFIX}"

    def _checksum(self, name: str, pickled: bytes) -> bytes:
        return hashlib.sha256(f"{name} {fingerprint(self._dispatcher)}".encode() + pickled).digest()


def _folders() -> list[Path]:
    """Return the folders to try, in order."""
    parents = [Path(config.CACHE_DIR or _PACKAGE / "__pycache__")]
    if (of_user := Path(user_cache_dir("numba", appauthor=False))).is_absolute():  # else the user has no home
        parents.append(of_user)
    return [parent / _FOLDER_NAME for parent in parents]


def _check_trusted(status: os.stat_result) -> None:
    """Refuse a file or folder that a stranger could have written, since loading an entry runs its code."""
    if sys.platform == "win32":  # its files have neither these owners nor these modes
        return
    owners = (os.geteuid(), 0, _PACKAGE.stat().st_uid)  # the last two could change shardfit itself
    if status.st_uid not in owners or status.st_mode & stat.S_IWOTH:
        raise PermissionError


def _read_trusted(path: Path) -> bytes:
    _check_trusted(path.parent.stat())
    with path.open("rb") as file:
        _check_trusted(os.fstat(file.fileno()))
        return file.read()


def _write_trusted(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    _check_trusted(path.parent.stat())
    _remove_unused(path.parent)
    path.unlink(missing_ok=True)  # so that the new file does not inherit an untrusted owner
    with replacing(path, durable=False) as file:  # the checksum notices what a power cut leaves
        Path(file.name).chmod(0o644)  # whatever the umask
        file.write(content)


@cache
def _remove_unused(folder: Path) -> None:
    """Delete the entries that nobody has read for a long time, such as an earlier release's. Runs once a process."""
    for path in folder.iterdir():
        with suppress(OSError):
            status = path.stat()
            is_unused = time.time() - max(status.st_atime, status.st_mtime) > _UNUSED_SECONDS
            if is_unused and (path.suffix == _SUFFIX or is_draft(path.name)):
                path.unlink()


@cache
def _warn_of_no_folder() -> None:
    _log.warning(
        "Compiled kernels cannot be saved, so each process compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder of your own that has room."
    )


def _trace(message: str) -> None:
    """Print what numba's own cache prints under NUMBA_DEBUG_CACHE=1."""
    if config.DEBUG_CACHE:
        print(f"[cache] {message}")
