import errno
import mmap

import numpy as np
import pytest

from shardfit.errors import DiskFullError
from shardfit_worker import shard_storage
from shardfit_worker.shard_storage import SpillBuffer


def bins(size):
    return np.arange(size).astype(np.uint8)


def test_a_shard_beyond_half_the_budget_goes_wholly_to_disk_and_reads_the_same(tmp_path):
    buffer = SpillBuffer(2000, tmp_path)
    first = buffer.keep([bins(900)])
    given = [bins(33), np.arange(20.0).reshape(4, 5), bins(0)]
    second = buffer.keep(given)
    assert buffer.bytes_by_place == {"memory": 900, "disk": 193}
    for kept, array in zip(second, given, strict=True):
        np.testing.assert_array_equal(kept, array, strict=True)
    assert all(isinstance(kept.base, mmap.mmap) and kept.ctypes.data % 64 == 0 for kept in second[:2])
    assert not any(kept.flags.writeable for kept in first + second)
    assert list(tmp_path.iterdir()) == []  # so a killed worker leaves no file


def test_a_dropped_shard_gives_its_bytes_back(tmp_path):
    buffer = SpillBuffer(2000, tmp_path)
    shards = [buffer.keep([bins(800)]) for _ in range(2)]
    assert buffer.bytes_by_place == {"memory": 800, "disk": 800}
    shards.clear()
    assert buffer.bytes_by_place == {"memory": 0, "disk": 0}
    shards.append(buffer.keep([bins(1000)]))
    assert buffer.bytes_by_place == {"memory": 1000, "disk": 0}


def test_arrays_share_a_file_until_it_is_full_and_a_large_one_gets_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_storage, "_SEGMENT_BYTES", 256)
    sizes = [100, 100, 100, 1000]
    kept = SpillBuffer(0, tmp_path).keep([bins(size) for size in sizes])
    assert kept[0].base is kept[1].base
    assert len({id(array.base) for array in kept}) == 3
    for array, size in zip(kept, sizes, strict=True):
        np.testing.assert_array_equal(array, bins(size))


def test_a_full_disk_is_a_clear_error(tmp_path, monkeypatch):
    def refuse(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shard_storage, "TemporaryFile", refuse)
    with pytest.raises(DiskFullError, match="its shards exceed its memory budget"):
        SpillBuffer(0, tmp_path).keep([bins(10)])
