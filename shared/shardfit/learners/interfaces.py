"""What a learner is: two halves that know nothing of HTTP, asyncio or files, and the model that they make."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

from shardfit.compute.arrays import Array, frozen
from shardfit.learners.demand import Demand
from shardfit.learners.parameters import Export, Parameters, Predictor, refuse_export
from shardfit.learners.plan import Plan, ShardRange
from shardfit.learners.report import Report
from shardfit.learners.settings import Settings
from shardfit.messages.codec import Message
from shardfit.messages.models import ExportFormat, Task
from shardfit.messages.rows import Rows, SampleBatch
from shardfit.messages.streams import Answers
from shardfit.stats.results import WorkerResult

T = TypeVar("T")


class ShardReader(Protocol):
    """Reads the rows of one shard."""

    def __call__(self, columns: list[str], rows: Array | range | None = None, names: bool = False) -> SampleBatch:
        """Return these columns of all the shard's rows, or of the rows with these ids.

        With `names`, hashed features come with their names.
        """


class Transient(Message):
    """A step that no shard needs once there is a later one, so a job keeps only the latest."""

    @property
    def needs_checkpoint(self) -> bool:
        """Whether the update that made this step took in work that a restart must not lose."""
        return False


class Superseding(Message):
    """A step that may say all that some steps just before it said, so that a job can forget those."""

    def supersedes(self, earlier: Message) -> bool:
        """Return whether a shard that applies this step may skip an earlier one, and every step between the two."""
        raise NotImplementedError


StoreArrays = Callable[[Sequence[Array]], list[Array]]
"""Hands arrays to the worker to hold. Returns read-only arrays of the same content, which may lie on disk."""


def keep_in_memory(arrays: Sequence[Array]) -> list[Array]:
    """Hold arrays where they are. It is the `StoreArrays` that never spills to disk."""
    return [frozen(array) for array in arrays]


class Memo:
    """Holds what is costly to make from a job's rows, for the later runs on the same worker. Any thread may use it."""

    def __init__(self) -> None:
        self._held: dict[object, tuple[object, Any]] = {}
        self._locks: dict[object, Lock] = {}

    def get(self, place: object, version: object, make: Callable[[], T]) -> T:
        """Return what is held in a place, after making it if the place is empty or holds another version."""
        with self._locks.setdefault(place, Lock()):
            if place not in self._held or self._held[place][0] != version:
                self._held.pop(place, None)  # first, so that two versions are never held at once
                self._held[place] = version, make()
            return cast(T, self._held[place][1])

    def keep_only(self, places: Container[object]) -> None:
        self._held = {place: held for place, held in self._held.items() if place in places}


class Shard(Protocol):
    """One shard's state. Applying a job's steps in order to a new one rebuilds it."""

    def apply(self, step: Any) -> None:
        """Update the state for a step."""

    def rewind(self) -> None:
        """Get ready for the same job's steps from the first, keeping whatever saves reading the rows again."""


class ShardHalf(Protocol):
    """The half of a learner that runs in a worker."""

    def open(self, shard: ShardRange, read: ShardReader, keep: StoreArrays, memo: Memo) -> Shard:
        """Return a shard to which no step has been applied."""

    def statistics(self, step: Any, loaders: Sequence[Callable[[], Any]]) -> WorkerResult:
        """Return the combined statistics that the step asks of some shards.

        Each loader returns one shard with the step applied, reading its rows first if need be. Call it just before
        using the shard, which is then still in the CPU's cache. Different threads may call different loaders. This
        method may be called again for the same step, with any of the shards.
        """


class UpdateHalf(Protocol):
    """The half of a learner that runs in the aggregator, as the updater of the job's store."""

    report: Report

    def first_step(self) -> Message: ...

    def update(self, result: WorkerResult) -> Message:
        """Take the combined statistics of all shards, and return the next step or the finished Parameters."""

    def save(self) -> Message:
        """Return all the state that updates have changed, apart from the report. Later updates must not change it."""

    def count_saved_bytes(self) -> int:
        """Estimate the size of what `save` would return."""

    def restore(self, saved: Any) -> None:
        """Continue from what `save` returned. It is called on a new half of the same plan."""


LoadShards = Callable[[], Sequence[Any]]
"""Returns all of a job's shards, with the latest step applied."""


@runtime_checkable
class UsesLocalShards(Protocol):
    """An update half that saves rounds when the shards are in its process, by working on them itself."""

    def use_local_shards(self, load_shards: LoadShards) -> None:
        """Keep the means to reach the shards. An update's step must still rebuild what it did to them."""


@runtime_checkable
class StopsEarly(Protocol):
    """An update half that can make a model of what it has so far."""

    def stop_early(self) -> Parameters | None:
        """Complete the report and return the parameters, or return None if there is nothing to make them of yet."""


Reread = Callable[[Array], Rows]
"""Reads the rows at these positions of a batch again, with the names of their features."""


class LiveLearner(Protocol):
    """A model that learns from a stream's batches, in a worker."""

    def answer(self, rows: Rows, weight: str | None, learn: bool, reread: Reread) -> Answers:
        """Predict each row, and then learn from it if `learn` is set. A RowError leaves the model unchanged."""

    def save(self) -> tuple[Task, Parameters]:
        """Return the task and the parameters as they stand."""


@dataclass(frozen=True)
class LiveSupport:
    """How a learner starts and resumes a stream."""

    begin: Callable[[Any, Task, Parameters | None, bool], Parameters]
    """Returns a new stream's parameters from its settings, task, starting model, and whether classes were named."""
    resume: Callable[[dict[str, Any], Task, Parameters], LiveLearner]
    """Returns a learner that continues from saved parameters."""
    demand: Callable[[dict[str, Any]], Demand]
    """Takes the stream's settings."""


def _has_more_shards(plan: Plan, threads: int) -> bool:
    return plan.train_shards > threads


@dataclass(frozen=True)
class Learner:
    """A learner's parts. The halves and the predictor are imported on first use, since they load numba."""

    settings: type[Settings]
    step: type[Message]
    """What the update half sends the shards in each round. Like `saved`, it needs a `type` tag of its own."""
    saved: type[Message]
    """The update half's state, as a checkpoint holds it."""
    parameters: type[Parameters]
    demand: Callable[[Plan], Demand]
    shard_half: Callable[[Plan], ShardHalf]
    update_half: Callable[[Plan], UpdateHalf]
    predictor: Callable[[Any, Task], Predictor]
    """Takes the learner's own Parameters, as `export` does."""
    export: Callable[[Any, Task, ExportFormat], Export] = refuse_export
    live: LiveSupport | None = None
    """Only for a learner that can serve a stream."""
    is_worth_spreading: Callable[[Plan, int], bool] = _has_more_shards
    """Whether a job is quicker on several workers than on one that has this many threads."""
    depends_on_shards: bool = True
    """Whether the shards' boundaries decide the order of its float sums, and so the model's bytes."""
