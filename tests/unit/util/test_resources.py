"""A container's limits are read from files laid out as Linux has them."""

import os

import pytest

from shardfit.util import resources

GIB = 1 << 30
V1 = "4:memory:{0}\n3:cpu,cpuacct:{0}\n2:cpuset:/\n1:name=systemd:/\n0::/"


def v1_files(folder, quota, memory):
    cpu = {f"cpu/{folder}cpu.cfs_quota_us": quota, f"cpu/{folder}cpu.cfs_period_us": 100_000}
    return cpu | {f"memory/{folder}memory.limit_in_bytes": memory}


CASES = {
    "no cgroups": (None, {}, 64, 256),
    "v2 without limits": ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 256),
    "v2 container": ("0::/", {"cpu.max": "400000 100000", "memory.max": 2 * GIB}, 4, 2),
    "v2 part of a core": ("0::/", {"cpu.max": "20000 100000"}, 1, 256),
    "v2 limit above the machine": ("0::/", {"cpu.max": "9900000 100000", "memory.max": 999 * GIB}, 64, 256),
    "v2 limit on a parent": (
        "0::/pod/a:b",
        {"pod/a:b/cpu.max": "800000 100000", "pod/cpu.max": "125000 50000", "pod/memory.max": GIB, "cpu.max": "max 1"},
        3,
        1,
    ),
    "v1 without limits": (V1.format("/"), v1_files("", -1, 9223372036854771712), 64, 256),
    "v1 on the host": (V1.format("/jobs/7"), v1_files("jobs/7/", 200_000, 3 * GIB), 2, 3),
    "v1 with its own group as the root": (V1.format("/docker/abc"), v1_files("", 150_000, 4 * GIB), 2, 4),
}


@pytest.mark.parametrize(("groups", "files", "cores", "gibibytes"), CASES.values(), ids=CASES)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, groups, files, cores, gibibytes):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    if groups:
        (tmp_path / "own").write_text(groups + "\n")
    monkeypatch.setattr(resources, "_read_core_quotas", resources._read_core_quotas.__wrapped__)  # without its cache
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_GROUPS_ROOT", tmp_path)
    monkeypatch.setattr(resources, "machine_memory_bytes", lambda: 256 * GIB)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    assert (resources.count_cores(), resources.count_memory_bytes()) == (cores, gibibytes * GIB)
