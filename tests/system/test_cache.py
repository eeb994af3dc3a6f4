"""datasplit's cache of parsed rows, through damage, eviction and kills of its process."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import wait_for


@pytest.fixture
def cluster(processes):
    processes.start(workers=0)
    return processes


def write_numbers(path, numbers):
    path.write_text("n,y\n" + "".join(f"{number},1\n" for number in numbers))
    return path


def numbers_in(cluster, dataset):
    url = f"/v1/datasets/{dataset['id']}/parts/0?of=1&column=n&limit=10000000"
    return cluster.http.get(url).raise_for_status().json()["columns"]["n"]["values"]


def cached_chunks(cluster):
    return sorted((cluster.folder / "datasplit/cache").glob("*/*.arrow"))


def restart(cluster):
    cluster.datasplit.kill()
    cluster.datasplit.wait()
    cluster.start_datasplit()
    wait_for(lambda: cluster.http.get("/v1/datasets").is_success, "datasplit")


def test_only_new_or_changed_files_are_parsed(cluster):
    monday = write_numbers(cluster.data / "1.csv", [1, 2])
    assert [cluster.register(cluster.data)["parsed_files"] for _ in range(2)] == [1, 0]
    write_numbers(cluster.data / "2.csv", [3])
    both = cluster.register(cluster.data)
    assert (both["parsed_files"], numbers_in(cluster, both)) == (1, [1, 2, 3])

    before = monday.stat()
    os.utime(write_numbers(monday, [8, 9]), ns=(before.st_atime_ns, before.st_mtime_ns))
    rewritten = cluster.register(cluster.data)
    assert (rewritten["parsed_files"], numbers_in(cluster, rewritten)) == (1, [8, 9, 3])
    assert numbers_in(cluster, both) == [1, 2, 3]
    assert cluster.register(cluster.data, options={"missing": ["9"]})["columns"][0]["missing"] == 1
    assert cluster.register(cluster.data, refresh=True)["parsed_files"] == 2

    restart(cluster)
    assert cluster.register(cluster.data)["parsed_files"] == 0
    monday.unlink()
    assert numbers_in(cluster, rewritten) == [8, 9, 3]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_damage_is_noticed_and_rebuilt(cluster):
    source = write_numbers(cluster.data / "rows.csv", range(5000))
    dataset = cluster.register(source)
    (chunk,) = cached_chunks(cluster)
    for damage in (flip_a_byte, lambda path: path.write_bytes(b""), os.unlink):
        damage(chunk)
        assert numbers_in(cluster, dataset) == list(range(5000))
    flip_a_byte(chunk.with_name("manifest"))
    restart(cluster)
    assert numbers_in(cluster, dataset) == list(range(5000))

    flip_a_byte(chunk)
    write_numbers(source, range(10))
    refusal = cluster.http.get(f"/v1/datasets/{dataset['id']}/shards/0")
    assert (refusal.status_code, "has changed" in refusal.json()["detail"]) == (409, True)


@pytest.mark.system
def test_a_writer_killed_between_chunks_leaves_no_shorter_data_set(cluster):
    source = cluster.data / "rows.csv"
    source.write_text("n,y\n" + ("1,2\n" * 100_000 + ",\n") * 30)  # blank rows take the slow parser
    dataset = cluster.http.post("/v1/datasets", json={"sources": [str(source)]}).json()
    assert dataset["state"] == "reading"
    wait_for(lambda: cached_chunks(cluster), "the first chunk")
    cluster.datasplit.kill()
    assert all(chunk.parent.name.startswith("draft") for chunk in cached_chunks(cluster))
    restart(cluster)
    assert cluster.await_dataset(dataset["id"])["rows"] == 3_000_000
    assert len({chunk.parent for chunk in cached_chunks(cluster)}) == 1


def test_two_readers_at_once_parse_a_file_once(cluster):
    source = write_numbers(cluster.data / "rows.csv", range(1_000_000))
    with ThreadPoolExecutor() as pool:
        datasets = list(pool.map(cluster.register, [source] * 2))
    assert sorted(dataset["parsed_files"] for dataset in datasets) == [0, 1]
    assert [dataset["rows"] for dataset in datasets] == [1_000_000] * 2


@pytest.mark.system
def test_eviction_keeps_to_the_limit_and_loses_no_upload(processes):
    processes.start(workers=0, env={"SHARDFIT_MAX_CACHE_BYTES": "200000"})
    numbers = [list(range(first, first + 5000)) for first in range(5)]
    datasets = [{"id": processes.upload(write_numbers(processes.folder / "rows.csv", one))} for one in numbers]
    assert 0 < len(cached_chunks(processes)) < 5
    assert [numbers_in(processes, dataset) for dataset in datasets] == numbers
    assert sum(chunk.stat().st_size for chunk in cached_chunks(processes)) <= 200_000
