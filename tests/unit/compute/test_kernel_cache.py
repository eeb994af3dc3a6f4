"""Each test imports tiny kernels afresh, as a new process would."""

import importlib
import os
import subprocess
import sys
import time

import pytest
from numba.core import config

from shardfit.compute import kernel_cache

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and limits")

SOURCES = {
    "tiny_constants": """
from typing import NamedTuple
import numpy as np

FACTOR = 2
OFFSET = 10
TABLE = np.array([100, 200])
UNUSED = 7

class Pair(NamedTuple):
    first: int
    second: int
""",
    "tiny_helpers": """
from numba import types
from shardfit.compute.jit import instruction, inlined, kernel
from tiny_constants import FACTOR

@inlined
def scale(x, more=0):
    return x * FACTOR + more

@kernel
def shift(x):
    return x + 1

def _emit(context, builder, signature, arguments):
    return builder.add(arguments[0], arguments[0])

@instruction(types.int64, _emit)
def double(x):
    return 2 * x
""",
    "tiny_kernels": """
import tiny_constants
from shardfit.compute.jit import kernel
from tiny_constants import TABLE
from tiny_helpers import double, scale, shift

@kernel
def combine(x, pair):
    return scale(x), shift(x), double(x), tiny_constants.OFFSET, TABLE[x], pair.first

@kernel
def square(x):
    return x * x
""",
}


class Package:
    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache" / "shardfit-kernels"
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(source)

    def edit(self, module, old, new):
        path = self.folder / f"tiny_{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def load(self):
        kernels = importlib.import_module("tiny_kernels")
        self.pair = sys.modules["tiny_constants"].Pair(first=5, second=6)
        self.modules = {name: sys.modules.pop(name) for name in SOURCES}
        return kernels

    def combine(self, kernels=None):
        """Return the result, and whether it came from the cache."""
        kernel = (kernels or self.load()).combine
        with pytest.MonkeyPatch.context() as patch:
            for name, module in self.modules.items():
                patch.setitem(sys.modules, name, module)
            return kernel(1, self.pair), bool(kernel.stats.cache_hits)

    def is_cached(self):
        """Run a kernel, check its result, and return whether it came from the cache."""
        kernel = self.load().square
        assert kernel(3) == 9
        return bool(kernel.stats.cache_hits)

    def start(self, script, **env):
        env = os.environ | {"NUMBA_CACHE_DIR": str(self.cache.parent), "HOME": str(self.folder / "home")} | env
        command = [sys.executable, "-c", f"from tiny_kernels import *\n{script}"]
        return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python's own cache misses a quick edit of the same size
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "user_cache_dir", lambda *_, **__: str(tmp_path / "home"))
    kernel_cache._warn_of_no_folder.cache_clear()
    return Package(tmp_path)


def test_an_edit_to_anything_that_a_kernel_uses_takes_effect(package):
    assert package.combine() == ((2, 2, 2, 10, 200, 5), False)
    entries = set(package.cache.iterdir())
    for module, old, new, expected in [
        ("helpers", "x * FACTOR", "-x * FACTOR", (-2, 2, 2, 10, 200, 5)),
        ("constants", "FACTOR = 2", "FACTOR = 3", (-3, 2, 2, 10, 200, 5)),
        ("helpers", "more=0", "more=9", (6, 2, 2, 10, 200, 5)),
        ("helpers", "x + 1", "x + 4", (6, 5, 2, 10, 200, 5)),
        ("helpers", "builder.add", "builder.sub", (6, 5, 0, 10, 200, 5)),
        ("constants", "OFFSET = 10", "OFFSET = 11", (6, 5, 0, 11, 200, 5)),
        ("constants", "200", "300", (6, 5, 0, 11, 300, 5)),
    ]:
        package.edit(module, old, new)
        assert package.combine() == (expected, False)
    assert set(package.cache.iterdir()) == entries

    package.edit("constants", "first: int\n    second: int", "second: int\n    first: int")
    assert package.combine() == (expected, False)


def test_an_edit_to_something_else_compiles_nothing(package):
    result, _ = package.combine()
    package.edit("constants", "UNUSED = 7", "UNUSED = 8")
    package.edit("helpers", "@inlined", "# A comment.\n@inlined")
    assert package.combine() == (result, True)


def test_a_process_that_outlives_an_upgrade_does_not_save_its_code_as_the_new_one(package):
    running = package.load()
    package.edit("constants", "FACTOR = 2", "FACTOR = 3")
    assert package.combine(running)[0][0] == 2
    assert package.combine()[0][0] == 3


@pytest.mark.parametrize(
    "name", ["numba.__version__", "llvmlite.__version__", "numba.core.config.BOUNDSCHECK", "sys.version"]
)
def test_another_version_or_setting_has_its_own_entry(package, name):
    package.is_cached()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(name, "1")
        assert not package.is_cached()
    assert package.is_cached()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:2000] + bytes([content[2000] ^ 1]) + content[2001:],
    ],
    ids=["empty", "truncated", "zeros", "flipped bit"],
)
def test_a_damaged_entry_is_replaced(package, damage):
    package.is_cached()
    (entry,) = package.cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [package.is_cached(), package.is_cached()] == [False, True]


def test_one_signature_never_gets_the_code_of_another(package):
    package.load().square(2)
    package.load().square(2.5)
    one, other = package.cache.iterdir()
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    one.write_bytes(contents[1])
    assert (package.load().square(2), package.load().square(2.5)) == (4, 6.25)


def test_kernels_run_with_no_folder_to_write_to(package, caplog):
    """A file in a folder's place stops even root."""
    (package.folder / "cache").touch()
    assert [package.is_cached(), package.is_cached()] == [False, True]
    (package.folder / "home").rename(package.folder / "moved")
    (package.folder / "home").touch()
    assert [package.is_cached(), package.is_cached()] == [False, False]
    assert caplog.text.count("Set NUMBA_CACHE_DIR") == 1


@posix_only
def test_a_folder_that_cannot_be_written_to_is_still_read(package):
    package.is_cached()
    package.cache.chmod(0o555)
    before = [(path, path.stat().st_mtime_ns) for path in (package.cache, *package.cache.iterdir())]
    assert package.is_cached()
    assert [(path, path.stat().st_mtime_ns) for path, _ in before] == before


@posix_only
@pytest.mark.parametrize("opened", ["folder", "entry"])
def test_what_anyone_can_write_is_not_loaded(package, opened):
    package.is_cached()
    (package.cache if opened == "folder" else next(package.cache.iterdir())).chmod(0o1777)
    assert [package.is_cached(), package.is_cached()] == [False, True]


@posix_only
def test_only_the_entries_of_the_user_root_and_the_installer_are_trusted():
    def status(owner):
        return os.stat_result((0o644, 0, 0, 0, owner, 0, 0, 0, 0, 0))

    for owner in (os.geteuid(), 0, kernel_cache._PACKAGE.stat().st_uid):
        kernel_cache._check_trusted(status(owner))
    with pytest.raises(PermissionError):
        kernel_cache._check_trusted(status(54321))


def test_entries_that_nobody_has_read_for_a_month_are_deleted(package):
    package.cache.mkdir(mode=0o755, parents=True)
    now, long_ago = time.time(), time.time() - 40 * 24 * 3600
    last_read = {"old.nbc": long_ago, ".0123456789ab.draft": long_ago, "read.nbc": now, "notes.txt": long_ago}
    for name, read in last_read.items():
        (package.cache / name).touch()
        os.utime(package.cache / name, (read, long_ago))
    package.is_cached()
    assert [name for name in last_read if (package.cache / name).exists()] == ["read.nbc", "notes.txt"]


@pytest.mark.system
@posix_only
def test_kernels_run_on_a_full_disk(package):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert package.start(f"{limit}; print(square(3))").communicate()[0] == "9\n"
    assert list(package.cache.iterdir()) == []


@pytest.mark.system
def test_processes_that_compile_at_once_leave_every_signature_in_the_cache(package):
    numbers = ["3", "1.5", "2j", "True"]
    scripts = [f"for x in ({', '.join(numbers[first:] + numbers[:first])}): square(x)" for first in range(4)]
    for process in [package.start(script) for script in scripts]:
        process.communicate()
        assert process.returncode == 0
    script = f"print(*map(square, ({', '.join(numbers)})), len(square.stats.cache_hits))"
    assert package.start(script).communicate()[0] == "9 2.25 (-4+0j) 1 4\n"
    assert package.start(script, NUMBA_CPU_NAME="generic").communicate()[0] == "9 2.25 (-4+0j) 1 0\n"
