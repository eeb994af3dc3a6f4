"""Estimates of the memory and the time that a job takes in workers, by which jobs are refused, queued and placed."""

from dataclasses import dataclass

ROUND_SECONDS = 1e-3  # what an iteration takes on no rows
MODEL_CACHE_SHARE = 1 / 8  # of a worker's budget

_LOADING_FACTOR = 6  # the memory that parsing a model takes, over the size of its file
_LEAST_USABLE_BYTES = 64_000_000  # less is lost among the process's own buffers


@dataclass(frozen=True)
class Demand:
    """What a job or a stream asks of the workers. Buffers of a fixed size are left out, as is the process itself."""

    spillable_bytes: float = 0
    """Binned or hashed rows, which may lie on disk."""
    row_bytes: float = 0
    """The state of all rows. It stays in memory, and a spread job's workers divide it."""
    thread_bytes: float = 0
    """What each of a worker's threads holds while it computes."""
    most_threads: int = 1
    """How many threads can be at work."""
    seconds: float = 0
    """On one thread, to within a small factor."""
    advice: str = "fewer rows"
    """What would need less memory."""

    @property
    def shard_bytes(self) -> int:
        """The memory of all shards, if none spills."""
        return int(self.spillable_bytes + self.row_bytes)

    def worker_bytes(self, threads: int) -> float:
        """Return what a worker with this many threads holds, however few its rows."""
        return self.thread_bytes * min(threads, self.most_threads)


def usable_bytes(memory_bytes: int) -> float:
    """Return how much of a worker's budget jobs and streams may fill with what cannot spill."""
    return max(memory_bytes * (1 - MODEL_CACHE_SHARE), _LEAST_USABLE_BYTES)


def loading_demand(file_bytes: int) -> Demand:
    """Return what it takes to load a model whose file has this size."""
    return Demand(thread_bytes=_LOADING_FACTOR * file_bytes, advice="a smaller model")
