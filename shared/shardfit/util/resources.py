"""The cores and the memory that this process may use, within the limits of any container that it runs in."""

import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS_ROOT = Path("/sys/fs/cgroup")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_ASSUMED_MEMORY_BYTES = 8 << 30  # on Windows, which has no sysconf


def machine_id() -> str:
    """Return a name that all processes on this machine share, even across Linux's containers."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else platform.node()


def machine_cores() -> int:
    return os.cpu_count() or 1


def machine_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _ASSUMED_MEMORY_BYTES


def count_cores() -> int:
    """Return the number of cores that this process may use. A quota of part of a core counts as a whole one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine_cores()
    return min([cores, *_read_core_quotas()])


def count_memory_bytes() -> int:
    """Return the memory that this process may use."""
    limits = [*_read_limits("memory", "memory.max"), *_read_limits("memory", "memory.limit_in_bytes")]
    return min([machine_memory_bytes(), *(limit for (limit,) in limits)])


@cache  # every prediction counts the cores
def _read_core_quotas() -> list[int]:
    quotas = [*_read_limits("cpu", "cpu.max"), *_read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [math.ceil(quota / period) for quota, period in quotas]


def _read_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each control group that has them and sets a limit."""
    for folder in _control_groups(controller):
        with suppress(OSError):
            words = [word for name in names for word in (folder / name).read_text().split()]
            if words and words[0].isdigit():  # no limit is "max" in version 2, and -1 in version 1
                yield [*map(int, words)]


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and of all above it, in either version of cgroups.

    Some may not exist, since a container can have its own group mounted as the root.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _GROUPS_ROOT / controller if controllers else _GROUPS_ROOT
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / folder for folder in (group, *group.parents))
